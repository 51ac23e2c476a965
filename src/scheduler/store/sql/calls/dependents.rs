//! Judging the dependencies that are marked, and unblocking or cancelling their later runs.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashSet;

use crate::scheduler::model::{Cancellation, Due, Need, Result, RunState};
use crate::scheduler::rules::after::{self, Dependency, Earlier};
use crate::scheduler::store::db::pool::{Pool, Tx};
use crate::scheduler::store::db::statement::{Statement, sql};
use crate::scheduler::store::sql::local::shared::Shared;
use crate::scheduler::store::sql::tables::changes::Changes;
use crate::scheduler::store::sql::tables::dependency::{self, DependencyRow, Judgement, UNMET};
use crate::scheduler::store::sql::tables::job::{self, Jobs};
use crate::scheduler::store::sql::tables::outcome;
use crate::scheduler::store::sql::tables::run::{self, RunRow};

const BATCH: usize = 10_000;

/// The earlier run, the later one and its need, and the job of each that is still in `hostling_run`.
type Marked = (i64, i64, Need, Option<i64>, Option<i64>);

fn marked() -> Statement {
    let job_of = |run| format!("(SELECT job_id FROM hostling_run WHERE id = {run})");
    let select = format!(
        "SELECT earlier, later, need, {}, {} FROM hostling_dependency WHERE state = {}
        ORDER BY later, earlier LIMIT $1",
        job_of("earlier"),
        job_of("later"),
        Judgement::Due
    );
    sql(select).bind(BATCH)
}

/// Whether there are dependencies to judge, and requests to apply.
pub(crate) async fn find_follow_ups(pool: &Arc<Pool>) -> Result<(bool, bool)> {
    let mut tx = pool.quick().await?;
    let find = sql(format!(
        "SELECT coalesce((SELECT later FROM hostling_dependency WHERE state = {} LIMIT 1), 0),
            coalesce((SELECT job_id FROM hostling_unique WHERE expires_at IS NULL LIMIT 1), 0)",
        Judgement::Due
    ));
    let found = tx.queue(find).await?;
    tx.commit().await?;
    found.row()
}

/// Judges a batch, and says whether there was one.
pub(crate) async fn judge(shared: &Shared, pool: &Arc<Pool>) -> Result<bool> {
    let mut tx = pool.quick().await?;
    let first_look: Vec<Marked> = tx.all(marked()).await?;
    if first_look.is_empty() {
        return tx.commit().await.map(|()| false);
    }
    let wanted = HashSet::from_iter(first_look.iter().flat_map(|it| [it.3, it.4]).flatten());
    let locks = job::queue_lock(&mut tx, wanted.iter().copied().collect()).await?;
    tx.write().await?;
    let mut rows: Vec<Marked> = tx.all(marked()).await?;
    rows.retain(|it| {
        [it.3, it.4]
            .iter()
            .flatten()
            .all(|job| wanted.contains(job))
    });
    let changes = apply(&mut tx, rows, &job::of(locks)?).await?;
    shared.commit(tx, changes).await.map(|_| true)
}

/// For a call that has ended runs, so that what follows from it has mostly happened when it returns.
/// The nodes see to the rest, and to all of it if this fails.
pub(super) async fn judge_for_a_while(shared: &Shared) {
    for _ in 0..50 {
        if !matches!(judge(shared, &shared.pool).await, Ok(true)) {
            return;
        }
    }
}

async fn apply(tx: &mut Tx, marked: Vec<Marked>, jobs: &Jobs) -> Result<Changes> {
    let (orphaned, marked): (Vec<Marked>, _) = marked.into_iter().partition(|it| it.4.is_none());
    let delete = format!(
        "DELETE FROM hostling_dependency WHERE state = {} AND later IN $1",
        Judgement::Due
    );
    tx.queue(sql(delete).list(BTreeSet::from_iter(orphaned.iter().map(|it| it.1))))
        .await?;
    let earlier = Vec::from_iter(BTreeSet::from_iter(marked.iter().map(|it| it.0)));
    let ended = tx.queue(outcome::find(&earlier)).await?;
    tx.flush().await?;
    let (ended, mut broken, mut met) = (outcome::of(ended)?, BTreeSet::new(), BTreeSet::new());
    let rows = Vec::from_iter(marked.into_iter().map(|(earlier, later, need, job, _)| {
        let standing = match ended.get(&earlier) {
            Some(ended) => ended.as_ref().map_or(Earlier::Gone, |it| it.standing),
            None if job.is_some_and(|job| jobs.contains_key(&job)) => Earlier::Unfinished,
            None => Earlier::Gone,
        };
        let dependency = after::judge(need, standing);
        broken.extend((dependency == Dependency::Broken).then_some(later));
        met.extend((dependency == Dependency::Met).then_some(later));
        DependencyRow {
            earlier,
            later,
            need,
            judgement: dependency.into(),
        }
    }));
    dependency::put(&mut **tx, &rows).await?;

    let mut changes = Changes::default();
    if !broken.is_empty() {
        let runs = tx
            .all(run::select("id IN $1").list(broken.iter().copied()))
            .await?;
        changes.cancel(runs, Cancellation::Caller, jobs);
    }
    let unmet =
        format!("SELECT later FROM hostling_dependency WHERE {UNMET} AND later = id LIMIT 1");
    let free = run::select(&format!("id IN $1 AND ({unmet}) IS NULL"));
    for mut row in tx
        .all::<RunRow>(free.list(met.difference(&broken).copied()))
        .await?
    {
        if row.run.state == RunState::Blocked {
            let effect = row.run.wait(Due::At(row.run.scheduled_at), tx.now);
            changes.apply(row, effect, true);
        }
    }
    Ok(changes)
}
