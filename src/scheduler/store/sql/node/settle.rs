//! Writing down what became of claimed runs.

use std::collections::BTreeMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use foldhash::HashMap;

use crate::scheduler::model::{
    AttemptResult, Effect, Ending, JobData, JobSettings, Outcome, Result, Run, RunState,
};
use crate::scheduler::rules::fetch::Rank;
use crate::scheduler::rules::finish;
use crate::scheduler::store::db::answer::Answer;
use crate::scheduler::store::db::pool::{Pool, Tx};
use crate::scheduler::store::db::statement::{sql, update};
use crate::scheduler::store::sql::local::claimed::Ended;
use crate::scheduler::store::sql::local::shared::Shared;
use crate::scheduler::store::sql::tables::changes::{Changes, Written};
use crate::scheduler::store::sql::tables::codec::{decode, encode};
use crate::scheduler::store::sql::tables::history::Additions;
use crate::scheduler::store::sql::tables::job::{self, JobRow, Jobs};
use crate::scheduler::store::sql::tables::run::{self, RunRow, Status, rank_code};

/// Each with its job, and its run as it was during it.
type Attempts<'a> = Vec<(i64, Run, &'a Ending)>;

/// What is left to do once the endings are committed.
#[derive(Default)]
pub(super) struct Settled {
    pub(super) written: Written,
    /// The locked jobs, if they had to be read.
    pub(super) jobs: Option<Jobs>,
    /// The lost runs that are not to be repeated, with their jobs.
    pub(super) given_up: Vec<(i64, Run, Ending)>,
}

/// Settles the runs, whose jobs `locks` has locked. One that another node has taken over is left
/// alone: what this node has to say of it no longer counts.
///
/// Plain successes need nothing read, unless the node `is_unsure` that it still has them.
pub(super) async fn settle(
    tx: &mut Tx,
    locks: &Answer,
    ended: &[Ended],
    node: i64,
    is_unsure: bool,
) -> Result<Settled> {
    let is_simple =
        |it: &&Ended| !is_unsure && plain_success(it).is_some_and(|it| it.saved.is_empty());
    let (simple, others): (Vec<_>, Vec<_>) = ended.iter().partition(is_simple);
    let (mut changes, mut attempts) = (Changes::default(), Vec::new());
    let mut settled = Settled::default();
    write_successes(tx, simple, &mut changes, &mut attempts).await?;
    if !others.is_empty() {
        // They may have been cancelled or taken over.
        let current = run::select("id IN $1").list(others.iter().map(|it| it.row.id()));
        let current: Vec<RunRow> = tx.all(current).await?;
        let mut current = HashMap::from_iter(current.into_iter().map(|row| (row.id(), row)));
        let jobs = settled.jobs.insert(job::of(locks.clone())?);
        let settings = HashMap::from_iter(jobs.values().map(|job| (job.id, settings_of(job))));
        for Ended { row: known, result } in others {
            // A node that has joined again may both find a run lost and see it end. The first counts.
            let mut row = match current.entry(known.id()) {
                Entry::Occupied(it) if still_counts(known, result, it.get()) => it.remove(),
                _ => continue,
            };
            let (before, job) = (row.run.clone(), settings.get(&row.job));
            let effect = finish::finish(&mut row.run, job, result, || tx.now);
            match (result, &effect) {
                (AttemptResult::Ended(ending), _) if job.is_some() => {
                    changes.record(&mut row, &before, ending);
                    attempts.push((row.job, before, ending));
                }
                (AttemptResult::Lost, Effect::End(outcome))
                    if row.run.state == RunState::Failed =>
                {
                    let began = row.claim.map_or(tx.now, |claim| claim.since);
                    let ending = Ending::bare(outcome.clone(), began);
                    changes.record(&mut row, &before, &ending);
                    settled.given_up.push((row.job, row.run.clone(), ending));
                }
                _ => {}
            }
            changes.apply(row, effect, job.is_some());
        }
        attempts.extend(
            settled
                .given_up
                .iter()
                .map(|(job, run, it)| (*job, run.clone(), it)),
        );
        save_data(tx, jobs, &attempts).await?;
    }
    let mut history = Additions::default();
    (attempts.into_iter()).for_each(|(job, run, ending)| history.attempt(job, run, ending));
    history.save(tx, node).await?;
    settled.written = changes.write(tx).await?;
    Ok(settled)
}

