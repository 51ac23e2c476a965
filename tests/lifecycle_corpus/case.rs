//! A recorded scenario, and what a replay of it gave.

use std::collections::HashMap;
use std::fmt;

use serde::Deserialize;

#[derive(Deserialize)]
pub struct Case {
    pub name: String,
    pub options: Options,
    pub services: Vec<Service>,
    pub trigger: Vec<Trigger>,
    pub trace: Vec<String>,
    #[serde(default)]
    pub other_traces: Vec<Vec<String>>,
    pub outcome: Outcome,
    pub hostling: String,
}

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Options {
    pub concurrent_start: bool,
    pub concurrent_stop: bool,
    pub start_timeout_ms: Option<u64>,
    shutdown_timeout_ms: Option<u64>,
    on_execute_error: String,
    pub entry: String,
}

impl Options {
    pub fn shutdown_timeout_ms(&self) -> u64 {
        self.shutdown_timeout_ms.unwrap_or(30_000)
    }

    pub fn ignores_execute_errors(&self) -> bool {
        self.on_execute_error == "ignore"
    }
}

#[derive(Clone, Deserialize)]
pub struct Service {
    pub name: String,
    pub kind: Kind,
    pub behaviour: HashMap<String, Vec<String>>,
}

#[derive(Clone, Copy, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Hosted,
    Lifecycle,
    Background,
}

#[derive(Clone, Deserialize)]
pub struct Trigger {
    pub on: String,
    pub after_ms: u64,
    #[serde(rename = "do")]
    pub action: String,
}

#[derive(Deserialize)]
pub struct Outcome {
    pub errors: Vec<String>,
    pub exit_code: Option<i32>,
}

impl Case {
    pub fn sends_signals(&self) -> bool {
        self.trigger.iter().any(|it| it.action.starts_with("sig"))
    }

    pub fn needs_real_time(&self) -> bool {
        let hooks = self.services.iter().flat_map(|it| it.behaviour.values());
        self.sends_signals() || hooks.flatten().any(|step| step.starts_with("block:"))
    }
}

/// The corpus's events, and `S.H.aborted` for a call that was dropped.
pub struct Replay {
    pub events: Vec<String>,
    /// When each event happened, in milliseconds.
    pub times: Vec<u64>,
    /// `S.H` for an error, and `S.H.timeout` for a missed deadline.
    pub failures: Vec<String>,
    pub exit_code: i32,
}

impl Replay {
    pub fn parse(output: &str, exit_code: i32) -> Self {
        let mut replay = Self {
            events: vec![],
            times: vec![],
            failures: vec![],
            exit_code,
        };
        for line in output.lines() {
            match line.split(' ').collect::<Vec<_>>()[..] {
                [.., "@event", time, event] => {
                    replay.times.push(time.parse().unwrap());
                    replay.events.push(event.to_owned());
                }
                [.., "@failure", failure] => replay.failures.push(failure.to_owned()),
                _ => {}
            }
        }
        replay
    }

    pub fn position(&self, event: &str) -> Option<usize> {
        self.events.iter().position(|it| it == event)
    }

    pub fn has(&self, event: &str) -> bool {
        self.position(event).is_some()
    }

    pub fn time(&self, event: &str) -> Option<u64> {
        self.position(event).map(|position| self.times[position])
    }

    /// The services whose `hook` was called, in order.
    pub fn entered(&self, hook: &str) -> Vec<&str> {
        let events = self.events.iter().map(|event| parts(event));
        let entries = events.filter(|(_, it, what)| *it == hook && what.starts_with("enter"));
        entries.map(|(service, ..)| service).collect()
    }
}

/// An event's service, hook and ending.
pub fn parts(event: &str) -> (&str, &str, &str) {
    let mut parts = event.split('.');
    let mut next = || parts.next().unwrap_or_default();
    (next(), next(), next())
}

impl fmt::Display for Replay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (time, event) in self.times.iter().zip(&self.events) {
            write!(f, " {event}@{time}")?;
        }
        write!(
            f,
            "\n failures {:?}, exit {}",
            self.failures, self.exit_code
        )
    }
}
