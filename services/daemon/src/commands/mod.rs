//! One file for each thing that the command line can ask for.

mod check;
mod init;
mod manage;
mod migrate;
mod next;
mod print;
mod run;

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
        Command::Manage(command) => manage::manage(command, &load(&cli.config)?, out),
        Command::Migrate => migrate::migrate(&load(&cli.config)?, out),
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

fn load(path: &Path) -> Result<Config> {
    Config::load(path).map_err(|error| match path.exists() {
        true => error.into(),
        false => anyhow::Error::new(error)
            .context("no configuration (name one with --config, or run `hostling init`)"),
    })
}
