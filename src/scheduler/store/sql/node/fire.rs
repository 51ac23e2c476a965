//! Turning due triggers into runs, and making delayed runs ready.

use std::sync::Arc;
use std::time::Duration;

use foldhash::HashMap;
use jiff::Timestamp;
use tokio::time::Instant;

use super::set_aside::SetAside;
use super::volley::{DueTrigger, Unfinished, Volley};
use crate::clock::wall::later;
use crate::scheduler::error::Result;
use crate::scheduler::store::sql::db::pool::{Pool, Tx};
use crate::scheduler::store::sql::db::statement::{Row, sql};
use crate::scheduler::store::sql::shared::Shared;
use crate::scheduler::store::sql::tables::codec::decode;
use crate::scheduler::store::sql::tables::job::{self, JobRow, Jobs};
use crate::scheduler::store::sql::tables::lane;
use crate::scheduler::store::sql::tables::trigger::{self, Timings};

const BATCH: usize = 512;
/// Paused and orphaned triggers stay overdue, and there may be many. So most looks go back only
/// this far, and those that go all the way take at most one part in `THRIFT` of the time.
const RECENT: Duration = Duration::from_secs(5);
const THRIFT: u32 = 50;
/// The same, after a change such as a resume.
const HINTED_THRIFT: u32 = 3;

#[derive(Default)]
pub(super) struct Firer {
    /// When the last full look began, and how long it took.
    full_look: Option<(Instant, Duration)>,
    is_hinted: bool,
    /// With its next time, so that one which is rescheduled is tried at once.
    pub(super) set_aside: SetAside<(i64, Option<Timestamp>)>,
}

#[derive(Default)]
pub(super) struct Fired {
    /// When there is more to do, if that is known.
    pub(super) next: Option<Instant>,
    pub(super) has_replaced: bool,
}

/// Something that is due, or will be soon.
struct Coming {
    at: Timestamp,
    job: i64,
    /// `None` for a delayed run.
    trigger: Option<i64>,
}

impl Firer {
    pub(super) fn look_fully(&mut self) {
        self.is_hinted = true;
    }

    /// Fires a batch of what is due, and looks `horizon` ahead for what is next.
    pub(super) async fn fire(
        &mut self,
        shared: &Shared,
        pool: &Arc<Pool>,
        node: i64,
        horizon: Duration,
    ) -> Result<Fired> {
        let mut tx = pool.work().await?;
        let (now, until) = (tx.now, later(tx.now, horizon));
        let triggers = self.coming_triggers(shared, &mut tx, until).await?;
        let delayed = coming_runs(&mut tx, until).await?;
        let is_cut_short = |it: &[Coming]| it.len() >= BATCH && it[BATCH - 1].at <= now;
        let backlog = (is_cut_short(&triggers) || is_cut_short(&delayed)).then_some(now);
        let (due, soon): (Vec<_>, Vec<_>) =
            (triggers.into_iter().chain(delayed)).partition(|it| it.at <= now);

        let mut volley = Volley::default();
        let mut is_partial = false;
        if !due.is_empty() {
            let jobs = job::lock(&mut tx, due.iter().map(|it| it.job)).await?;
            let ids = Vec::from_iter(due.iter().filter_map(|it| it.trigger));
            is_partial = self.aim(&mut tx, &jobs, ids, &mut volley).await?;
            volley.save(&mut tx, node).await?;
            release(&mut tx, due.iter().filter(|it| it.trigger.is_none())).await?;
        }
        let known = soon.iter().map(|it| it.at).chain(volley.next());
        let next = known.chain(backlog).chain(is_partial.then_some(now)).min();
        let fired = Fired {
            next: next.map(|time| tx.instant(time)),
            has_replaced: volley.has_replaced(),
        };
        tx.commit().await?;
        volley.tell(&shared.runner.reporter);
        Ok(fired)
    }