/// Whether the run is still its node's, or has been found lost and no other node has it.
fn still_counts(known: &RunRow, result: &AttemptResult, current: &RunRow) -> bool {
    let has_ended = matches!(result, AttemptResult::Ended(it) if it.outcome != Outcome::Cancelled);
    let waits_for_repeat = current.run.state == RunState::Ready
        && current.run.attempt == known.run.attempt
        && current.run.crashes > known.run.crashes;
    current.node() == known.node() || (has_ended && waits_for_repeat)
}

/// The executor has told of every other ending.
pub(super) async fn tell_of_given_up(
    shared: &Shared,
    pool: &Arc<Pool>,
    jobs: &Jobs,
    given_up: Vec<(i64, Run, Ending)>,
) -> Result {
    for (job, run, ending) in &given_up {
        shared.executor.reporter.ended(&jobs[job].key, run, ending);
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

/// The ending of a success with no output, which is all that most runs leave.
fn plain_success(ended: &Ended) -> Option<&Ending> {
    match &ended.result {
        AttemptResult::Ended(it) if it.outcome.is_success() && it.output.is_empty() => Some(it),
        _ => None,
    }
}

/// Fails the transaction unless they are all still their nodes'.
async fn write_successes<'a>(
    tx: &mut Tx,
    ended: Vec<&'a Ended>,
    changes: &mut Changes,
    attempts: &mut Attempts<'a>,
) -> Result {
    let mut successes = Vec::from_iter(
        ended
            .into_iter()
            .filter_map(|it| Some((it, plain_success(it)?))),
    );
    for &(Ended { row, result }, ending) in &successes {
        attempts.push((row.job, row.run.clone(), ending));
        let mut row = row.clone();
        finish::finish(&mut row.run, None, result, || tx.now);
        changes.note_end(&row, Outcome::Succeeded, true);
    }
    successes.sort_unstable_by_key(|(it, _)| (it.row.node(), it.row.id()));
    for runs in successes.chunk_by(|a, b| a.0.row.node() == b.0.row.node()) {
        let still_ours = sql("AND node_id = $3 RETURNING id").expecting(runs.len());
        let still_ours =
            (still_ours.bind(Status::Succeeded as i64).bind(tx.now)).bind(runs[0].0.row.node());
        let rows = update("hostling_run", runs, |(it, _)| it.row.id())
            .column("started_at", |(_, ending)| ending.started_at)
            .column("took", |(_, ending)| {
                i64::try_from(ending.duration.as_nanos()).unwrap_or(i64::MAX)
            })
            .also(
                "state = $1, ended_at = $2, node_id = NULL, series = NULL,",
                still_ours,
            );
        tx.queue_batch(rows).await?;
    }
    Ok(())
}

/// Keeps what the attempts saved, in the database and in `jobs`.
async fn save_data(tx: &mut Tx, jobs: &mut Jobs, attempts: &Attempts<'_>) -> Result {
    let mut saved = BTreeMap::<i64, JobData>::new();
    for (job, _, ending) in attempts.iter().filter(|it| !it.2.saved.is_empty()) {
        let stored = || decode(&jobs[job].saved).unwrap_or_default();
        saved
            .entry(*job)
            .or_insert_with(stored)
            .overlay(&ending.saved);
    }
    for (id, data) in saved {
        let data = encode(&data);
        let save = sql("UPDATE hostling_job SET saved = $2 WHERE id = $1");
        tx.run(save.bind(id).bind(data.as_str())).await?;
        jobs.entry(id).and_modify(|job| job.saved = data);
    }
    Ok(())
}

async fn clear_suspects(shared: &Shared, pool: &Arc<Pool>) -> Result {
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
    shared.commit(tx, changes).await
}
