//! Ends the daemon's commands if the daemon dies without doing so.
//!
//! Commands have their own sessions, so they would outlive `kill -9` or a second Ctrl-C, and
//! then run beside the copies that the next daemon starts. The janitor is a small second process.
//! It reads a pipe that lists the live sessions, and ends them when that pipe closes.

use std::collections::HashSet;
use std::io::{self, BufRead, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use anyhow::Context;
use hostling::Result;
use rustix::process::Signal;
use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};

use super::inherited;
use super::members::Members;
use super::session::{LIST_PERIOD, Session};

/// The argument that makes this program the janitor. It is no part of the command line's help.
pub const ARGUMENT: &str = "__janitor";
const GRACE: Duration = Duration::from_secs(1);

/// The daemon's end of the pipe.
#[derive(Clone)]
pub struct Janitor(Arc<Process>);

struct Process(Mutex<Child>);

impl Janitor {
    pub fn start() -> Result<Self> {
        let child = std::env::current_exe().and_then(|program| {
            inherited::command(program)
                .arg(ARGUMENT)
                .process_group(0)
                .stdin(Stdio::piped())
                .stdout(Stdio::null())
                .stderr(Stdio::null())
                .spawn()
        });
        let child = child.context("cannot start the process that cleans up after commands")?;
        Ok(Self(Arc::new(Process(Mutex::new(child)))))
    }

    pub fn watch(&self, session: Session) {
        self.tell('+', session);
    }

    pub fn forget(&self, session: Session) {
        self.tell('-', session);
    }

    fn tell(&self, change: char, session: Session) {
        // One write, so that a crash cannot leave half a number, which would name another session.
        let line = format!("{change}{}\n", session.id());
        if let Ok(mut child) = self.0.0.lock()
            && let Some(pipe) = &mut child.stdin
            && let Err(error) = pipe.write_all(line.as_bytes())
        {
            child.stdin = None;
            let _ = child.try_wait();
            tracing::warn!(%error, "the janitor is gone, so commands would outlive a crash");
        }
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Ok(child) = self.0.get_mut() {
            // `wait` closes the pipe first.
            let _ = child.wait();
        }
    }
}

/// The janitor process itself.
pub fn serve() -> Result {
    // A signal sent by name is meant for the daemon.
    for signal in [SIGHUP, SIGINT, SIGQUIT, SIGTERM] {
        signal_hook::flag::register(signal, Arc::default())?;
    }
    let mut sessions = HashSet::new();
    for line in io::stdin().lock().lines().map_while(io::Result::ok) {
        let session = |id: &str| id.parse().ok().and_then(Session::led_by);
        if let Some(started) = line.strip_prefix('+').and_then(session) {
            sessions.insert(started);
        } else if let Some(ended) = line.strip_prefix('-').and_then(session) {
            sessions.remove(&ended);
        }
    }
    let members = Members::read(|_| !sessions.is_empty());
    sessions
        .iter()
        .for_each(|it| it.terminate(&members, Signal::TERM));
    let kill_at = Instant::now() + GRACE;
    while !sessions.is_empty() && Instant::now() < kill_at {
        std::thread::sleep(LIST_PERIOD);
        let members = Members::read(|_| true);
        sessions.retain(|it| !it.is_empty(&members));
    }
    Session::kill_all(&sessions);
    Ok(())
}
