//! `[defaults]`.

use jiff::tz::TimeZone;

use super::command::CommandOptions;
use super::table::Table;
use super::trigger;

/// What every job, service and alert has unless it says otherwise.
#[derive(Default)]
pub struct Defaults {
    pub zone: Option<TimeZone>,
    pub command: CommandOptions,
}

impl Defaults {
    pub fn read(table: &mut Table) -> Option<Self> {
        Some(Self {
            zone: trigger::read_zone(table),
            command: CommandOptions::read(table, &CommandOptions::default()),
        })
    }
}
