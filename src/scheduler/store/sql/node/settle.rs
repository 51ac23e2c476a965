//! Writing down what became of claimed runs.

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

/// Each with its job, and its run as it was during it.
type EndedAttempts<'a> = Vec<(i64, &'a Run, &'a Ending)>;

/// What is left to do once the endings are committed.
#[derive(Default)]
pub(super) struct Settled {
    pub(super) written: WrittenChanges,
    /// The lost runs that are not to be repeated, with their jobs.
    pub(super) given_up: Vec<(i64, Run, Ending)>,
}

/// Settles the runs, whose jobs `locks` has locked. One that another node has taken over is left
/// alone: what this node has to say of it no longer counts.
///
/// Successes need nothing read, unless the node `is_unsure` that it still has them.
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
                let mut row = known.clone();
                let effect = finish::finish(&mut row.run, None, result, || now);
                changes.apply_ending(row, &known.run, ending, effect, now);
                attempts.push((known.job, &known.run, ending));
            }
            _ => others.push(ended),
        }
    }
    if !others.is_empty() {
        // They may have been cancelled or taken over.
        let current = run::select("id IN $1").list(others.iter().map(|it| it.row.id()));
        let current: Vec<RunRow> = tx.all(current).await?;
        let mut current = HashMap::from_iter(current.into_iter().map(|row| (row.id(), row)));
        let jobs = locks.rows()?;
        let settings = HashMap::from_iter(jobs.values().map(|job| (job.id, settings_of(job))));
        for ended in others {
            // A node that has joined again may both find a run lost and see it end. The first counts.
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

/// Whether the run is still its node's, or has been found lost and no other node has it. If it was
/// failed for that, only a success changes anything.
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

/// The executor has told of every other ending.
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

/// A run of a job that this node cannot read might be one that must not be repeated.
fn settings_of(job: &JobRow) -> JobSettings {
    job.settings().unwrap_or_else(|_| JobSettings {
        at_most_once: true,
        ..JobSettings::default()
    })
}

/// Keeps what the attempts saved, in the database and in `jobs`.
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
