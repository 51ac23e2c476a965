//! The keys of a service that are read anew for each of its starts.

use std::time::Duration;

use hostling::config::NonZeroDuration;
use rustix::process::Signal;

use super::command::{CommandOptions, CommandSettings};
use super::table::Table;

const DEFAULT_READY_TIMEOUT: Duration = Duration::from_secs(60);

const STOP_SIGNALS: [(&str, Signal); 7] = [
    ("TERM", Signal::TERM),
    ("INT", Signal::INT),
    ("QUIT", Signal::QUIT),
    ("HUP", Signal::HUP),
    ("USR1", Signal::USR1),
    ("USR2", Signal::USR2),
    ("WINCH", Signal::WINCH),
];

#[derive(Clone, PartialEq)]
pub struct ProcessSettings {
    pub command: CommandSettings,
    pub ready: Option<ReadySettings>,
    pub stop_signal: Signal,
}

#[derive(Clone, PartialEq)]
pub struct ReadySettings {
    pub test: ReadyTest,
    pub timeout: Duration,
}

#[derive(Clone, PartialEq)]
pub enum ReadyTest {
    Tcp(String),
    Command(CommandSettings),
}

impl ProcessSettings {
    pub fn read(table: &mut Table, defaults: &CommandOptions) -> Option<Self> {
        let stop_signal = read_stop_signal(table).unwrap_or(Signal::TERM);
        table.allow("ready");
        let command = CommandSettings::read(table, defaults)?;
        Some(Self {
            ready: table.nested("ready", |table| read_ready(table, &command)),
            command,
            stop_signal,
        })
    }
}

fn read_ready(table: &mut Table, service: &CommandSettings) -> Option<ReadySettings> {
    let timeout = (table.get("timeout")).map_or(DEFAULT_READY_TIMEOUT, NonZeroDuration::get);
    let test = match table.exactly_one(&["tcp", "command"])? {
        "tcp" => ReadyTest::Tcp(read_address(table)?),
        _ => ReadyTest::Command(service.read_sibling(table)?),
    };
    Some(ReadySettings { test, timeout })
}

fn read_address(table: &mut Table) -> Option<String> {
    let address = table.get::<String>("tcp")?.trim().to_owned();
    let is_valid = address.rsplit_once(':').is_some_and(|(host, port)| {
        !host.is_empty() && !host.contains(['/', ' ']) && matches!(port.parse(), Ok(1_u16..))
    });
    let problem = r#"expected a host and a port, such as "127.0.0.1:8000""#;
    table.check("tcp", is_valid.then_some(address).ok_or(problem))
}

fn read_stop_signal(table: &mut Table) -> Option<Signal> {
    let written = table.get::<String>("stop_signal")?.trim().to_uppercase();
    let name = written.strip_prefix("SIG").unwrap_or(&written);
    let found = STOP_SIGNALS.iter().find(|(known, _)| *known == name);
    let names = || STOP_SIGNALS.map(|(name, _)| name).join(", ");
    let found = found.ok_or_else(|| format!("expected one of {}", names()));
    table.check("stop_signal", found).map(|(_, signal)| *signal)
}
