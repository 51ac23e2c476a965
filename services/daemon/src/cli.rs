//! The command line.

use std::path::PathBuf;

use clap::{Args, Parser, Subcommand, ValueHint};
use hostling::cron::{Dialect, parse_zone};
use hostling::scheduler::JobData;
use jiff::tz::TimeZone;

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

/// The commands that work through the configured store.
#[derive(Subcommand)]
pub enum Manage {
    /// List the jobs in the store
    List(Format),
    /// Show recent runs, newest first
    History {
        /// Only this job's
        job: Option<String>,
        /// How many runs to show
        #[arg(short = 'n', long, default_value_t = 20)]
        count: usize,
        /// Also show what each run printed
        #[arg(long)]
        output: bool,
        #[command(flatten)]
        format: Format,
    },
    /// Run a job now
    Trigger {
        job: String,
        /// A JSON object to lay over the job's data
        #[arg(long, value_name = "JSON", value_parser = parse_data)]
        data: Option<JobData>,
        /// Wait for the run to end, and fail if it does
        #[arg(long)]
        wait: bool,
        #[command(flatten)]
        format: Format,
    },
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

#[derive(Args)]
pub struct Switch {
    pub job: String,
    #[command(flatten)]
    pub format: Format,
}

#[derive(Args)]
pub struct Format {
    /// Print JSON
    #[arg(long)]
    pub json: bool,
}

fn parse_data(text: &str) -> Result<JobData, String> {
    serde_json::from_str(text.trim_start_matches('\u{feff}'))
        .map_err(|error| format!(r#"expected a JSON object such as '{{"id": 1}}': {error}"#))
}
