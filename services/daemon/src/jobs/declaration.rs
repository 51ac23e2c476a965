//! Configured jobs as the scheduler is given them.

use std::sync::Arc;

use hostling::Result;
use hostling::scheduler::{JobContext, JobSpec, RunRequest, Scheduler, with_state};

use super::action::perform;
use crate::process::janitor::Janitor;
use crate::settings::job::{HELPER_SUFFIX, JobSettings};
use crate::settings::trigger::{Kind, TriggerSettings};

#[derive(PartialEq)]
pub struct Declaration {
    pub name: String,
    pub is_stored: bool,
    job: Arc<JobSettings>,
    part: Part,
}

/// A stored job's triggers are all stored, but an `after` belongs to the process. So a job that has
/// `after` beside other schedules is declared in two parts.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    Whole,
    WithoutAfter,
    /// In memory. It holds the `after` triggers, and asks for runs of the other part.
    Helper,
}

impl Declaration {
    pub fn all_of(job: &Arc<JobSettings>, has_database: bool) -> Vec<Self> {
        let is_stored = has_database && job.durable;
        let declare = |name, is_stored, part| Self {
            name,
            is_stored,
            job: job.clone(),
            part,
        };
        let has_after = job.triggers.iter().any(|it| it.kind == Kind::After);
        if is_stored && has_after && !job.durable_is_chosen {
            return vec![
                declare(job.name.clone(), true, Part::WithoutAfter),
                declare(job.name.clone() + HELPER_SUFFIX, false, Part::Helper),
            ];
        }
        vec![declare(job.name.clone(), is_stored, Part::Whole)]
    }

    pub fn triggers(&self) -> impl Iterator<Item = &TriggerSettings> {
        self.job.triggers.iter().filter(|trigger| match self.part {
            Part::Whole => true,
            Part::WithoutAfter => trigger.kind != Kind::After,
            Part::Helper => trigger.kind == Kind::After,
        })
    }

    /// The job without its triggers.
    pub fn spec(&self, scheduler: &Scheduler, janitor: &Janitor) -> JobSpec {
        let job = self.job.clone();
        if self.part == Part::Helper {
            let description = format!("Requests a run of {} after each start", job.name);
            let scheduler = scheduler.clone();
            let request = move |context| request_run(job.clone(), context, scheduler.clone());
            let spec = JobSpec::new(&self.name, request);
            return spec.description(description).durable(false);
        }
        let run = with_state(
            (job, janitor.clone()),
            |(job, janitor), context| async move { perform(&job.action, &context, &janitor).await },
        );
        let spec = JobSpec::new(&self.name, run);
        self.job.policies.apply(spec).durable(self.is_stored)
    }
}

async fn request_run(job: Arc<JobSettings>, context: JobContext, scheduler: Scheduler) -> Result {
    // Or each start during a pause would leave one more held run.
    if scheduler.job(&job.name).await?.is_some_and(|it| it.paused) {
        tracing::info!("the job is paused; not running it");
        return Ok(());
    }
    let fired = |it: &&TriggerSettings| context.trigger() == Some(&it.name);
    let priority = job.triggers.iter().find(fired).map(|it| it.priority);
    let request = RunRequest::new(&job.name)
        .data(context.data())
        .priority(priority.unwrap_or_default());
    Ok(scheduler.enqueue(request).await.map(drop)?)
}
