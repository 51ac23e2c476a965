//! Writing down what became of claimed runs.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::{HashMap, HashSet};

use crate::scheduler::model::{
    AttemptResult, Effect, Ending, JobData, JobSettings, Outcome, Result, Run, RunState,
};
use crate::scheduler::rules::fetch::Rank;
use crate::scheduler::rules::finish;
use crate::scheduler::store::sql::db::pool::{Pool, Tx};
use crate::scheduler::store::sql::db::statement::{sql, update};
use crate::scheduler::store::sql::local::claimed::Ended;
use crate::scheduler::store::sql::local::shared::Shared;
use crate::scheduler::store::sql::tables::changes::Changes;
use crate::scheduler::store::sql::tables::codec::{decode, encode};
use crate::scheduler::store::sql::tables::history::Additions;
use crate::scheduler::store::sql::tables::job::{self, JobRow, Jobs};
use crate::scheduler::store::sql::tables::run::{self, RunRow, Status, rank_code};

/// Settles the runs that their nodes still have, and commits. One that has been taken over is left
/// alone: what this node has to say of it no longer counts.
pub(super) async fn settle(shared: &Shared, pool: &Arc<Pool>, ended: &[Ended]) -> Result {
    let mut tx = pool.work().await?;
    let jobs = job::lock(&mut tx, Vec::from_iter(ended.iter().map(|it| it.row.job))).await?;
    let mut written = write_plain_successes(&mut tx, ended).await?;
    let mut current = reload_others(&mut tx, ended).await?;
    let settings = HashMap::from_iter(jobs.values().map(|job| (job.id, settings_of(job))));

    let (mut changes, mut attempts, mut given_up) = (Changes::default(), Vec::new(), Vec::new());
    for Ended { row, result } in ended {
        // A node that has joined again may both find a run lost and see it end. The first counts.
        let is_written = written.remove(&(row.id(), row.node()));
        let now_row = is_written.then(|| row.clone());
        let Some(mut row) = now_row.or_else(|| current.remove(&(row.id(), row.node()))) else {
            continue;
        };
        let (before, job) = (row.run.clone(), settings.get(&row.job));
        let effect = finish::finish(&mut row.run, job, result, || tx.now);
        match (result, &effect) {
            (AttemptResult::Ended(ending), _) if job.is_some() => {
                if !is_written {
                    changes.record(&mut row, &before, ending);
                }
                attempts.push((row.job, before, ending));
            }
            (AttemptResult::Lost, Effect::End(outcome)) if row.run.state == RunState::Failed => {
                let began = row.claim.map_or(tx.now, |claim| claim.since);
                let ending = Ending::bare(outcome.clone(), began);
                changes.record(&mut row, &before, &ending);
                given_up.push((row.job, row.run.clone(), ending));
            }
            _ => {}
        }
        match is_written {
            true => changes.note_end(&row, Outcome::Succeeded, &jobs),
            false => changes.apply(row, effect, &jobs),
        }
    }
    attempts.extend(
        given_up
            .iter()
            .map(|(job, run, it)| (*job, run.clone(), it)),
    );
    record(
        &mut tx,
        &jobs,
        attempts,
        shared.lease.node().unwrap_or_default(),
    )
    .await?;
    shared.commit(tx, changes).await?;

    // The executor has told of every other ending.
    for (job, run, ending) in &given_up {
        shared.executor.reporter.ended(&jobs[job].key, run, ending);
    }
    if given_up
        .iter()
        .any(|(_, run, _)| finish::clears_suspects(run))
    {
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

/// Gives those that were still their nodes'.
async fn write_plain_successes(
    tx: &mut Tx,
    ended: &[Ended],
) -> Result<HashSet<(i64, Option<i64>)>> {
    let successes = ended
        .iter()
        .filter_map(|it| Some((it.row.node(), it.row.id(), plain_success(it)?)));
    let mut successes = Vec::from_iter(successes);
    successes.sort_unstable_by_key(|&(node, id, _)| (node, id));
    let mut written = HashSet::default();
    for runs in successes.chunk_by(|a, b| a.0 == b.0) {
        let (node, still_ours) = (runs[0].0, sql("AND node_id = $3 RETURNING id"));
        let still_ours = still_ours
            .bind(Status::Succeeded as i64)
            .bind(tx.now)
            .bind(node);
        let rows = update("hostling_run", runs, |run| run.1)
            .column("started_at", |run| run.2.started_at)
            .column("took", |run| {
                i64::try_from(run.2.duration.as_nanos()).unwrap_or(i64::MAX)
            })
            .also(
                "state = $1, ended_at = $2, node_id = NULL, series = NULL,",
                still_ours,
            );
        let ids: Vec<i64> = tx.send_returning(rows).await?;
        written.extend(ids.into_iter().map(|id| (id, node)));
    }
    Ok(written)
}

/// Reads the other runs again, since they may have been cancelled.
async fn reload_others(
    tx: &mut Tx,
    ended: &[Ended],
) -> Result<HashMap<(i64, Option<i64>), RunRow>> {
    let others = ended.iter().filter(|it| plain_success(it).is_none());
    let ids = Vec::from_iter(others.map(|it| it.row.id()));
    if ids.is_empty() {
        return Ok(HashMap::default());
    }
    let rows: Vec<RunRow> = tx.all(run::select("id IN $1").list(ids)).await?;
    Ok(rows
        .into_iter()
        .map(|row| ((row.id(), row.node()), row))
        .collect())
}

/// Adds the attempts to their jobs' history, and keeps what they saved.
async fn record(tx: &mut Tx, jobs: &Jobs, attempts: Vec<(i64, Run, &Ending)>, node: i64) -> Result {
    let (mut history, mut saved) = (Additions::default(), BTreeMap::<i64, JobData>::new());
    for (job, run, ending) in attempts {
        if !ending.saved.is_empty() {
            let stored = || decode(&jobs[&job].saved).unwrap_or_default();
            saved
                .entry(job)
                .or_insert_with(stored)
                .overlay(&ending.saved);
        }
        history.attempt(job, run, ending);
    }
    for (job, data) in saved {
        let save = sql("UPDATE hostling_job SET saved = $2 WHERE id = $1");
        tx.run(save.bind(job).bind(encode(&data))).await?;
    }
    history.save(tx, node).await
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
            changes.apply(row, Effect::Queue, &jobs);
        }
    }
    shared.commit(tx, changes).await
}
