//! Turning due triggers into runs, and making scheduled runs ready.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use tokio::time::Instant;

use super::due_work::POLL;
use super::full_scans::FullScans;
use super::set_aside::SetAside;
use super::tick_batch::{Parts, TickBatch};
use crate::clock::wall::later;
use crate::scheduler::model::Result;
use crate::scheduler::store::db::pool::{Pool, Tx};
use crate::scheduler::store::db::statement::sql;
use crate::scheduler::store::sql::local::shared::SharedStore;
use crate::scheduler::store::sql::tables::changes::{self, Changes};
use crate::scheduler::store::sql::tables::codec::decode;
use crate::scheduler::store::sql::tables::job::{self, Jobs};
use crate::scheduler::store::sql::tables::pause::{self, Pause};
use crate::scheduler::store::sql::tables::run::Status;
use crate::scheduler::store::sql::tables::trigger::{self, Timings};

const TRIGGER_BATCH: usize = 512;
const RUN_BATCH: usize = 4096;
/// Paused and orphaned triggers stay overdue, and there may be many of them and of dead rows. So
/// most scans go back only this far.
const RECENT: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(super) struct TriggerFiring {
    pub(super) full_scans: FullScans,
    /// Keyed by trigger id and next time, so that a rescheduled trigger is tried again at once.
    pub(super) set_aside: SetAside<(i64, Option<Timestamp>)>,
}

/// A trigger or a run that is due, or will be soon: its time, its id and its job.
type Upcoming = (Timestamp, i64, i64);

