//! Settling claimed runs: recording in the database how each one ended.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;

use crate::scheduler::model::{
    AttemptResult, Effect, Ending, JobData, JobSettings, Result, Run, RunState,
};
use crate::scheduler::rules::fetch::Rank;
use crate::scheduler::rules::finish;
use crate::scheduler::store::db::pool::{Pool, Tx};
use crate::scheduler::store::sql::local::claimed::EndedClaim;
use crate::scheduler::store::sql::local::shared::SharedStore;
use crate::scheduler::store::sql::tables::changes::{Changes, WrittenChanges};
use crate::scheduler::store::sql::tables::codec::{decode, encode};
use crate::scheduler::store::sql::tables::epoch;
use crate::scheduler::store::sql::tables::history::Additions;
use crate::scheduler::store::sql::tables::job::{self, JobRow, Jobs, LockedJobs};
use crate::scheduler::store::sql::tables::job_state::Field;
use crate::scheduler::store::sql::tables::run::{self, RunRow, rank_code};

/// For each attempt: its job's id, the run as it was during the attempt, and the ending.
type EndedAttempts<'a> = Vec<(i64, &'a Run, &'a Ending)>;

/// What is left to do once the endings are committed.
#[derive(Default)]
pub(super) struct Settled {
    pub(super) written: WrittenChanges,
    /// The lost runs that are not to be repeated, with their jobs.
    pub(super) given_up: Vec<(i64, Run, Ending)>,
}

/// Settles the runs, whose jobs `locks` has locked. A run that another node has taken over is left
/// alone, and this node's result for it is discarded.
///
/// A success is written without reading the run, unless the node `is_unsure` that its claims still hold.
pub(super) async fn settle(
    tx: &mut Tx,
    locks: &mut LockedJobs,
    ended: &[EndedClaim],
    is_unsure: bool,
    max_history: usize,
) -> Result<Settled> {
    let (mut changes, mut attempts, mut others) =
        (Changes::expecting(ended.len()), Vec::new(), Vec::new());
    let (mut settled, now) = (Settled::default(), tx.now);
    for ended @ EndedClaim { row: known, result } in ended {
        match result.ending() {
            Some(ending)
                if ending.outcome.is_success() && ending.saved.is_empty() && !is_unsure =>
            {
                let mut row = RunRow::clone(known);
                let effect = finish::finish(&mut row.run, None, result, || now);
                changes.apply_ending(row, &known.run, ending, effect, now);
                attempts.push((known.job, &known.run, ending));
            }
            _ => others.push(ended),
        }
    }
    if !others.is_empty() {
        // These runs may have been cancelled or taken over, so read them again.
        let current = run::select("id IN $1").list(others.iter().map(|it| it.row.id()));
        let current: Vec<RunRow> = tx.all(current).await?;
        let mut current = HashMap::from_iter(current.into_iter().map(|row| (row.id(), row)));
        let jobs = locks.rows()?;
        let settings = HashMap::from_iter(jobs.values().map(|job| (job.id, settings_of(job))));
        for ended in others {
            // A node that has rejoined may list a run twice, as lost and as ended. The first entry counts.
            let mut row = match current.entry(ended.row.id()) {
                Entry::Occupied(it) if still_counts(ended, it.get()) => it.remove(),
                _ => continue,
            };
            if row.run.state == RunState::Failed {
                changes.note_retry(&row);
            }
            let (before, job) = (row.run.clone(), settings.get(&row.job));
            let effect = finish::finish(&mut row.run, job, &ended.result, || now);
            match (&ended.result, &effect) {
                (AttemptResult::Ended(ending), _) if job.is_some() => {
                    attempts.push((row.job, &ended.row.run, ending));
                    changes.apply_ending(row, &before, ending, effect, now);
                }
                (AttemptResult::Lost, Effect::End(outcome))
                    if row.run.state == RunState::Failed =>
                {
                    let ending =
                        Ending::bare(outcome.clone(), row.claim.map_or(now, |claim| claim.since));
                    settled
                        .given_up
                        .push((row.job, row.run.clone(), ending.clone()));
                    changes.apply_ending(row, &before, &ending, effect, now);
                }
                (result, _) => {
                    if let (AttemptResult::NotBegun, Some(job)) = (result, job) {
                        changes.note_not_begun(&row, job, now);
                    }
                    changes.apply(row, effect, job.is_some());
                }
            }
        }
        let given_up = settled.given_up.iter();
        attempts.extend(given_up.map(|(job, run, it)| (*job, run, it)));
        save_data(tx, jobs, &attempts).await?;
    }
    let mut history = Additions::default();
    (attempts.into_iter()).for_each(|(job, run, ending)| history.attempt(job, run, ending));
    history.save(tx, max_history).await?;
    settled.written = changes.write(tx).await?;
    epoch::move_on(tx, ended.iter().map(|it| it.row.job)).await?;
    Ok(settled)
}

