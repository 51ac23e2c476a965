//! Carries out a command through a running daemon, or else through the database.

use std::io::{self, IsTerminal, Write};

use anyhow::{bail, ensure};
use hostling::Result;
use hostling::config::Config;
use hostling::cron::parse_zone;
use hostling::scheduler::{Scheduler, Store};

use crate::cli::Manage;
use crate::control::client::{self, Daemon};
use crate::control::protocol::Request;
use crate::manage::execute::execute;
use crate::manage::task::{Report, Task};
use crate::print;
use crate::settings::scheduler::SchedulerSettings;

pub async fn manage(mut command: Manage, config: &Config, out: &mut impl Write) -> Result {
    if let Manage::Cancel(selection) | Manage::Retry(selection) = &mut command {
        selection.yes |= !io::stdin().is_terminal();
    }
    let mut next = Some(Task::Begin(command));
    while let Some(task) = next {
        let report = match through_daemon(&task, config).await? {
            Some(report) => report,
            None => execute(task, &client_of_database(config)?, None).await,
        };
        report.notes.iter().for_each(print::note);
        out.write_all(report.output.as_bytes())?;
        out.flush()?;
        if let Some(error) = report.error {
            bail!(error);
        }
        if let Some(question) = report.question {
            ensure!(is_confirmed(&question)?, "nothing was changed");
        }
        next = report.next;
    }
    Ok(())
}

async fn through_daemon(task: &Task, config: &Config) -> Result<Option<Report>> {
    let zone = parse_zone("system").ok();
    let request = Request::Manage {
        task: task.clone(),
        zone: zone.and_then(|zone| Some(zone.iana_name()?.to_owned())),
    };
    for socket in client::sockets(config)? {
        let daemon = Daemon::connect(&socket).await;
        if let Some(daemon) = daemon.filter(|daemon| !daemon.is_leaving_database) {
            match daemon.ask(&request).await {
                // Any other task may have been carried out, and must not be repeated.
                Err(_) if matches!(task, Task::Await { .. }) => {}
                answer => return answer?.map(Some),
            }
        }
    }
    Ok(None)
}

fn client_of_database(config: &Config) -> Result<Scheduler> {
    // Few sections are read, so that a mistake elsewhere does not keep anyone from pausing a job.
    let store = Store::from_config(config)?;
    if !store.is_durable() {
        let problem = "no daemon is running, and without one a memory store is out of reach; \
                       start it, or set `url = \"sqlite:hostling.db\"` under [store]";
        return Err(config.error("store", problem).into());
    }
    let scheduler = Scheduler::client(store.must_exist())?;
    scheduler.retention(
        SchedulerSettings::read(config)
            .unwrap_or_default()
            .retention(),
    );
    Ok(scheduler)
}

fn is_confirmed(question: &str) -> io::Result<bool> {
    write!(io::stderr(), "{question} [y/N] ")?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    Ok(matches!(&*answer.trim().to_lowercase(), "y" | "yes"))
}
