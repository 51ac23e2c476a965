//! Writing the effects of rules. Every run that has a row moves through here, so none can leave its
//! trigger blocked.

use std::time::Duration;

use super::codec::encode_outcome;
use super::history::encode_attempt;
use super::outcome;
use super::run::{self, RunRow, Status, cancellation_code, rank_code};
use super::trigger::{self, Timings, TriggerRow};
use crate::clock::wall::later;
use crate::scheduler::model::{ATTEMPTS_KEPT, Effect, Ending, Outcome, Result, Run, RunState};
use crate::scheduler::rules::fetch::Rank;
use crate::scheduler::rules::finish::{self, FollowUp};
use crate::scheduler::store::db::news::News;
use crate::scheduler::store::db::pool::Tx;
use crate::scheduler::store::db::statement::{insert, sql, update};

/// A broken job on a short interval would otherwise fill the disk with failed runs.
const FAILED_TICK_LIFETIME: Duration = Duration::from_hours(30 * 24);
const UPDATE_BATCH: usize = 500;

/// What one transaction does to runs of the jobs that it has locked.
#[derive(Default)]
pub(crate) struct Changes {
    moved: Vec<(RunRow, Effect)>,
    attempts: Vec<(i64, u32, (String, String))>,
    has_output: bool,
    deleted: Vec<i64>,
    /// The series in which a run has finished.
    series: Vec<i64>,
    news: News,
    written: Written,
}

/// What follows from the changes, once they are committed.
#[derive(Default)]
pub(crate) struct Written {
    pub(crate) finished: Vec<(i64, Outcome)>,
    /// The runs that nodes have, and are to stop.
    pub(crate) interrupted: Vec<i64>,
}

impl Changes {
    /// Adds an attempt to those of its run. `run` is as it was during the attempt.
    pub(crate) fn record(&mut self, row: &mut RunRow, run: &Run, ending: &Ending) {
        let (count, bytes) = &mut row.recorded;
        *count += 1;
        self.has_output |= !ending.output.is_empty();
        *bytes += ending.outcome.bytes() + ending.output.len();
        (self.attempts).push((row.id(), row.recorded.0, encode_attempt(run, ending)));
    }

    pub(crate) fn apply(&mut self, mut row: RunRow, effect: Effect, has_job: bool) {
        match &effect {
            Effect::Delete => return self.deleted.push(row.id()),
            Effect::Interrupt => self.written.interrupted.push(row.id()),
            Effect::End(outcome) => self.note_end(&row, outcome.clone(), has_job),
            Effect::Queue | Effect::Schedule(_) | Effect::Block => {}
        }
        row.claim = row.claim.filter(|_| row.run.state == RunState::Running);
        self.moved.push((row, effect));
    }

    /// For a finished run whose own row is written.
    pub(crate) fn note_end(&mut self, row: &RunRow, outcome: Outcome, has_job: bool) {
        if !finish::is_kept(&row.run, has_job) {
            self.deleted.push(row.id());
        }
        self.series.extend(row.run.series().map(|id| id as i64));
        self.news.count_unfinished(row.job, -1);
        self.written.finished.push((row.id(), outcome));
    }

    pub(crate) async fn write(mut self, tx: &mut Tx) -> Result<Written> {
        self.moved.sort_unstable_by_key(|(row, _)| row.id());
        for moved in self.moved.chunks(UPDATE_BATCH) {
            write_rows(tx, moved).await?;
        }
        let attempts = insert("hostling_attempt", &self.attempts)
            .column("run_id", |(run, ..)| *run)
            .column("slot", |(_, number, _)| number % ATTEMPTS_KEPT as u32)
            .column("number", |(_, number, _)| *number)
            .column("record", |(.., attempt)| attempt.0.as_str())
            .column("output", |(.., attempt)| attempt.1.as_str())
            .ending(
                "ON CONFLICT (run_id, slot) DO UPDATE SET
                    number = excluded.number, record = excluded.record, output = excluded.output",
            );
        if !self.attempts.is_empty() {
            let attempts = tx.dialect().spell(attempts);
            tx.queue(attempts.private(self.has_output)).await?;
        }
        if !self.deleted.is_empty() {
            let ids = std::mem::take(&mut self.deleted);
            outcome::delete(tx, outcome::deletion("id IN $1").list(ids)).await?;
        }
        for (row, effect) in &self.moved {
            run::announce(&mut tx.news, row.job, &row.run, effect, tx.now);
        }
        tx.news.merge(std::mem::take(&mut self.news));
        self.follow_up(tx).await.map(|()| self.written)
    }

