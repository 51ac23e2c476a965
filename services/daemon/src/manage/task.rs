//! One step of a command, and what comes of it. Both can cross the control socket.

use std::io::{self, Write};

use hostling::scheduler::RunId;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::cli::{Manage, Selection};
use crate::print;

#[derive(Clone, Serialize, Deserialize)]
pub enum Task {
    Begin(Manage),
    /// Waits for a run. It is safe to repeat, and so outlasts the daemon that was asked.
    Await {
        job: String,
        run: RunId,
        json: bool,
    },
    /// Changes the runs that were counted.
    Apply(Counted),
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Counted {
    pub change: Change,
    pub selection: Selection,
    pub count: u64,
    /// Runs that are requested later are left alone.
    pub newest: RunId,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub enum Change {
    Cancel,
    Retry,
}

#[derive(Default, Serialize, Deserialize)]
pub struct Report {
    pub output: String,
    /// For standard error.
    pub notes: Vec<String>,
    pub error: Option<String>,
    /// What to ask before `next`.
    pub question: Option<String>,
    pub next: Option<Task>,
    /// The reader's, or else the system's.
    #[serde(skip)]
    pub zone: Option<TimeZone>,
}

impl Report {
    pub fn time(&self, instant: impl Into<Option<Timestamp>>) -> String {
        let time = instant.into().map(|it| print::time(it, self.zone.as_ref()));
        time.unwrap_or("-".to_owned())
    }
}

impl Write for Report {
    /// Formatting and serialising write whole characters.
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.output += &String::from_utf8_lossy(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
