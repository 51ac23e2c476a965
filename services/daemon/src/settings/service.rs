//! `[services.NAME]`.

use std::path::PathBuf;
use std::time::Duration;

use hostling::Restart;
use hostling::config::{Config, ConfigError, NonZeroDuration};
use serde::Deserialize;

use super::backoff;
use super::command::{self, CommandOptions};
use super::process::ProcessSettings;
use super::table::Table;

const DEFAULT_STOP_TIMEOUT: Duration = Duration::from_secs(10);
const DEFAULT_RESTART_WINDOW: Duration = Duration::from_secs(60);
/// A service that has run this long has recovered, unless its restart window is shorter.
const STEADY_AFTER: Duration = Duration::from_secs(60);
const MAX_INSTANCES: u32 = 1000;

#[derive(Clone)]
pub struct ServiceSettings {
    pub name: String,
    pub work: Work,
    pub supervision: Supervision,
}

/// What the host is told when the daemon starts.
#[derive(Clone, PartialEq)]
pub struct Supervision {
    pub mode: Mode,
    /// Unset, it depends on every service before it.
    pub depends_on: Option<Vec<String>>,
    pub on_exit: OnExit,
    pub stop_timeout: Duration,
    pub steady_after: Duration,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Mode {
    Single,
    /// It has started only once its command has succeeded.
    Once,
    Instances(u32),
    /// It runs on only one of the daemons that share a database.
    Singleton,
}

#[derive(Clone)]
pub enum Work {
    Heartbeat(HeartbeatSettings),
    Command(ProcessSettings),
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
        defaults: &CommandOptions,
        earlier: &[String],
        time_to_stop: Option<Duration>,
    ) -> Result<Self, ConfigError> {
        Table::read_entry(config, |table| {
            if name.trim().is_empty() {
                table.refuse("", "the name is empty");
            }
            let work = read_work(table, defaults);
            let window = table.get("restart_window");
            let window = window.map_or(DEFAULT_RESTART_WINDOW, NonZeroDuration::get);
            let supervision = Supervision {
                mode: read_mode(table),
                depends_on: read_depends_on(table, earlier),
                on_exit: read_on_exit(table, window),
                stop_timeout: read_stop_timeout(table, time_to_stop),
                steady_after: STEADY_AFTER.min(window),
            };
            if supervision.mode == Mode::Once && supervision.on_exit != OnExit::FailureStopsHost {
                let problem = "cannot be used with `once`, whose failure stops the start-up";
                table.refuse("restart", problem);
            }
            Some(Self {
                name: name.to_owned(),
                work: work?,
                supervision,
            })
        })
    }

    /// Each instance's number and name. There are none unless `instances` is set.
    pub fn instance_names(&self) -> impl Iterator<Item = (u32, String)> {
        let count = match self.supervision.mode {
            Mode::Instances(count) => count,
            _ => 0,
        };
        (1..=count).map(|number| (number, format!("{}#{number}", self.name)))
    }

    /// Whether the two differ at most in what each start reads anew.
    pub fn is_supervised_like(&self, other: &Self) -> bool {
        let same_work = match (&self.work, &other.work) {
            (Work::Heartbeat(own), Work::Heartbeat(other)) => own == other,
            (Work::Command(_), Work::Command(_)) => true,
            _ => false,
        };
        same_work && self.name == other.name && self.supervision == other.supervision
    }
}

fn read_work(table: &mut Table, defaults: &CommandOptions) -> Option<Work> {
    let process = ProcessSettings::read(table, defaults);
    if table.exactly_one(&["command", "heartbeat"])? == "command" {
        return process.map(Work::Command);
    }
    table.refuse_without(&command::OPTIONS, "`command`");
    table.refuse_without(&["ready", "stop_signal", "once", "instances"], "`command`");
    table.get("heartbeat").map(Work::Heartbeat)
}

fn read_mode(table: &mut Table) -> Mode {
    let instances = table.get("instances");
    if instances.is_some_and(|count| !(1..=MAX_INSTANCES).contains(&count)) {
        let problem = format_args!("expected a whole number from 1 to {MAX_INSTANCES}");
        table.refuse("instances", problem);
    }
    let mut flag = |key, mode| (table.get(key) == Some(true)).then_some(mode);
    let modes = [
        flag("once", Mode::Once),
        flag("singleton", Mode::Singleton),
        instances.map(Mode::Instances),
    ];
    let mut modes = modes.into_iter().flatten();
    let mode = modes.next().unwrap_or(Mode::Single);
    if modes.next().is_some() {
        table.refuse("", "set only one of `once`, `singleton`, `instances`");
    }
    let problem = match mode {
        Mode::Once => "cannot be used with `once`, which is ready when it has succeeded",
        Mode::Singleton => "cannot be used with `singleton`, which may be running elsewhere",
        Mode::Single | Mode::Instances(_) => return mode,
    };
    if table.has("ready") {
        table.refuse("ready", problem);
    }
    mode
}

fn read_depends_on(table: &mut Table, earlier: &[String]) -> Option<Vec<String>> {
    let names: Vec<String> = table.get("depends_on")?;
    for name in names.iter().filter(|name| !earlier.contains(name)) {
        let choices = match earlier {
            [] => "there are none".to_owned(),
            _ => earlier.join(", "),
        };
        let problem = format_args!(
            "{name:?} is not one of the enabled services written before this one ({choices}); \
             write each service after those that it needs"
        );
        table.refuse("depends_on", problem);
    }
    Some(names)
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

fn read_on_exit(table: &mut Table, window: Duration) -> OnExit {
    let limit = table.get("restart_limit");
    let backoff = backoff::read(table);
    let restart = |restart: Restart, after_success| {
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
