//! The transaction that a node lives on: it settles what has ended, reads the news, and claims what
//! comes next. While runs simply succeed, that takes one round trip.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use jiff::Timestamp;
use tokio::time::Instant;

use super::backlog::Backlog;
use super::claim::{Claim, Turns};
use super::settle;
use crate::clock::alarm;
use crate::scheduler::model::{AttemptResult, Outcome, Result};
use crate::scheduler::store::db::link::is_unexpected;
use crate::scheduler::store::db::news::{News, Position};
use crate::scheduler::store::db::pool::{Pool, Tx};
use crate::scheduler::store::db::statement::{sql, update};
use crate::scheduler::store::sql::local::claimed::Ended;
use crate::scheduler::store::sql::local::shared::Shared;
use crate::scheduler::store::sql::tables::job;
use crate::scheduler::store::sql::tables::queue;
use crate::scheduler::store::sql::tables::run::{RunRow, Status};

const SETTLE_BATCH: usize = 10_000;

#[derive(Default)]
pub(super) struct Exchange {
    pub(super) backlog: Backlog,
    /// `None` while the backlog has to be found from the tables.
    pub(super) position: Option<Position>,
    /// Taken up, and not yet committed.
    pub(super) ended: Vec<Ended>,
    /// Whether a commit may have gone through unawares, or runs have been taken over.
    pub(super) is_unsure: bool,
    turns: Turns,
    /// How long the last one took.
    took: Duration,
    /// The database's time, and when it was that.
    clock: Option<(Timestamp, Instant)>,
}

/// What an exchange is for, besides settling and claiming.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Errand {
    /// So it is left out if there is nothing to settle or claim.
    None,
    ReadNews,
    /// That, and saying which of the runs that were fetched ahead have begun.
    Poll,
}

impl Exchange {
    /// When the database's clock will show `time`.
    pub(super) fn instant(&self, time: Timestamp) -> Instant {
        self.clock.map_or_else(Instant::now, |(now, read_at)| {
            alarm::deadline(
                read_at,
                now.duration_until(time).try_into().unwrap_or_default(),
            )
        })
    }

    pub(super) async fn settle_all(&mut self, shared: &Shared, pool: &Arc<Pool>) -> Result {
        self.ended.append(&mut shared.claimed.take_ended());
        while !self.ended.is_empty() {
            self.transact(shared, pool, Claim::default(), Errand::None)
                .await?;
        }
        Ok(())
    }

    /// Gives the news that it has read, if another exchange might get further.
    pub(super) async fn run(
        &mut self,
        shared: &Shared,
        pool: &Arc<Pool>,
        errand: Errand,
    ) -> Result<Option<News>> {
        let mut load = shared.claimed.take_load();
        load.round_trip = self.took;
        self.ended.append(&mut shared.claimed.take_ended());
        if self.ended.len() > SETTLE_BATCH || self.ended.iter().any(goes_back) {
            // What goes back to its queue comes before newer runs.
            self.settle_all(shared, pool).await?;
            return Ok(Some(News::default()));
        }
        let claim = Claim::plan(shared, &mut self.backlog, &self.turns, load);
        if errand == Errand::None && self.ended.is_empty() && claim.jobs.is_empty() {
            return Ok(None);
        }
        self.transact(shared, pool, claim, errand.max(Errand::ReadNews))
            .await
    }

    async fn transact(
        &mut self,
        shared: &Shared,
        pool: &Arc<Pool>,
        claim: Claim,
        errand: Errand,
    ) -> Result<Option<News>> {
        let began = Instant::now();
        let result = self.try_to_transact(shared, pool, claim, errand).await;
        self.took = began.elapsed();
        match result {
            Err(error) if is_unexpected(&error) => {
                self.is_unsure = true;
                Ok(Some(News::default()))
            }
            result => result,
        }
    }

    async fn try_to_transact(
        &mut self,
        shared: &Shared,
        pool: &Arc<Pool>,
        mut claim: Claim,
        errand: Errand,
    ) -> Result<Option<News>> {
        let node = shared.lease.node().unwrap_or_default();
        let ended = &self.ended[..self.ended.len().min(SETTLE_BATCH)];
        let begun = match errand {
            Errand::Poll => shared.claimed.take_newly_begun(),
            _ => Vec::new(),
        };
        let rows = ended.iter().map(|it| &it.row).chain(&begun);
        let jobs = Vec::from_iter(rows.map(|row| row.job).chain(claim.jobs.keys().copied()));

        let mut tx = pool.quick().await?;
        let locks = job::queue_lock(&mut tx, jobs).await?;
        let settled = settle::settle(&mut tx, &locks, ended, node, self.is_unsure).await?;
        mark_running(&mut tx, begun, node).await?;
        let position = self.position.as_ref().filter(|_| errand > Errand::None);
        let unread = match position.map(|it| it.read_on(tx.dialect())) {
            Some(read) => Some(tx.queue(read).await?),
            None => None,
        };
        claim.queue(&mut tx, node).await?;
        let heads = self.backlog.heads_to_check(claim.heads());
        let checked = tx.queue_batch(queue::check(&heads, node)).await?;
        let server = tx.server();
        self.clock = Some((tx.now, tx.read_at));
        shared.commit_written(tx, settled.written).await?;

        shared.pruning.count(ended.len());
        self.ended.drain(..ended.len());
        self.is_unsure = false;
        let jobs = settled.jobs.map_or_else(|| job::of(locks), Ok)?;
        let has_room = self.backlog.move_on(checked)?;
        let mut news = News::default();
        if let Some(unread) = unread {
            let (position, read) = Position::of(unread, server)?;
            self.position = self.position.take().and_then(|it| it.followed_by(position));
            news = read;
        }
        // The check came after the news, and saw whatever had arrived beyond the cursors.
        let cursors = HashMap::from_iter(heads.iter().map(|head| (head.queue, head.first)));
        let is_seen = |queue, first| cursors.get(&queue).is_some_and(|&cursor| cursor <= first);
        self.hear(shared, &news, is_seen);
        let has_taken = claim
            .deliver(shared, pool, &mut self.backlog, &mut self.turns, &jobs)
            .await?;
        settle::tell_of_given_up(shared, pool, &jobs, settled.given_up).await?;
        Ok((has_taken || has_room || !news.is_empty()).then_some(news))
    }

    pub(super) fn hear(
        &mut self,
        shared: &Shared,
        news: &News,
        is_seen: impl Fn(queue::QueueId, i64) -> bool,
    ) {
        if self.backlog.hear(news, shared.roll.lock().nodes(), is_seen) {
            self.position = None;
        }
    }
}

fn goes_back(ended: &Ended) -> bool {
    !matches!(&ended.result, AttemptResult::Ended(it) if it.outcome != Outcome::Cancelled)
}

async fn mark_running(tx: &mut Tx, mut rows: Vec<RunRow>, node: i64) -> Result {
    rows.sort_by_key(RunRow::id);
    let still_ours = sql("AND node_id = $2")
        .bind(Status::Running as i64)
        .bind(node);
    let begun = update("hostling_run", &rows, RunRow::id)
        .column("started_at", |row| row.claim.map(|claim| claim.since))
        .also("state = $1,", still_ours);
    tx.queue_batch(begun).await.map(drop)
}
