//! `[alerts]`.

use std::time::Duration;

use hostling::config::NonZeroDuration;

use super::command::{CommandOptions, CommandSettings};
use super::table::Table;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(30);
const DEFAULT_REPEAT_AFTER: Duration = Duration::from_hours(1);

#[derive(Clone)]
pub struct AlertSettings {
    pub command: CommandSettings,
    pub timeout: Duration,
    /// The least time between two alerts of a problem that lasts.
    pub repeat_after: Duration,
}

impl AlertSettings {
    pub fn read(table: &mut Table, defaults: &CommandOptions) -> Option<Self> {
        let mut duration = |key, default| table.get(key).map_or(default, NonZeroDuration::get);
        let timeout = duration("timeout", DEFAULT_TIMEOUT);
        let repeat_after = duration("repeat_after", DEFAULT_REPEAT_AFTER);
        if !table.has("command") {
            table.refuse("", "needs `command`");
        }
        Some(Self {
            command: CommandSettings::read(table, defaults)?,
            timeout,
            repeat_after,
        })
    }
}
