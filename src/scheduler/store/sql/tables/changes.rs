//! Writing the effects of rules. Every change of state of a stored run goes through here, so no run can
//! leave its trigger, its partition or its dependents blocked.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use super::codec::encode_outcome;
use super::finished::{self, EndedRun};
use super::history::encode_attempt;
use super::job::Jobs;
use super::outcome::{self, Gone};
use super::run::{self, RunRow, Status, cancellation_code, rank_code};
use super::span::Span;
use super::trigger::{self, Timings};
use super::turn::{self, TurnRow};
use super::turn_changes::TurnChanges;
use super::{dependency, queue, value};
use crate::clock::wall::later;
use crate::scheduler::model::{
    ATTEMPTS_KEPT, Cancellation, Effect, Ending, JobSettings, Outcome, Result, Run, RunState,
    ValueKey,
};
use crate::scheduler::rules::command;
use crate::scheduler::rules::fetch::Rank;
use crate::scheduler::rules::finish::{self, FollowUp};
use crate::scheduler::rules::partition::PartitionPolicy;
use crate::scheduler::store::db::answer::Answer;
use crate::scheduler::store::db::change_log::{Count, LogEntries};
use crate::scheduler::store::db::pool::Tx;
use crate::scheduler::store::db::statement::{insert, rows, sql, update};

/// A broken job on a short interval would otherwise fill the disk with failed runs.
const FAILED_TICK_LIFETIME: Duration = Duration::from_hours(30 * 24);
const UPDATE_BATCH: usize = 500;

/// What one transaction does to runs of the jobs that it has locked.
#[derive(Default)]
pub(crate) struct Changes {
    moved: Vec<(RunRow, Effect)>,
    /// The runs to delete from `hostling_run`, each with whether it is copied to
    /// `hostling_finished`.
    leaving: Vec<(EndedRun, bool)>,
    discarded: Vec<i64>,
    attempts: Vec<(i64, u32, (String, String))>,
    has_output: bool,
    /// The series in which a run has finished.
    series: Vec<i64>,
    turns: TurnChanges,
    /// The runs whose dependents are to be judged again.
    depended_on: Vec<i64>,
    log: LogEntries,
    written: WrittenChanges,
}

/// What the caller must act on once the changes are committed.
#[derive(Default)]
pub(crate) struct WrittenChanges {
    pub(crate) finished: Vec<(i64, Outcome)>,
    /// The claimed runs that their nodes must interrupt.
    pub(crate) interrupted: Vec<i64>,
    marked: Option<Answer>,
}

impl WrittenChanges {
    /// If any dependencies were marked to be judged, records that in `log`.
    pub(crate) fn announce_dependents(&mut self, log: &mut LogEntries) -> Result {
        (self.marked.take()).map_or(Ok(()), |marked| dependency::announce(log, marked))
    }
}

impl Changes {
    /// Reserves capacity for `runs` finished runs.
    pub(crate) fn expecting(runs: usize) -> Self {
        Self {
            leaving: Vec::with_capacity(runs),
            ..Self::default()
        }
    }

    /// Records an ended attempt and applies its effect. `before` is the run as it was during the attempt.
    pub(crate) fn apply_ending(
        &mut self,
        mut row: RunRow,
        before: &Run,
        ending: &Ending,
        effect: Effect,
        now: Timestamp,
    ) {
        (ending.partition_hold()).inspect(|&wait| self.turns.hold(&row, wait, now));
        // Most attempts succeed with no output, and need no row in `hostling_attempt`.
        let is_plain = ending.outcome.is_success() && ending.output.is_empty();
        if !is_plain {
            let (count, bytes) = &mut row.recorded;
            *count += 1;
            self.has_output |= !ending.output.is_empty();
            *bytes += ending.outcome.bytes() + ending.output.len();
            (self.attempts).push((row.id(), row.recorded.0, encode_attempt(before, ending)));
        }
        if let Some(leaving) = self.add_effect(row, effect, true) {
            leaving.last_attempt = is_plain.then_some((ending.started_at, ending.duration));
            leaving.result.clone_from(&ending.result);
        }
    }

    pub(crate) fn apply(&mut self, row: RunRow, effect: Effect, has_job: bool) {
        self.add_effect(row, effect, has_job);
    }

