//! `[scheduler]`.

use std::num::NonZeroU32;

use hostling::config::{Config, ConfigError};
use hostling::scheduler::Retention;
use serde::Deserialize;

const MAX_HISTORY: usize = 10_000;

#[derive(Default, Deserialize)]
pub struct SchedulerSettings {
    pub max_concurrency: Option<NonZeroU32>,
    history: Option<usize>,
}

impl SchedulerSettings {
    pub fn read(config: &Config) -> Result<Self, ConfigError> {
        let settings: Self = config.section("scheduler")?;
        if (settings.history).is_some_and(|length| !(1..=MAX_HISTORY).contains(&length)) {
            let problem = format_args!("expected a whole number from 1 to {MAX_HISTORY}");
            return Err(config.error("scheduler.history", problem));
        }
        Ok(settings)
    }

    pub fn retention(&self) -> Retention {
        let retention = Retention::new();
        (self.history).map_or(retention, |length| retention.max_history(length))
    }
}