    /// The first triggers that this node may fire, earliest first.
    async fn coming_triggers(
        &mut self,
        shared: &Shared,
        tx: &mut Tx,
        until: Timestamp,
    ) -> Result<Vec<Coming>> {
        let began = Instant::now();
        let thrift = if self.is_hinted {
            HINTED_THRIFT
        } else {
            THRIFT
        };
        let is_full = (self.full_look).is_none_or(|(last, took)| last + took * thrift <= began);
        let mut after = match tx.now.checked_sub(RECENT) {
            Ok(recently) if !is_full => (recently, 0),
            _ => (Timestamp::MIN, 0),
        };
        let mut coming = Vec::new();
        while coming.len() < BATCH {
            let look = sql(format!(
                "SELECT due.next_at, due.id, due.job_id, due.name, due.declared, job.key, job.handler
                FROM hostling_trigger AS due LEFT JOIN hostling_job AS job ON job.id = due.job_id
                WHERE (due.next_at, due.id) > ($1, $2) AND due.next_at <= $3
                    AND due.paused = 0 AND {} = 0
                ORDER BY due.next_at, due.id LIMIT $4",
                job::PAUSES
            ));
            let look = look.bind(after.0).bind(after.1).bind(until).bind(BATCH);
            let rows = tx.rows(look).await?;
            let is_last_page = rows.len() < BATCH;
            for mut row in rows {
                let (at, id, job, name) = (row.time(), row.int(), row.int(), row.text());
                let declared = row.flag().then_some(name.as_str());
                let (key, handler) = (row.text(), row.maybe_text());
                let toolkit = &shared.runner.toolkit;
                after = (at, id);
                if !self.set_aside.has((id, Some(at)))
                    && (shared.catalog).may_run(toolkit, &key, handler.as_deref(), declared)
                {
                    let trigger = Some(id);
                    coming.push(Coming { at, job, trigger });
                }
            }
            if is_last_page {
                break;
            }
        }
        if is_full {
            let has_backlog = coming.get(BATCH - 1).is_some_and(|it| it.at <= tx.now);
            self.full_look = (!has_backlog).then(|| (began, began.elapsed()));
            self.is_hinted = false;
        }
        Ok(coming)
    }

    /// Works out what the triggers do. Says whether it left any out, as when another node got to
    /// them first, so that their next ticks are not known here.
    async fn aim(
        &mut self,
        tx: &mut Tx,
        jobs: &Jobs,
        ids: Vec<i64>,
        volley: &mut Volley,
    ) -> Result<bool> {
        if ids.is_empty() {
            return Ok(false);
        }
        let select = trigger::select("id IN $1").list(ids.iter().copied());
        let mut rows = trigger::load(&mut **tx, select).await?;
        let is_open = |job: &JobRow| !job.is_paused;
        rows.retain(|row| {
            let is_due = row.next.is_some_and(|next| next <= tx.now);
            is_due && !row.is_paused && jobs.get(&row.job).is_some_and(is_open)
        });
        rows.sort_by_key(|row| (row.next, row.id));
        let is_partial = rows.len() < ids.len();

        let count = sql("SELECT trigger_id, count(*), max(lane) FROM hostling_run
            WHERE trigger_id IN $1 GROUP BY trigger_id");
        let by_trigger = |row: &mut Row| {
            let (id, count) = (row.int(), row.count());
            let is_claimed = row.int() > lane::CLAIMED;
            (id, Unfinished { count, is_claimed })
        };
        let unfinished: HashMap<_, _> = tx.read(count.list(ids), by_trigger).await?;
        let mut timings = Timings::default();
        for row in rows {
            if volley.is_full() {
                return Ok(true);
            }
            let job = &jobs[&row.job];
            let mut read = || {
                Ok((
                    job.definition()?,
                    timings.read(&row)?,
                    decode(&row.settings)?,
                ))
            };
            let read: Result<_, String> = read();
            match read {
                Ok((job, timing, settings)) => {
                    let trigger = DueTrigger {
                        job: &job,
                        timing: &timing,
                        settings: &settings,
                        unfinished: unfinished.get(&row.id).copied().unwrap_or_default(),
                    };
                    volley.add(row, &trigger, tx.now);
                }
                Err(error) => (self.set_aside).note(
                    (row.id, row.next),
                    job.key.as_str(),
                    Some(&row.name),
                    &error,
                ),
            }
        }
        Ok(is_partial)
    }
}

async fn coming_runs(tx: &mut Tx, until: Timestamp) -> Result<Vec<Coming>> {
    let look = sql(
        "SELECT not_before, job_id FROM hostling_run WHERE not_before <= $1
        ORDER BY not_before LIMIT $2",
    );
    let coming = |row: &mut Row| Coming {
        at: row.time(),
        job: row.int(),
        trigger: None,
    };
    tx.read(look.bind(until).bind(BATCH), coming).await
}

/// Makes the delayed runs ready.
async fn release(tx: &mut Tx, due: impl Iterator<Item = &Coming>) -> Result {
    let (times, jobs): (Vec<_>, Vec<_>) = due.map(|it| (it.at, it.job)).unzip();
    let Some(&latest) = times.last() else {
        return Ok(());
    };
    let release = sql(format!(
        "UPDATE hostling_run SET {} WHERE not_before <= $1 AND job_id IN $2",
        lane::MAKE_READY
    ));
    tx.run(release.bind(latest).list(jobs)).await
}
