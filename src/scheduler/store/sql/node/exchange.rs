//! A node's main transaction: it records the runs that have ended, reads the change log, and claims
//! the next runs. While runs simply succeed, that takes one round trip.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use jiff::Timestamp;
use tokio::time::Instant;

use super::claim::{ClaimPlan, LastServed};
use super::known_queues::KnownQueues;
use super::partitions::Claimant;
use super::settle;
use crate::scheduler::model::{Progress, Result};
use crate::scheduler::store::db::change_log::{LogEntries, LogPosition};
use crate::scheduler::store::db::error::is_unexpected;
use crate::scheduler::store::db::pool::{DatabaseTime, Pool, Tx};
use crate::scheduler::store::db::ranges::Ranges;
use crate::scheduler::store::db::statement::{sql, update};
use crate::scheduler::store::sql::local::claimed::EndedClaim;
use crate::scheduler::store::sql::local::shared::SharedStore;
use crate::scheduler::store::sql::tables::job;
use crate::scheduler::store::sql::tables::queue;
use crate::scheduler::store::sql::tables::run::{RunRow, Status};

const SETTLE_BATCH: usize = 10_000;

#[derive(Default)]
pub(super) struct Exchange {
    pub(super) known: KnownQueues,
    /// How far the change log has been read. `None` while the queues have to be found from the tables.
    pub(super) position: Option<LogPosition>,
    /// The endings that have been collected, and are not yet committed.
    pub(super) ended: Vec<EndedClaim>,
    /// Whether a commit may have succeeded without the node knowing, or runs have been taken over.
    pub(super) is_unsure: bool,
    last_served: LastServed,
    /// How long the last exchange took.
    took: Duration,
    clock: Option<DatabaseTime>,
    /// When the earliest partition that is waiting for a set time may next start a run.
    pub(super) next_turn: Option<Instant>,
}

/// What an exchange is for, besides settling and claiming.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum ExchangePurpose {
    /// Nothing else, so the exchange is skipped if there is nothing to settle or claim.
    None,
    ReadLog,
    /// Read the log, and also write the progress of runs and the starts of those that were fetched ahead.
    Poll,
}

impl Exchange {
    /// When the database's clock will show `time`.
    pub(super) fn instant(&self, time: Timestamp) -> Instant {
        self.clock
            .map_or_else(Instant::now, |clock| clock.instant(time))
    }

    pub(super) async fn settle_all(&mut self, shared: &SharedStore, pool: &Arc<Pool>) -> Result {
        self.ended.append(&mut shared.claimed.take_ended());
        while !self.ended.is_empty() {
            self.transact(shared, pool, ClaimPlan::default(), ExchangePurpose::None)
                .await?;
        }
        Ok(())
    }

    /// Returns the changes read from the log, or `None` if another exchange now would do nothing.
    pub(super) async fn run(
        &mut self,
        shared: &SharedStore,
        pool: &Arc<Pool>,
        purpose: ExchangePurpose,
    ) -> Result<Option<LogEntries>> {
        let mut load = shared.claimed.take_load();
        load.round_trip = self.took;
        self.ended.append(&mut shared.claimed.take_ended());
        if self.ended.len() > SETTLE_BATCH || self.ended.iter().any(EndedClaim::goes_back) {
            // Put released runs back in their queues first, so that they are claimed before newer runs.
            self.settle_all(shared, pool).await?;
            return Ok(Some(LogEntries::default()));
        }
        let now = self.clock.map_or(Timestamp::MAX, DatabaseTime::now);
        let claim = ClaimPlan::plan(shared, &mut self.known, &mut self.last_served, load, now);
        self.next_turn = claim.next_turn.map(|time| self.instant(time));
        if purpose == ExchangePurpose::None && self.ended.is_empty() && claim.jobs.is_empty() {
            return Ok(None);
        }
        let purpose = purpose.max(ExchangePurpose::ReadLog);
        self.transact(shared, pool, claim, purpose).await
    }

    async fn transact(
        &mut self,
        shared: &SharedStore,
        pool: &Arc<Pool>,
        claim: ClaimPlan,
        purpose: ExchangePurpose,
    ) -> Result<Option<LogEntries>> {
        let began = Instant::now();
        let result = self.try_to_transact(shared, pool, claim, purpose).await;
        self.took = began.elapsed();
        match result {
            Err(error) if is_unexpected(&error) => {
                self.is_unsure = true;
                Ok(Some(LogEntries::default()))
            }
            result => result,
        }
    }

