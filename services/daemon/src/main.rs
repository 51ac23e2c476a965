//! `hostling`: runs the services and jobs that a configuration folder describes.

#[cfg(not(unix))]
compile_error!("the daemon is built on Unix signals and process groups; use the library instead");

mod cli;
mod commands;
mod jobs;
mod process;
mod services;
mod settings;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use hostling::config::ConfigError;
use hostling::cron::CronError;

use crate::process::janitor;

fn main() -> ExitCode {
    let argument = std::env::args_os().nth(1);
    let result = if argument.is_some_and(|argument| argument == janitor::ARGUMENT) {
        janitor::serve().map(|()| ExitCode::SUCCESS)
    } else {
        commands::dispatch(cli::Cli::parse())
    };
    result.unwrap_or_else(|error| {
        // The reader of `hostling list | head` has all that it wanted.
        let kind = error.downcast_ref().map(io::Error::kind);
        if kind == Some(io::ErrorKind::BrokenPipe) {
            return ExitCode::SUCCESS;
        }
        let _ = writeln!(io::stderr(), "error: {error:#}");
        let is_bad_input = error.is::<ConfigError>() || error.is::<CronError>();
        ExitCode::from(if is_bad_input { 2 } else { 1 })
    })
}
