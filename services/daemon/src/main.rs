//! `hostling`: runs the services and jobs that a configuration folder describes.

#[cfg(not(unix))]
compile_error!("the daemon is built on Unix signals and process groups; use the library instead");

mod alerts;
mod cli;
mod commands;
mod control;
mod crontab;
mod jobs;
mod manage;
mod print;
mod process;
mod services;
mod settings;
mod text_file;

use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::Duration;

use clap::Parser;
use hostling::config::ConfigError;
use hostling::cron::CronError;

use crate::commands::import_crontab::CrontabError;
use crate::process::janitor;

/// How long the last message waits for a reader.
const REPORT_TIMEOUT: Duration = Duration::from_secs(2);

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
        report(format!("error: {error:#}\n"));
        let is_bad_input =
            error.is::<ConfigError>() || error.is::<CronError>() || error.is::<CrontabError>();
        ExitCode::from(if is_bad_input { 2 } else { 1 })
    })
}

/// Writes from a thread, so that a stalled reader cannot keep a failed daemon from exiting.
fn report(message: String) {
    let write = Arc::new(move || drop(io::stderr().write_all(message.as_bytes())));
    let (in_thread, (written, wait)) = (write.clone(), mpsc::channel());
    let thread = thread::Builder::new().spawn(move || {
        in_thread();
        written.send(())
    });
    match thread {
        Ok(_) => _ = wait.recv_timeout(REPORT_TIMEOUT),
        Err(_) => write(),
    }
}