    async fn follow_up(&mut self, tx: &mut Tx) -> Result {
        if self.series.is_empty() {
            return Ok(());
        }
        let oldest = "FROM hostling_run WHERE series = wanted.value ORDER BY series, id LIMIT 1";
        let oldest = sql(format!(
            "SELECT wanted.value, (SELECT id {oldest}), (SELECT state {oldest})
            FROM EACH $1 AS wanted"
        ));
        let oldest = tx.all(oldest.list(self.series.drain(..))).await?;
        let (mut unblocked, mut idle) = (Vec::new(), Vec::new());
        for (series, run, status) in oldest as Vec<(i64, Option<i64>, Option<Status>)> {
            match finish::follow_up(status.map(Status::state)) {
                FollowUp::Unblock => unblocked.extend(run),
                FollowUp::Rearm => idle.push(series),
                FollowUp::Nothing => {}
            }
        }
        run::make_ready(tx, unblocked, Status::Blocked).await?;
        rearm(tx, idle).await
    }
}

async fn write_rows(tx: &mut Tx, moved: &[(RunRow, Effect)]) -> Result {
    let now = tx.now;
    let unless_zero = |count: usize| Some(count).filter(|&count| count > 0);
    let outcome = |effect: &Effect| match effect {
        Effect::End(outcome) => encode_outcome(outcome),
        _ => None,
    };
    let series = |run: &Run| Some(run.series().filter(|_| !run.state.is_finished())? as i64);
    let expiry = |run: &Run| {
        let expires = run.state == RunState::Failed && run.tick.as_ref()?.recurs;
        expires.then(|| later(now, FAILED_TICK_LIFETIME))
    };
    let rows = update("hostling_run", moved, |(row, _)| row.id())
        .column("state", |(row, _)| row.status() as i64)
        .column("rank", |(row, _)| rank_code(Rank::of(&row.run)))
        .column("scheduled_at", |(row, _)| row.run.scheduled_at)
        .column("attempt", |(row, _)| row.run.attempt)
        .column("crashes", |(row, _)| unless_zero(row.run.crashes as usize))
        .column("cancellation", |(row, _)| {
            row.run.cancellation.map(cancellation_code)
        })
        .column("series", |(row, _)| series(&row.run))
        .column("due_at", |(_, effect)| run::due_at(effect, now))
        .column("node_id", |(row, _)| row.node())
        .column("started_at", |(row, _)| row.claim.map(|claim| claim.since))
        .column("ended_at", |(row, _)| {
            row.run.state.is_finished().then_some(now)
        })
        .column("expires_at", |(row, _)| expiry(&row.run))
        .column("recorded", |(row, _)| unless_zero(row.recorded.0 as usize))
        .column("recorded_size", |(row, _)| unless_zero(row.recorded.1))
        .column("outcome", |(_, effect)| outcome(effect));
    tx.queue_batch(rows.plain()).await.map(drop)
}

/// Gives those of the triggers that wait for their runs their next ticks.
async fn rearm(tx: &mut Tx, triggers: Vec<i64>) -> Result {
    if triggers.is_empty() {
        return Ok(());
    }
    // The sum keeps the planner from reading every waiting trigger by the index on `next_at`.
    let waiting = trigger::select("id IN $1 AND next_at + 0 IS NULL").list(triggers);
    let mut rows: Vec<TriggerRow> = tx.all(waiting).await?;
    let mut timings = Timings::default();
    for row in &mut rows {
        // One that cannot be read here is made due, which leaves it to a node that can.
        let timing = timings.read(row);
        row.next = timing.map_or(Some(tx.now), |timing| timing.tick_after_run(tx.now));
    }
    if let Some(first) = rows.iter().filter_map(|row| row.next).min() {
        tx.news.due(first);
    }
    trigger::save_or_end(&mut **tx, &mut rows).await
}