/// Whether this ending still applies: the run is still claimed by the same node, or was found lost and
/// has not been claimed again. If the loss failed the run, only a success applies.
fn still_counts(ended: &EndedClaim, current: &RunRow) -> bool {
    let known = &ended.row;
    let was_lost =
        current.run.attempt == known.run.attempt && current.run.crashes > known.run.crashes;
    match current.run.state {
        RunState::Ready => was_lost && !ended.goes_back(),
        RunState::Failed => {
            was_lost
                && ended
                    .result
                    .ending()
                    .is_some_and(|it| it.outcome.is_success())
        }
        _ => current.node() == known.node(),
    }
}

/// Reports the lost runs that were failed. The executor has already reported every other ending.
pub(super) async fn tell_of_given_up(
    shared: &SharedStore,
    pool: &Arc<Pool>,
    jobs: &Jobs,
    given_up: Vec<(i64, Run, Ending)>,
) -> Result {
    for (job, run, ending) in &given_up {
        shared
            .executor
            .reporter
            .ended(&jobs[job].key, run, ending, None);
    }
    if (given_up.iter()).any(|(_, run, _)| finish::clears_suspects(run)) {
        clear_suspects(shared, pool).await?;
    }
    Ok(())
}

/// A job with unreadable settings is treated as at-most-once, in case its runs must not be repeated.
fn settings_of(job: &JobRow) -> JobSettings {
    job.settings().unwrap_or_else(|_| JobSettings {
        at_most_once: true,
        ..JobSettings::default()
    })
}

/// Writes the job data that the attempts saved, to the database and to `jobs`.
async fn save_data(tx: &mut Tx, jobs: &mut Jobs, attempts: &EndedAttempts<'_>) -> Result {
    let mut saved = BTreeMap::<i64, JobData>::new();
    for (job, _, ending) in attempts.iter().filter(|it| !it.2.saved.is_empty()) {
        let stored = || decode(&jobs[job].saved).unwrap_or_default();
        (ending.saved).apply_to(saved.entry(*job).or_insert_with(stored));
    }
    for (id, data) in &saved {
        jobs.entry(*id).and_modify(|job| job.saved = encode(data));
    }
    let saved = Vec::from_iter(saved.keys().map(|id| (*id, jobs[id].saved.as_str())));
    Field::SavedData.change(tx, &saved).await
}

async fn clear_suspects(shared: &SharedStore, pool: &Arc<Pool>) -> Result {
    let mut tx = pool.work().await?;
    let suspects = || {
        let suspects = run::select(&format!("{} AND rank = $1", run::DUE));
        suspects.bind(rank_code(Rank::Suspect))
    };
    let found: Vec<RunRow> = tx.all(suspects()).await?;
    let jobs = job::lock(&mut tx, Vec::from_iter(found.iter().map(|row| row.job))).await?;
    let mut changes = Changes::default();
    for mut row in tx.all::<RunRow>(suspects()).await? {
        if jobs.contains_key(&row.job) {
            row.run.crashes = 0;
            changes.apply(row, Effect::Queue, true);
        }
    }
    shared.commit(tx, changes).await.map(drop)
}