impl TriggerFiring {
    /// Fires a batch of what is due, and returns when there may be more to do.
    pub(super) async fn fire(
        &mut self,
        shared: &SharedStore,
        pool: &Arc<Pool>,
    ) -> Result<Option<Instant>> {
        let mut tx = pool.work().await?;
        let (now, until) = (tx.now, later(tx.now, POLL));
        let (began, since) = (Instant::now(), self.since(now));
        let scheduled = sql("SELECT due_at, id, job_id FROM hostling_run
            WHERE due_at >= $1 AND due_at <= $2 ORDER BY due_at LIMIT $3");
        let scheduled = scheduled.bind(since).bind(until).bind(RUN_BATCH);
        let beyond = sql(
            "SELECT (SELECT min(next_at) FROM hostling_trigger WHERE next_at > $1),
            (SELECT min(due_at) FROM hostling_run WHERE due_at > $1)",
        );
        let (runs, beyond) = (
            tx.queue(scheduled).await?,
            tx.queue(beyond.bind(until)).await?,
        );
        let mut triggers = self.coming_triggers(shared, &mut tx, since, until).await?;
        let mut runs: Vec<Upcoming> = runs.rows()?;
        let (next_tick, next_run): (Option<_>, Option<_>) = beyond.row()?;
        let is_full = since == Timestamp::MIN;
        if is_full {
            let last = [triggers.get(TRIGGER_BATCH - 1), runs.get(RUN_BATCH - 1)];
            let has_backlog = last.into_iter().flatten().any(|it| it.0 <= now);
            self.full_scans.note(began, !has_backlog);
        }
        let soon = (triggers.iter().chain(&runs)).filter_map(|it| (it.0 > now).then_some(it.0));
        let later = [next_tick, next_run, (!is_full).then_some(until)];
        let mut next = soon.chain(later.into_iter().flatten()).min();
        triggers.retain(|it| it.0 <= now);
        runs.retain(|it| it.0 <= now);

        let (mut batch, mut changes) = (TickBatch::default(), Changes::default());
        if !triggers.is_empty() || !runs.is_empty() {
            let jobs = Vec::from_iter(triggers.iter().chain(&runs).map(|it| it.2));
            let jobs = job::lock(&mut tx, jobs).await?;
            let ids = runs.iter().map(|it| it.1).collect();
            changes::make_ready(&mut tx, ids, Status::Scheduled).await?;
            let is_whole = self
                .add_triggers(&mut tx, &jobs, &triggers, &mut batch)
                .await?;
            changes = batch.save(&mut tx, &jobs).await?;
            let has_more = !is_whole || triggers.len() >= TRIGGER_BATCH || runs.len() >= RUN_BATCH;
            next = [next, batch.next(now), has_more.then_some(now)]
                .into_iter()
                .flatten()
                .min();
        }
        let next = next.map(|time| tx.reading().instant(time));
        shared.commit(tx, changes).await?;
        batch.tell(&shared.executor.reporter);
        Ok(next)
    }

    /// The earliest due time that this scan covers.
    fn since(&self, now: Timestamp) -> Timestamp {
        let is_full = self.full_scans.is_due();
        let recently = now.checked_sub(RECENT).ok().filter(|_| !is_full);
        recently.unwrap_or(Timestamp::MIN)
    }

    /// The first triggers that this node may fire, earliest first.
    async fn coming_triggers(
        &mut self,
        shared: &SharedStore,
        tx: &mut Tx,
        since: Timestamp,
        until: Timestamp,
    ) -> Result<Vec<Upcoming>> {
        let (mut after, mut coming) = ((since, 0), Vec::new());
        while coming.len() < TRIGGER_BATCH {
            let look = sql(format!(
                "SELECT due.next_at, due.id, due.job_id, due.name, due.declared, job.key, job.handler
                FROM hostling_trigger AS due LEFT JOIN hostling_job AS job ON job.id = due.job_id
                WHERE (due.next_at, due.id) > ($1, $2) AND due.next_at <= $3
                    AND due.paused_until < $4 AND {} < $4
                ORDER BY due.next_at, due.id LIMIT $5",
                pause::OF_JOB
            ));
            let look = look.bind(after.0).bind(after.1).bind(until);
            let rows: Vec<(_, String, bool, Option<String>, Option<String>)> =
                tx.all(look.bind(Pause::ON.0).bind(TRIGGER_BATCH)).await?;
            let is_last_page = rows.len() < TRIGGER_BATCH;
            for (trigger @ (at, id, _), name, is_declared, key, handler) in rows {
                let declared = is_declared.then_some(name.as_str());
                after = (at, id);
                let may_run = |key| shared.may_run(key, handler.as_deref(), declared);
                if !self.set_aside.has((id, Some(at))) && key.as_deref().is_some_and(may_run) {
                    coming.push(trigger);
                }
            }
            if is_last_page {
                break;
            }
        }
        Ok(coming)
    }

    /// Adds the due triggers' ticks to `batch`. Returns `false` if any trigger was left out, as when
    /// another node fired it first, since its next tick is then unknown here.
    async fn add_triggers(
        &mut self,
        tx: &mut Tx,
        jobs: &Jobs,
        due: &[Upcoming],
        batch: &mut TickBatch,
    ) -> Result<bool> {
        if due.is_empty() {
            return Ok(true);
        }
        let ids = || due.iter().map(|it| it.1);
        let mut rows = trigger::load(&mut **tx, ids()).await?;
        rows.retain(|row| {
            let is_open = jobs
                .get(&row.job)
                .is_some_and(|job| !row.pause.max(job.pause).is_on());
            is_open && row.next.is_some_and(|next| next <= tx.now)
        });
        rows.sort_by_key(|row| (row.next, row.id));
        let is_whole = rows.len() == due.len();

        let count = format!(
            "SELECT series, count(*), min(id) FROM hostling_run WHERE {} GROUP BY series",
            trigger::in_series(tx.dialect())
        );
        let unfinished = tx.map::<i64, (usize, i64)>(sql(count).list(ids())).await?;
        let mut timings = Timings::default();
        for mut row in rows {
            if batch.is_full() {
                return Ok(false);
            }
            let (unfinished, first_run) = unfinished.get(&row.id).copied().unzip();
            row.first_run = first_run;
            let (job, timing) = (&jobs[&row.job], timings.read(&row));
            let parts = timing.as_deref().map_err(String::clone).and_then(|timing| {
                Ok(Parts {
                    job: job.settings()?,
                    timing,
                    settings: decode(&row.settings)?,
                    unfinished: unfinished.unwrap_or(0),
                })
            });
            match parts {
                Ok(parts) => batch.add(row, job, &parts, tx.now),
                Err(error) => {
                    let (id, job) = ((row.id, row.next), job.key.as_str());
                    self.set_aside.note(id, job, Some(&row.name), &error);
                }
            }
        }
        Ok(is_whole)
    }
}
