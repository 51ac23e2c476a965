//! One file for each thing that the command line can ask for.

mod check;
pub mod import_crontab;
mod init;
mod manage;
mod migrate;
mod next;
mod run;
mod status;
mod try_job;

use std::io::{self, Write};
use std::path::Path;
use std::process::ExitCode;

use clap::CommandFactory;
use hostling::Result;
use hostling::config::Config;

use crate::cli::{Cli, Command};
use crate::process::{inherited, pid_one};

pub fn dispatch(cli: Cli) -> Result<ExitCode> {
    let out = &mut io::BufWriter::new(io::stdout());
    match cli.command.unwrap_or(Command::Run) {
        Command::Run => {
            inherited::reset_signals()?;
            if std::process::id() == 1 {
                return pid_one::supervise();
            }
            run::run(load(&cli.config)?)
        }
        Command::Check => check::check(load(&cli.config)?, out),
        Command::Init => init::init(&cli.config, out),
        Command::Next(arguments) => next::next(arguments, out),
        Command::ImportCrontab(arguments) => import_crontab::import_crontab(arguments, out),
        Command::Try { job, data } => {
            inherited::reset_signals()?;
            block_on(try_job::try_job(&job, data, &load(&cli.config)?))
        }
        Command::Status(format) => block_on(status::status(format.json, &load(&cli.config)?, out)),
        Command::Restart { service } => {
            block_on(status::restart(service, &load(&cli.config)?, out))
        }
        Command::Manage(command) => block_on(manage::manage(command, &load(&cli.config)?, out)),
        Command::Migrate => block_on(migrate::migrate(&load(&cli.config)?, out)),
        Command::Completions { shell } => {
            // `generate` panics if it cannot write, as into a closed pipe.
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Cli::command(), "hostling", &mut script);
            Ok(out.write_all(&script)?)
        }
    }?;
    out.flush()?;
    Ok(ExitCode::SUCCESS)
}

fn block_on(command: impl Future<Output = Result>) -> Result {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    runtime.enable_all().build()?.block_on(command)
}

fn load(path: &Path) -> Result<Config> {
    Config::load(path).map_err(|error| match path.exists() {
        true => error.into(),
        false => anyhow::Error::new(error)
            .context("no configuration (name one with --config, or run `hostling init`)"),
    })
}
