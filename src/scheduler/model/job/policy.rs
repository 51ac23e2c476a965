//! How a job's runs are started, limited and repeated.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::retry::Retry;
use crate::scheduler::model::data::map::JobData;
use crate::scheduler::model::name::check_name;
use crate::throttle::limits::Limits;

/// The most ticks of one trigger that may wait their turn, or be made up for.
pub(crate) const MAX_BACKLOG: u32 = 1000;

/// What a recurring trigger does when it is due while its previous run is unfinished: running,
/// waiting to start, or waiting for a retry.
///
/// Different triggers of one job never hold each other up; limit the job's concurrency for that.
/// One-shot and requested runs are never skipped or replaced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Overlap {
    /// Skips the tick, and counts and logs it.
    #[default]
    Skip,
    /// Runs the tick after the ones before it. Beyond 1,000 waiting ticks, it skips.
    Queue,
    /// Runs side by side.
    Allow,
    /// Interrupts the previous run, and starts when that has ended.
    Replace,
}

/// What becomes of ticks that were missed while the process was down, stalled or suspended.
///
/// Recurring ticks that fall in a pause are skipped, unless the policy is [`RunAll`](Self::RunAll).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Misfire {
    /// One run, for the latest missed tick.
    #[default]
    RunOnce,
    /// No run. The latest tick still runs if it is less than 5 s old.
    Skip,
    /// A run for each, oldest first, and one after another unless overlap is allowed.
    RunAll {
        /// Only this many of the latest ticks are run: from 1 to 1,000.
        cap: u32,
    },
}

/// Everything about a job that is plain data. Stores keep it as JSON.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct JobSettings {
    /// The registered handler that it runs. `None` if the program declares it with its code.
    pub(crate) handler: Option<String>,
    pub(crate) description: Option<String>,
    pub(crate) data: JobData,
    pub(crate) overlap: Overlap,
    pub(crate) misfire: Misfire,
    pub(crate) max_concurrency: Option<u32>,
    pub(crate) per_partition: Option<Box<Limits>>,
    pub(crate) ordered_per_partition: bool,
    pub(crate) throttle: Option<String>,
    pub(crate) timeout: Option<Duration>,
    pub(crate) grace: Duration,
    pub(crate) retry: Retry,
    pub(crate) at_most_once: bool,
}

impl Default for JobSettings {
    fn default() -> Self {
        Self {
            handler: None,
            description: None,
            data: JobData::new(),
            overlap: Overlap::default(),
            misfire: Misfire::default(),
            max_concurrency: None,
            per_partition: None,
            ordered_per_partition: false,
            throttle: None,
            timeout: None,
            grace: Duration::from_secs(10),
            retry: Retry::default(),
            at_most_once: false,
        }
    }
}

impl JobSettings {
    pub(crate) fn check(&self) -> Result<(), String> {
        if let Some(handler) = &self.handler {
            check_name("handler name", handler)?;
        }
        if self
            .description
            .as_ref()
            .is_some_and(|text| text.len() > 4096)
        {
            return Err("the description is longer than 4,096 bytes".into());
        }
        if self.max_concurrency == Some(0) {
            return Err("the concurrency limit is 0, so it would never run".into());
        }
        if self.timeout == Some(Duration::ZERO) {
            return Err("the timeout is zero; leave it out for no timeout".into());
        }
        if let Misfire::RunAll { cap } = self.misfire
            && !(1..=MAX_BACKLOG).contains(&cap)
        {
            return Err(format!("the misfire cap is {cap}; use 1 to {MAX_BACKLOG}"));
        }
        if let Some(limits) = &self.per_partition {
            self.check_per_partition(limits)?;
        }
        self.data.check().map_err(|error| error.to_string())
    }

    fn check_per_partition(&self, limits: &Limits) -> Result<(), String> {
        (limits.validate()).map_err(|error| format!("per partition: {error}"))?;
        match limits.max_concurrency {
            _ if !limits.has_only_concurrency_and_rate() => Err(format!(
                "a partition can have a concurrency limit and a rate, and nothing else: {limits}"
            )),
            Some(limit @ 2..) if self.ordered_per_partition => Err(format!(
                "an ordered partition runs one at a time, so it cannot have a concurrency of {limit}"
            )),
            _ => Ok(()),
        }
    }
}
