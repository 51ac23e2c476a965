//! Configured jobs as the scheduler is given them.

use std::sync::Arc;

use hostling::scheduler::{JobSpec, with_state};

use super::action::perform;
use crate::process::janitor::Janitor;
use crate::process::output::log_line;
use crate::settings::job::JobSettings;
use crate::settings::trigger::{Kind, TriggerSettings};

#[derive(PartialEq)]
pub struct Declaration {
    pub name: String,
    pub is_stored: bool,
    job: Arc<JobSettings>,
}

impl Declaration {
    pub fn new(job: &Arc<JobSettings>, has_database: bool) -> Self {
        Self {
            name: job.name.clone(),
            is_stored: has_database && job.durable,
            job: job.clone(),
        }
    }

    /// The triggers that are declared with the job.
    pub fn triggers(&self) -> impl Iterator<Item = &TriggerSettings> {
        self.job.triggers.iter().filter(|it| !self.is_per_start(it))
    }

    /// The triggers that each start sets anew, since a database fires a declared one only once.
    pub fn per_start_triggers(&self) -> impl Iterator<Item = &TriggerSettings> {
        self.job.triggers.iter().filter(|it| self.is_per_start(it))
    }

    fn is_per_start(&self, trigger: &TriggerSettings) -> bool {
        trigger.kind == Kind::After && self.is_stored && !self.job.durable_is_chosen
    }

    /// The job without its triggers.
    pub fn spec(&self, janitor: &Janitor) -> JobSpec {
        let spec = bare_spec(&self.job, janitor, log_line);
        self.job.policies.apply(spec).durable(self.is_stored)
    }
}

/// The job with no triggers or policies. Its output goes to `show`.
pub fn bare_spec(job: &Arc<JobSettings>, janitor: &Janitor, show: fn(&str)) -> JobSpec {
    let run = with_state(
        (job.clone(), janitor.clone()),
        move |(job, janitor), context| async move {
            perform(&job.action, &context, &janitor, show).await
        },
    );
    JobSpec::new(&job.name, run)
}
