//! The command line.

use std::path::PathBuf;

use clap::builder::{PossibleValuesParser, TypedValueParser};
use clap::{ArgGroup, Args, Parser, Subcommand, ValueHint};
use hostling::config::parse_duration;
use hostling::cron::{Dialect, parse_zone};
use hostling::scheduler::{DataError, JobData, RunId, RunState};
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::{Deserialize, Serialize};

use crate::settings::moment::Moment;

/// Runs scheduled commands and supervised processes from a configuration folder.
#[derive(Parser)]
#[command(name = "hostling", version)]
pub struct Cli {
    /// A configuration folder, or one file
    #[arg(
        long,
        short,
        global = true,
        value_name = "PATH",
        default_value = "config"
    )]
    #[arg(value_hint = ValueHint::AnyPath)]
    pub config: PathBuf,
    #[command(subcommand)]
    pub command: Option<Command>,
}

#[derive(Subcommand)]
pub enum Command {
    /// Run until Ctrl-C or SIGTERM (the default)
    Run,
    /// Report every problem in the configuration, or show each job's next run
    Check,
    /// Write a starter configuration
    Init,
    /// Show when a cron expression fires
    Next(Next),
    /// Print a crontab as configuration
    ImportCrontab(ImportCrontab),
    /// Run a job once in the foreground, and record nothing
    Try {
        job: String,
        /// A JSON object to lay over the job's data
        #[arg(long, value_name = "JSON", value_parser = parse_data)]
        data: Option<JobData>,
    },
    /// Show the running daemon's services, and the jobs that are running and due
    Status(Format),
    /// Restart a service of the running daemon, with its command as last reloaded
    Restart { service: String },
    #[command(flatten)]
    Manage(Manage),
    /// Create the store's tables, or upgrade them to this version
    Migrate,
    /// Print a completion script for a shell
    Completions { shell: clap_complete::Shell },
}

#[derive(Args)]
pub struct Next {
    /// The expression, in quotes
    #[arg(value_name = "EXPR")]
    pub expression: String,
    /// A zone such as Europe/Paris, or an offset [default: the system's]
    #[arg(long, value_name = "ZONE", value_parser = parse_zone, allow_hyphen_values = true)]
    pub tz: Option<TimeZone>,
    /// Show times later than this [default: now]
    #[arg(long, value_name = "TIME")]
    pub after: Option<Moment>,
    /// How many times to show
    #[arg(short = 'n', long, default_value_t = 5)]
    #[arg(value_parser = clap::value_parser!(u32).range(..=1_000_000))]
    pub count: u32,
    /// standard or quartz
    #[arg(long)]
    pub dialect: Option<Dialect>,
    /// Print an array of RFC 3339 times
    #[arg(long)]
    pub json: bool,
}

#[derive(Args)]
pub struct ImportCrontab {
    /// The crontab, or - for standard input
    #[arg(value_hint = ValueHint::FilePath)]
    pub file: PathBuf,
    /// Each entry names a user before its command, as in /etc/crontab
    #[arg(long)]
    pub system: bool,
    /// Name the jobs GROUP/NAME, to keep several crontabs apart
    #[arg(long)]
    pub group: Option<String>,
}

/// The commands that work through a running daemon, or else through the database.
#[derive(Clone, Subcommand, Serialize, Deserialize)]
pub enum Manage {
    /// List the jobs
    List(Format),
    /// Show recent attempts, newest first
    History(History),
    /// Run a job now
    Trigger(Trigger),
    /// List runs, newest first, with why each waits or failed
    Runs(Runs),
    /// Cancel runs that are waiting or running
    Cancel(Selection),
    /// Queue failed runs again
    Retry(Selection),
    /// Hold a job's triggers and its waiting runs
    Pause(Switch),
    /// Let a paused job run again
    Resume(Switch),
    /// Delete a job that no daemon runs any more, with its history and queued runs
    Remove {
        job: String,
        /// Delete only this trigger of it
        #[arg(long, value_name = "NAME")]
        trigger: Option<String>,
    },
}

#[derive(Clone, Args, Serialize, Deserialize)]
pub struct History {
    /// Only this job's
    pub job: Option<String>,
    /// How many to show
    #[arg(short = 'n', long, default_value_t = 20)]
    pub count: usize,
    /// Only those that failed or timed out
    #[arg(long)]
    pub failed: bool,
    /// Only those begun since a time, or within a duration such as 2h
    #[arg(long, value_name = "WHEN", value_parser = parse_since)]
    pub since: Option<Timestamp>,
    /// Also show what each printed
    #[arg(long)]
    pub output: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Clone, Args, Serialize, Deserialize)]
pub struct Trigger {
    pub job: String,
    /// A JSON object to lay over the job's data
    #[arg(long, value_name = "JSON", value_parser = parse_data)]
    pub data: Option<JobData>,
    /// Wait for the run to end, print its output, and fail if it does
    #[arg(long)]
    pub wait: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Clone, Args, Serialize, Deserialize)]
pub struct Runs {
    /// Only this job's
    pub job: Option<String>,
    #[command(flatten)]
    pub filter: Filter,
    /// How many to show
    #[arg(short = 'n', long, default_value_t = 20)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=10_000))]
    pub count: u32,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Clone, Args, Serialize, Deserialize)]
pub struct Filter {
    /// Only runs in this state
    #[arg(long, value_parser = state_parser(), ignore_case = true)]
    pub state: Option<RunState>,
    /// Only runs in this partition
    #[arg(long, value_name = "KEY")]
    pub partition: Option<String>,
}

#[derive(Clone, Args, Serialize, Deserialize)]
#[command(group = ArgGroup::new("which").required(true))]
pub struct Selection {
    /// The ids of the runs
    #[arg(value_name = "RUN", group = "which", value_parser = parse_run)]
    #[arg(conflicts_with_all = ["state", "partition"])]
    pub runs: Vec<RunId>,
    /// This job's runs
    #[arg(long, group = "which")]
    pub job: Option<String>,
    /// Every job's runs
    #[arg(long, group = "which")]
    pub all: bool,
    #[command(flatten)]
    pub filter: Filter,
    /// Do not ask first, as it does on a terminal with --job or --all
    #[arg(long, short)]
    pub yes: bool,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Clone, Args, Serialize, Deserialize)]
pub struct Switch {
    pub job: String,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Clone, Args, Serialize, Deserialize)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

fn parse_run(text: &str) -> Result<RunId, &'static str> {
    let id = text.trim().to_lowercase().parse();
    id.or(Err(
        "expected a run's id, as `hostling runs` shows it; for a job's runs, use --job",
    ))
}

fn state_parser() -> impl TypedValueParser<Value = RunState> {
    let names = [
        "scheduled",
        "blocked",
        "ready",
        "running",
        "succeeded",
        "failed",
        "cancelled",
    ];
    PossibleValuesParser::new(names)
        .try_map(|name| serde_json::from_value(name.to_lowercase().into()))
}

fn parse_since(text: &str) -> Result<Timestamp, String> {
    // A duration may be written like a time of day, which here is more likely meant.
    if !text.contains(':')
        && let Ok(ago) = parse_duration(text)
    {
        return Ok(Timestamp::now().checked_sub(ago).unwrap_or(Timestamp::MIN));
    }
    let moment = text.parse::<Moment>();
    let moment = moment.map_err(|problem| format!("{problem}, or a duration such as 2h"))?;
    moment.in_zone(&parse_zone("system").map_err(|error| error.to_string())?)
}

fn parse_data(text: &str) -> Result<JobData, DataError> {
    text.trim_start_matches('\u{feff}').parse()
}
