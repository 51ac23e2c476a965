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
use crate::scheduler::store::db::pool::{DatabaseTime, Pool, Tx};
use crate::scheduler::store::db::statement::{Statement, sql};
use crate::scheduler::store::sql::local::shared::SharedStore;
use crate::scheduler::store::sql::tables::changes;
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

/// A trigger with its name, whether it is declared, and its job's key and handler.
type ListedTrigger = (Upcoming, String, bool, Option<String>, Option<String>);

/// What is due or will be soon, as found without any lock.
struct Outlook {
    triggers: Vec<Upcoming>,
    runs: Vec<Upcoming>,
    /// When to look again for anything that is not in those lists.
    beyond: Option<Timestamp>,
    clock: DatabaseTime,
}

impl Outlook {
    /// The first time after `now` at which there may be something to do.
    fn next(&self, now: Timestamp) -> Option<Timestamp> {
        let times = self.triggers.iter().chain(&self.runs).map(|it| it.0);
        times.filter(|&time| time > now).chain(self.beyond).min()
    }
}

fn due_by(now: Timestamp, upcoming: &[Upcoming]) -> Vec<Upcoming> {
    Vec::from_iter(upcoming.iter().copied().filter(|it| it.0 <= now))
}

impl TriggerFiring {
    /// Fires a batch of what is due, and returns when there may be more to do. If nothing is due, that
    /// takes one round trip.
    pub(super) async fn fire(
        &mut self,
        shared: &SharedStore,
        pool: &Arc<Pool>,
    ) -> Result<Option<Instant>> {
        let outlook = self.look(shared, pool).await?;
        // The host started while this looked, so the times that were set before then are not final.
        if !shared.catalog.early(1).is_empty() {
            return Ok(Some(Instant::now()));
        }
        let estimate = outlook.clock.now();
        let due = [&outlook.triggers, &outlook.runs].map(|it| due_by(estimate, it));
        let jobs = Vec::from_iter(due.iter().flatten().map(|it| it.2));
        if jobs.is_empty() {
            return Ok((outlook.next(estimate)).map(|time| outlook.clock.instant(time)));
        }

        let mut tx = pool.quick().await?;
        let mut locks = job::queue_lock(&mut tx, jobs).await?;
        // Nothing may start early, so the database's own clock has the last word.
        tx.read_clock().await?;
        let (jobs, now) = (locks.rows()?, tx.now.min(estimate));
        let [triggers, runs] = due.map(|it| due_by(now, &it));
        let ids = runs.iter().map(|it| it.1).collect();
        changes::make_ready(&mut tx, ids, Status::Scheduled).await?;
        let mut batch = TickBatch::default();
        let is_whole = self
            .add_triggers(&mut tx, jobs, &triggers, &mut batch)
            .await?;
        let changes = batch.save(&mut tx, jobs).await?;
        let has_more = !is_whole || triggers.len() >= TRIGGER_BATCH || runs.len() >= RUN_BATCH;
        let next = [outlook.next(now), batch.next(now), has_more.then_some(now)];
        let next = (next.into_iter().flatten().min()).map(|time| tx.reading().instant(time));
        shared.commit(tx, changes).await?;
        batch.tell(&shared.executor.reporter);
        Ok(next)
    }

    async fn look(&mut self, shared: &SharedStore, pool: &Arc<Pool>) -> Result<Outlook> {
        let mut tx = pool.quick().await?;
        let (now, until, clock) = (tx.now, later(tx.now, POLL), tx.reading());
        let (began, since) = (Instant::now(), self.since(now));
        let runs = sql("SELECT due_at, id, job_id FROM hostling_run
            WHERE due_at >= $1 AND due_at <= $2 ORDER BY due_at LIMIT $3");
        let runs = runs.bind(since).bind(until).bind(RUN_BATCH);
        let beyond = sql(
            "SELECT (SELECT min(next_at) FROM hostling_trigger WHERE next_at > $1),
            (SELECT min(due_at) FROM hostling_run WHERE due_at > $1)",
        );
        let (runs, beyond) = (tx.queue(runs).await?, tx.queue(beyond.bind(until)).await?);
        let page = tx.queue(page_of_triggers((since, 0), until)).await?;
        tx.commit().await?;

        let (runs, mut page): (Vec<Upcoming>, Vec<ListedTrigger>) = (runs.rows()?, page.rows()?);
        let mut triggers = Vec::new();
        loop {
            let may_fire = |it: &&ListedTrigger| self.may_fire(shared, it);
            triggers.extend(page.iter().filter(may_fire).map(|it| it.0));
            match page.get(TRIGGER_BATCH - 1) {
                Some(&((at, id, _), ..)) if triggers.len() < TRIGGER_BATCH => {
                    page = pool.read(page_of_triggers((at, id), until)).await?;
                }
                _ => break,
            }
        }
        let is_full = since == Timestamp::MIN;
        if is_full {
            let last = [triggers.get(TRIGGER_BATCH - 1), runs.get(RUN_BATCH - 1)];
            let has_backlog = last.into_iter().flatten().any(|it| it.0 <= clock.now());
            self.full_scans.note(began, !has_backlog);
        }
        let (next_tick, next_run): (Option<_>, Option<_>) = beyond.row()?;
        let beyond = [next_tick, next_run, (!is_full).then_some(until)];
        Ok(Outlook {
            triggers,
            runs,
            beyond: beyond.into_iter().flatten().min(),
            clock,
        })
    }

    /// The earliest due time that this scan covers.
    fn since(&self, now: Timestamp) -> Timestamp {
        let is_full = self.full_scans.is_due();
        let recently = now.checked_sub(RECENT).ok().filter(|_| !is_full);
        recently.unwrap_or(Timestamp::MIN)
    }

    fn may_fire(&self, shared: &SharedStore, trigger: &ListedTrigger) -> bool {
        let ((at, id, _), name, is_declared, key, handler) = trigger;
        let declared = is_declared.then_some(name.as_str());
        let may_run = |key| shared.may_run(key, handler.as_deref(), declared);
        !self.set_aside.has((*id, Some(*at))) && key.as_deref().is_some_and(may_run)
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

/// Gives the first [`ListedTrigger`]s that are not paused, from after the time and id in `after`.
fn page_of_triggers(after: (Timestamp, i64), until: Timestamp) -> Statement {
    let select = sql(format!(
        "SELECT due.next_at, due.id, due.job_id, due.name, due.declared, job.key, job.handler
        FROM hostling_trigger AS due LEFT JOIN hostling_job AS job ON job.id = due.job_id
        WHERE (due.next_at, due.id) > ($1, $2) AND due.next_at <= $3
            AND due.paused_until < $4 AND {} < $4
        ORDER BY due.next_at, due.id LIMIT $5",
        pause::OF_JOB
    ));
    let select = select.bind(after.0).bind(after.1).bind(until);
    select.bind(Pause::ON.0).bind(TRIGGER_BATCH)
}
