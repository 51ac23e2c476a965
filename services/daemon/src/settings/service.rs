//! `[services.NAME]`.

use std::path::PathBuf;
use std::time::Duration;

use hostling::Restart;
use hostling::config::{Config, ConfigError, NonZeroDuration};
use serde::Deserialize;

use super::backoff;
use super::command::{self, CommandSettings};
use super::table::Table;

const DEFAULT_STOP_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_RESTART_LIMIT: u32 = 5;
const DEFAULT_RESTART_WINDOW: Duration = Duration::from_secs(60);

#[derive(Clone, PartialEq)]
pub struct ServiceSettings {
    pub name: String,
    pub work: Work,
    pub on_exit: OnExit,
    pub stop_timeout: Duration,
    /// Whether it runs on only one of the daemons that share a database.
    pub singleton: bool,
}

#[derive(Clone, PartialEq)]
pub enum Work {
    Heartbeat(HeartbeatSettings),
    Command(CommandSettings),
}

#[derive(Clone, PartialEq, Deserialize)]
pub struct HeartbeatSettings {
    pub file: PathBuf,
    pub every: NonZeroDuration,
}

#[derive(Clone, Copy, PartialEq)]
pub enum OnExit {
    FailureStopsHost,
    Ignore,
    Restart(Restart),
}

#[derive(Default, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum RestartName {
    #[default]
    Never,
    Ignore,
    OnFailure,
    Always,
}

impl ServiceSettings {
    pub fn read(name: &str, config: &Config) -> Result<Self, ConfigError> {
        Table::read_entry(config, |table| {
            if name.trim().is_empty() {
                table.refuse("", "the name is empty");
            }
            let work = read_work(table);
            let on_exit = read_on_exit(table);
            let stop_timeout = table.get("stop_timeout").map(NonZeroDuration::get);
            let singleton = table.get("singleton").unwrap_or_default();
            Some(Self {
                name: name.to_owned(),
                work: work?,
                on_exit,
                stop_timeout: stop_timeout.unwrap_or(DEFAULT_STOP_TIMEOUT),
                singleton,
            })
        })
    }
}

fn read_work(table: &mut Table) -> Option<Work> {
    let command = CommandSettings::read(table);
    if table.exactly_one(&["command", "heartbeat"])? == "command" {
        return command.map(Work::Command);
    }
    table.refuse_without(&command::OPTIONS, "`command`");
    table.get("heartbeat").map(Work::Heartbeat)
}

fn read_on_exit(table: &mut Table) -> OnExit {
    let limit = table.get("restart_limit").unwrap_or(DEFAULT_RESTART_LIMIT);
    let window = table.get("restart_window").map(NonZeroDuration::get);
    let backoff = backoff::read(table);
    let restart = |restart: Restart| {
        let window = window.unwrap_or(DEFAULT_RESTART_WINDOW);
        OnExit::Restart(restart.backoff(backoff).limit(limit, window))
    };
    let on_exit = match table.get("restart").unwrap_or_default() {
        RestartName::OnFailure => return restart(Restart::on_failure()),
        RestartName::Always => return restart(Restart::always()),
        RestartName::Never => OnExit::FailureStopsHost,
        RestartName::Ignore => OnExit::Ignore,
    };
    let needed = "`restart = \"on-failure\"` or `\"always\"`";
    table.refuse_without(&["restart_limit", "restart_window"], needed);
    table.refuse_without(&backoff::KEYS, needed);
    on_exit
}
