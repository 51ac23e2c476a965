//! Puts settings to the scheduler's own checks, by way of a job that does nothing.

use hostling::scheduler::{JobSpec, SchedulerError, Trigger};
use jiff::Timestamp;

pub fn check(name: &str, configure: impl FnOnce(JobSpec) -> JobSpec) -> Result<(), String> {
    let job = configure(JobSpec::new(name, |_| async { Ok(()) }));
    job.check(Timestamp::now()).map_err(|error| match error {
        SchedulerError::InvalidJob { problem, .. } => problem,
        other => other.to_string(),
    })
}

pub fn check_trigger(trigger: &Trigger) -> Result<(), String> {
    check("job", |job| job.trigger(trigger.clone()))
}
