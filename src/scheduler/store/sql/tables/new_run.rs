//! Inserting runs.

use std::sync::Arc;

use jiff::Timestamp;

use super::queue;
use super::run::{self, MAX_INLINE, Status, rank_code};
use super::turn::{self, TurnRow};
use crate::scheduler::model::{Effect, Result, Run};
use crate::scheduler::rules::fetch::Rank;
use crate::scheduler::store::db::change_log::{Count, LogEntries};
use crate::scheduler::store::db::connection::Connection;
use crate::scheduler::store::db::statement::insert;

pub(crate) struct NewRun {
    pub(crate) run: Run,
    pub(crate) job: i64,
    pub(crate) effect: Effect,
    pub(crate) data: Option<Arc<str>>,
    /// Whether it has rows in `hostling_dependency`.
    pub(crate) follows: bool,
    /// Its unique key, and when it was first requested.
    pub(crate) unique: Option<(String, Timestamp)>,
    /// `false` if it replaces the row of an unfinished run.
    pub(crate) has_new_id: bool,
}

impl NewRun {
    pub(crate) fn new(run: Run, job: i64, effect: Effect, data: Option<Arc<str>>) -> Self {
        Self {
            run,
            job,
            effect,
            data,
            follows: false,
            unique: None,
            has_new_id: true,
        }
    }

    pub(crate) fn id(&self) -> i64 {
        self.run.id.number() as i64
    }

    pub(crate) fn announce(&self, log: &mut LogEntries, now: Timestamp) {
        log.count(Count::Unfinished, self.job, self.has_new_id.into());
        queue::announce(
            log,
            (self.job, &self.run, &self.effect),
            self.has_new_id,
            now,
        );
    }

    fn large_data(&self) -> Option<&str> {
        self.data.as_deref().filter(|data| data.len() > MAX_INLINE)
    }

    fn is_plain(&self) -> bool {
        let has_key = self.unique.is_some() || self.run.partition.is_some();
        self.effect == Effect::Queue && self.run.tick.is_none() && !self.follows && !has_key
    }
}

/// Inserts the runs. The caller must also [announce](NewRun::announce) them.
pub(crate) async fn add(
    connection: &mut dyn Connection,
    runs: &[NewRun],
    now: Timestamp,
) -> Result {
    for runs in chunks(runs) {
        let mut rows = insert("hostling_run", runs)
            .column("id", NewRun::id)
            .column("job_id", |new| new.job)
            .column("state", |new| Status::of(&new.run) as i64)
            .column("rank", |new| rank_code(Rank::of(&new.run)))
            .column("priority", |new| i64::from(new.run.priority))
            .column("scheduled_at", |new| new.run.scheduled_at)
            .column("size", |new| new.data.as_deref().map(str::len))
            .column("data", |new| {
                new.data.as_deref().filter(|it| it.len() <= MAX_INLINE)
            });
        if !runs.iter().all(NewRun::is_plain) {
            rows = rows
                .column("due_at", |new| run::due_at(&new.effect, now))
                .column("trigger_name", |new| new.run.trigger())
                .column("recurs", |new| {
                    new.run.tick.as_ref().map(|tick| tick.recurs)
                })
                .column("series", |new| new.run.series())
                .column("follows", |new| new.follows.then_some(true))
                .column("partition_key", |new| new.run.partition())
                .column("unique_key", |new| {
                    new.unique.as_ref().map(|it| it.0.as_str())
                })
                .column("requested_at", |new| new.unique.as_ref().map(|it| it.1));
        }
        connection.send(rows.plain()).await?;
        let large = Vec::from_iter(runs.iter().filter(|new| new.large_data().is_some()));
        let data = insert("hostling_data", &large)
            .column("run_id", |new| new.id())
            .column("data", |new| new.large_data());
        connection.send(data.plain()).await?;
    }
    let turns = runs
        .iter()
        .filter_map(|new| TurnRow::after(new.job, &new.run, &new.effect, now));
    turn::add(connection, turns.collect()).await
}

/// Splits the runs into chunks of about a megabyte, so that no statement is slow or too large to send.
fn chunks(runs: &[NewRun]) -> Vec<&[NewRun]> {
    let mut bytes = 0;
    let is_full = |run: &NewRun| {
        bytes += 100 + run.data.as_deref().map_or(0, str::len);
        let is_full = bytes >= 1 << 20;
        if is_full {
            bytes = 0;
        }
        is_full
    };
    runs.split_inclusive(is_full).collect()
}