    /// Call for a run that was claimed but never began, before applying its effect.
    pub(crate) fn note_not_begun(&mut self, row: &RunRow, job: &JobSettings, now: Timestamp) {
        self.turns.give_back(row, PartitionPolicy::of(job), now);
    }

    pub(crate) fn cancel(&mut self, rows: Vec<RunRow>, by: Cancellation, jobs: &Jobs) {
        for mut row in rows {
            if let Some(effect) = command::cancel(&mut row.run, by) {
                let has_job = jobs.contains_key(&row.job);
                self.apply(row, effect, has_job);
            }
        }
    }

    /// Call when a failed run is retried, and so counts as unfinished again.
    pub(crate) fn note_retry(&mut self, row: &RunRow) {
        self.log.count(Count::Unfinished, row.job, 1);
        self.depended_on.push(row.id());
    }

    fn add_effect(
        &mut self,
        mut row: RunRow,
        effect: Effect,
        has_job: bool,
    ) -> Option<&mut EndedRun> {
        self.turns.note(&row, &effect);
        match &effect {
            Effect::Delete => {
                self.discarded.push(row.id());
                return None;
            }
            Effect::Interrupt => self.written.interrupted.push(row.id()),
            Effect::End(outcome) => {
                self.series.extend(row.run.series().map(|id| id as i64));
                self.log.count(Count::Unfinished, row.job, -1);
                self.written.finished.push((row.id(), outcome.clone()));
                self.depended_on.push(row.id());
                let is_kept = finish::is_kept(&row.run, has_job);
                if !is_kept || row.run.state != RunState::Failed {
                    let leaving = EndedRun {
                        row,
                        outcome: outcome.clone(),
                        last_attempt: None,
                        result: None,
                    };
                    self.leaving.push((leaving, is_kept));
                    return self.leaving.last_mut().map(|(leaving, _)| leaving);
                }
            }
            Effect::Queue | Effect::Schedule(_) | Effect::Block => {}
        }
        row.claim = row.claim.filter(|_| row.run.state == RunState::Running);
        self.moved.push((row, effect));
        None
    }

    /// Fails the transaction if a run that leaves `hostling_run` is gone, or its claiming node has changed.
    pub(crate) async fn write(mut self, tx: &mut Tx) -> Result<WrittenChanges> {
        // This waits for an answer, so it goes first: the rest can then share a later round trip.
        std::mem::take(&mut self.turns).write(tx).await?;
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
        // Sort references, since the runs themselves are too large to move cheaply.
        let mut leaving = Vec::from_iter(self.leaving.iter().map(|(run, is_kept)| (run, *is_kept)));
        leaving.sort_by_key(|(it, _)| it.row.id());
        move_out(tx, &leaving).await?;
        if !self.discarded.is_empty() {
            let ids = std::mem::take(&mut self.discarded);
            outcome::delete(tx, outcome::deletion("id IN $1").list(ids)).await?;
        }
        self.depended_on.sort_unstable();
        let depended_on = Span::all_of(self.depended_on.drain(..));
        self.written.marked = Some(dependency::mark(tx, &depended_on).await?);

        for (row, effect) in &self.moved {
            queue::announce(&mut tx.log, (row.job, &row.run, effect), false, tx.now);
        }
        tx.log.merge(std::mem::take(&mut self.log));
        self.follow_up(tx).await.map(|()| self.written)
    }

    async fn follow_up(&mut self, tx: &mut Tx) -> Result {
        if self.series.is_empty() {
            return Ok(());
        }
        let series = trigger::series_of_wanted();
        let oldest = format!("FROM hostling_run WHERE {series} ORDER BY series, id LIMIT 1");
        let oldest = sql(format!(
            "SELECT wanted.value, (SELECT id {oldest}), (SELECT state {oldest})
            FROM EACH $1 AS wanted"
        ));
        let series = BTreeSet::from_iter(self.series.drain(..));
        let oldest = tx.all(oldest.list(series)).await?;
        let (mut unblocked, mut idle) = (Vec::new(), Vec::new());
        for (series, run, status) in oldest as Vec<(i64, Option<i64>, Option<Status>)> {
            match finish::follow_up(status.map(Status::state)) {
                FollowUp::Unblock => unblocked.extend(run),
                FollowUp::Rearm => idle.push(series),
                FollowUp::Nothing => {}
            }
        }
        make_ready(tx, unblocked, Status::Blocked).await?;
        rearm(tx, idle).await
    }
}

