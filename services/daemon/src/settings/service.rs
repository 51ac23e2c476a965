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
    Restart {
        policy: Restart,
        after_success: bool,
    },
}

impl OnExit {
    /// Whether the daemon is whole without a service that has exited so.
    pub fn accepts(self, is_success: bool) -> bool {
        match self {
            Self::FailureStopsHost => is_success,
            Self::Ignore => true,
            Self::Restart { after_success, .. } => is_success && !after_success,
        }
    }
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
    /// `time_to_stop` is the most that shutdown can give it, unless `[host]` is itself at fault.
    pub fn read(
        name: &str,
        config: &Config,
        time_to_stop: Option<Duration>,
    ) -> Result<Self, ConfigError> {
        Table::read_entry(config, |table| {
            if name.trim().is_empty() {
                table.refuse("", "the name is empty");
            }
            let work = read_work(table);
            let on_exit = read_on_exit(table);
            let stop_timeout = read_stop_timeout(table, time_to_stop);
            let singleton = table.get("singleton").unwrap_or_default();
            Some(Self {
                name: name.to_owned(),
                work: work?,
                on_exit,
                stop_timeout,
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

fn read_stop_timeout(table: &mut Table, time_to_stop: Option<Duration>) -> Duration {
    let written = table.get("stop_timeout").map(NonZeroDuration::get);
    if let (Some(written), Some(most)) = (written, time_to_stop)
        && written > most
    {
        let problem = format_args!(
            "is longer than the {most:?} that shutdown gives services; \
             raise `shutdown_timeout` under [host]"
        );
        table.refuse("stop_timeout", problem);
    }
    written.unwrap_or(DEFAULT_STOP_TIMEOUT)
}

fn read_on_exit(table: &mut Table) -> OnExit {
    let limit = table.get("restart_limit");
    let window = table.get("restart_window").map(NonZeroDuration::get);
    let backoff = backoff::read(table);
    let restart = |restart: Restart, after_success| {
        let window = window.unwrap_or(DEFAULT_RESTART_WINDOW);
        // Even with no limit, the window says how long a run must last to reset the back-off.
        let restart = restart.backoff(backoff).limit(limit.unwrap_or(0), window);
        let policy = limit.map_or(restart.unlimited(), |_| restart);
        OnExit::Restart {
            policy,
            after_success,
        }
    };
    let on_exit = match table.get("restart").unwrap_or_default() {
        RestartName::OnFailure => return restart(Restart::on_failure(), false),
        RestartName::Always => return restart(Restart::always(), true),
        RestartName::Never => OnExit::FailureStopsHost,
        RestartName::Ignore => OnExit::Ignore,
    };
    let needed = "`restart = \"on-failure\"` or `\"always\"`";
    table.refuse_without(&["restart_limit", "restart_window"], needed);
    table.refuse_without(&backoff::KEYS, needed);
    on_exit
}
