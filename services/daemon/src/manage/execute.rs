//! Gives each task to its code.

use hostling::Result;
use hostling::cron::parse_zone;
use hostling::scheduler::{Scheduler, SchedulerError};

use super::task::{Change, Report, Task};
use super::{history, jobs, runs, trigger};
use crate::cli::Manage;

/// Times are shown in the zone of that name.
pub async fn execute(task: Task, scheduler: &Scheduler, zone: Option<&str>) -> Report {
    let mut report = Report {
        zone: zone.and_then(|name| parse_zone(name).ok()),
        ..Report::default()
    };
    let result = match task {
        Task::Begin(command) => begin(command, scheduler, &mut report).await,
        Task::Await { job, run, json } => {
            trigger::wait(scheduler, job, run, json, &mut report).await
        }
        Task::Apply(counted) => runs::apply(scheduler, counted, &mut report).await,
    };
    report.error = result.err().map(|error| match error.downcast_ref() {
        Some(SchedulerError::UnknownJob(_)) => format!(
            "{error}: no daemon has it, and nor does the store; `hostling list` shows those that there are"
        ),
        _ => format!("{error:#}"),
    });
    report
}

async fn begin(command: Manage, scheduler: &Scheduler, out: &mut Report) -> Result {
    match command {
        Manage::List(format) => jobs::list(scheduler, format.json, out).await,
        Manage::History(arguments) => history::history(scheduler, arguments, out).await,
        Manage::Trigger(arguments) => trigger::trigger(scheduler, arguments, out).await,
        Manage::Pause(switch) => {
            scheduler.pause(&switch.job).await?;
            jobs::report_switch(scheduler, switch, out).await
        }
        Manage::Resume(switch) => {
            scheduler.resume(&switch.job).await?;
            jobs::report_switch(scheduler, switch, out).await
        }
        Manage::Remove { job, trigger } => jobs::remove(scheduler, &job, trigger, out).await,
        Manage::Runs(arguments) => runs::list(scheduler, arguments, out).await,
        Manage::Cancel(selection) => runs::change(scheduler, Change::Cancel, selection, out).await,
        Manage::Retry(selection) => runs::change(scheduler, Change::Retry, selection, out).await,
    }
}