    async fn try_to_transact(
        &mut self,
        shared: &SharedStore,
        pool: &Arc<Pool>,
        mut claim: ClaimPlan,
        purpose: ExchangePurpose,
    ) -> Result<Option<LogEntries>> {
        let node = shared.lease.node().unwrap_or_default();
        let ended = &self.ended[..self.ended.len().min(SETTLE_BATCH)];
        let reports = match purpose == ExchangePurpose::Poll || self.is_unsure {
            true => shared.claimed.take_reports(self.is_unsure),
            false => Vec::new(),
        };
        let rows = ended
            .iter()
            .map(|it| &*it.row)
            .chain(reports.iter().map(|it| &it.0));
        let jobs = Vec::from_iter(rows.map(|row| row.job).chain(claim.jobs.keys().copied()));

        let mut tx = pool.quick().await?;
        let locks = &mut job::queue_lock(&mut tx, jobs).await?;
        let history = shared.pruning.max_history();
        let settled = settle::settle(&mut tx, locks, ended, self.is_unsure, history).await?;
        write_reports(&mut tx, reports, node).await?;
        let position = self
            .position
            .as_ref()
            .filter(|_| purpose > ExchangePurpose::None);
        let unread = match position.map(|it| it.read_on(tx.dialect())) {
            Some(read) => Some(tx.queue(read).await?),
            None => None,
        };
        let (settled_runs, has_partitions) = (ended.len(), claim.has_partitions());
        let claimant = Claimant {
            node,
            known: &self.known,
            position,
        };
        claim.queue(&mut tx, locks, claimant).await?;
        if has_partitions {
            // The turns that the claim has queued again may lie before the node's cursors.
            self.hear(shared, &tx.log, |_, _| false);
        }
        let heads = self.known.heads_to_check(claim.queues());
        let checked = tx.queue_batch(queue::check(&heads, Some(node))).await?;
        let server = tx.server();
        self.clock = Some(tx.reading());
        shared.commit_written(tx, settled.written).await?;

        shared.pruning.count(settled_runs);
        self.ended.drain(..settled_runs);
        self.is_unsure = false;
        let jobs = locks.rows()?;
        let has_room = self.known.move_on(checked)?;
        let mut log = LogEntries::default();
        if let Some(unread) = unread {
            let (position, read) = LogPosition::of(unread, server)?;
            let is_unbroken = self
                .position
                .as_ref()
                .is_some_and(|it| it.is_current(server));
            self.position = is_unbroken.then_some(position);
            log = read;
        }
        // The check ran after the log was read, so it has already seen new runs in the ranges it covered.
        let mut seen = HashMap::<_, Ranges>::default();
        for head in heads {
            seen.entry(head.queue).or_default().insert(head.range);
        }
        let is_seen = |queue, range: &_| seen.get(&queue).is_some_and(|it| it.covers(range));
        self.hear(shared, &log, is_seen);
        let has_taken = claim
            .deliver(shared, pool, &mut self.known, &mut self.last_served, jobs)
            .await?;
        settle::tell_of_given_up(shared, pool, jobs, settled.given_up).await?;
        Ok((has_taken || has_room || has_partitions || !log.is_empty()).then_some(log))
    }

    pub(super) fn hear(
        &mut self,
        shared: &SharedStore,
        log: &LogEntries,
        is_seen: impl Fn(queue::QueueId, &Range<i64>) -> bool,
    ) {
        if self
            .known
            .hear(log, shared.known_nodes.lock().nodes(), is_seen)
        {
            self.position = None;
        }
    }
}

async fn write_reports(
    tx: &mut Tx,
    mut reports: Vec<(RunRow, Option<Progress>)>,
    node: i64,
) -> Result {
    reports.sort_by_key(|(row, _)| row.id());
    // No progress is written as -1, because a null would make the statement quadratic.
    let count = |count: Option<u64>| count.map_or(-1, |count| count as i64);
    let still_ours = sql("AND node_id = $2")
        .bind(Status::Running as i64)
        .bind(node);
    let rows = update("hostling_run", &reports, |(row, _)| row.id())
        .column("started_at", |(row, _)| row.claim.map(|claim| claim.since))
        .column("done", |(_, progress)| count(progress.map(|it| it.done)))
        .column("total", |(_, progress)| count(progress.map(|it| it.total)))
        .also("state = $1,", still_ours);
    tx.queue_batch(rows).await.map(drop)
}
