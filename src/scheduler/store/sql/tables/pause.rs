//! The column `paused_until` of jobs, triggers and groups.

use jiff::Timestamp;

use crate::scheduler::model::Result;
use crate::scheduler::store::db::row::{FromRow, Row};
use crate::scheduler::store::db::statement::{Statement, sql};

/// SQL for the pause of the row `job`: its own, its group's or the global one. `job` may be outer-joined.
pub(crate) const OF_JOB: &str = "coalesce(
    (SELECT max(paused_until) FROM hostling_group
        WHERE name IN ('', job.job_group) AND paused_until > job.paused_until),
    job.paused_until, 0)";

/// `i64::MAX` during a pause, then the time when it ended. If several apply to a trigger, the greatest
/// wins.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Pause(pub(crate) i64);

impl Pause {
    pub(crate) const ON: Self = Self(i64::MAX);

    pub(crate) fn is_on(self) -> bool {
        self == Self::ON
    }

    pub(crate) fn resumed_at(self) -> Option<Timestamp> {
        Timestamp::from_microsecond(self.0)
            .ok()
            .filter(|_| self.0 > 0)
    }
}

impl FromRow for Pause {
    fn from_row(row: &mut Row) -> Result<Self> {
        row.get().map(Self)
    }
}

/// A statement whose rows [`groups`] reads.
pub(crate) fn select_groups() -> Statement {
    sql("SELECT name FROM hostling_group WHERE paused_until = $1 ORDER BY name").bind(Pause::ON.0)
}

/// Whether everything is paused, and which groups are, in order.
pub(crate) fn groups(mut names: Vec<String>) -> (bool, Vec<String>) {
    let all = names.extract_if(.., |name| name.is_empty()).count() > 0;
    (all, names)
}