/// Makes the runs ready that are in state `from` and not due later, and adds them to the change log.
pub(crate) async fn make_ready(tx: &mut Tx, ids: Vec<i64>, from: Status) -> Result {
    if ids.is_empty() {
        return Ok(());
    }
    // Each `+ 0` keeps the planner off that column's index, so it looks the runs up by id.
    let ready = sql(format!(
        "UPDATE hostling_run SET due_at = NULL,
            state = CASE WHEN partition_key IS NULL THEN {} ELSE {} END
        WHERE id IN $1 AND state + 0 = $2 AND coalesce(due_at + 0, $3) <= $3 RETURNING {}",
        Status::Ready as i64,
        Status::InPartition as i64,
        RunRow::COLUMNS,
    ));
    let (ready, mut turns) = (ready.list(ids).bind(from as i64).bind(tx.now), Vec::new());
    for RunRow { run, job, .. } in tx.all(ready).await? {
        queue::announce(&mut tx.log, (job, &run, &Effect::Queue), false, tx.now);
        turns.extend(TurnRow::of(job, &run, tx.now));
    }
    turn::add(&mut **tx, turns).await
}

/// Takes the runs, which are in order of their ids, out of `hostling_run`.
async fn move_out(tx: &mut Tx, leaving: &[(&EndedRun, bool)]) -> Result {
    let those = |kept| leaving.iter().filter(move |it| it.1 == kept).map(|it| it.0);
    let results =
        those(true).filter_map(|it| Some((it.row.id(), &ValueKey::Result, it.result.as_deref()?)));
    value::put(&mut **tx, &Vec::from_iter(results)).await?;
    finished::add(tx, &Vec::from_iter(those(true))).await?;

    let all = Vec::from_iter(leaving.iter().map(|(it, _)| &it.row));
    let spans = Vec::from_iter(all.chunk_by(|a, b| a.id() + 1 == b.id() && a.node() == b.node()));
    let still_there = format!(
        "{} AND coalesce(node_id, 0) = wanted.node",
        Span::covers("id")
    );
    let still_there = (tx.dialect()).rows_for_each("{rows}", ("hostling_run", "id"), &still_there);
    let delete = sql(format!(
        "DELETE FROM hostling_run WHERE {still_there} RETURNING id"
    ));
    let spans = rows(&spans)
        .column("low", |runs| runs[0].id())
        .column("high", |runs| runs[runs.len() - 1].id())
        .column("node", |runs| runs[0].node().unwrap_or(0));
    tx.queue_batch(spans.within(delete.expecting(all.len())))
        .await?;

    let following = all.iter().filter(|row| row.follows).map(|row| row.id());
    dependency::release(&mut **tx, following.collect()).await?;
    let gone = those(false).map(|it| Gone {
        span: Span {
            first: it.row.id(),
            last: it.row.id(),
        },
        outcome: encode_outcome(&it.outcome),
        is_tick: it.outcome.is_success() && it.row.run.tick.is_some(),
    });
    outcome::remember(tx, gone.collect()).await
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
        .column("begun", |(row, _)| row.run.has_begun.then_some(true))
        .column("outcome", |(_, effect)| outcome(effect));
    tx.queue_batch(rows.also("done = NULL, total = NULL,", sql("")))
        .await
        .map(drop)
}

/// Sets the next tick of each of the triggers that was waiting for its run to finish.
async fn rearm(tx: &mut Tx, triggers: Vec<i64>) -> Result {
    if triggers.is_empty() {
        return Ok(());
    }
    let mut rows = trigger::load(&mut **tx, triggers).await?;
    rows.retain(|row| row.next.is_none());
    let mut timings = Timings::default();
    for row in &mut rows {
        // If this node cannot read the timing, make the trigger due now, for a node that can.
        let timing = timings.read(row);
        row.next = timing.map_or(Some(tx.now), |timing| timing.tick_after_run(tx.now));
    }
    if let Some(first) = rows.iter().filter_map(|row| row.next).min() {
        tx.log.due(first);
    }
    trigger::save_or_end(&mut **tx, &mut rows).await
}
