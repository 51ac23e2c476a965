//! Judging (re-evaluating) marked dependencies, and unblocking or cancelling the runs that wait on them.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashSet;
use jiff::Timestamp;

use crate::scheduler::model::{Cancellation, Due, Result, RunState};
use crate::scheduler::rules::after::{self, Dependency, Predecessor, PredecessorState};
use crate::scheduler::store::db::pool::{Pool, Tx};
use crate::scheduler::store::db::row::{FromRow, Row};
use crate::scheduler::store::db::statement::{Statement, sql};
use crate::scheduler::store::sql::local::shared::SharedStore;
use crate::scheduler::store::sql::tables::changes::Changes;
use crate::scheduler::store::sql::tables::dependency::{self, DependencyRow, Judgement, UNMET};
use crate::scheduler::store::sql::tables::job::{self, Jobs};
use crate::scheduler::store::sql::tables::outcome;
use crate::scheduler::store::sql::tables::run::{self, RunRow};

const BATCH: usize = 10_000;

/// A dependency that is to be judged.
struct Marked {
    earlier: Predecessor,
    has_ended: bool,
    later: i64,
    /// Each is `None` if its run has left `hostling_run`.
    earlier_job: Option<i64>,
    later_job: Option<i64>,
}

impl Marked {
    fn jobs(&self) -> impl Iterator<Item = i64> {
        self.earlier_job.into_iter().chain(self.later_job)
    }

    fn earlier_id(&self) -> i64 {
        self.earlier.id.number() as i64
    }
}

impl FromRow for Marked {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self {
            earlier: row.get()?,
            has_ended: row.get::<Option<bool>>()?.is_some(),
            later: row.get()?,
            earlier_job: row.get()?,
            later_job: row.get()?,
        })
    }
}

fn marked(since: Timestamp) -> Statement {
    let job_of = |run| format!("(SELECT job_id FROM hostling_run WHERE id = {run})");
    let select = format!(
        "SELECT earlier, need, gives_result, has_ended, later, {}, {}
        FROM hostling_dependency WHERE marked_at >= $1 ORDER BY marked_at, later LIMIT $2",
        job_of("earlier"),
        job_of("later"),
    );
    sql(select).bind(since).bind(BATCH)
}

/// The earliest `marked_at` from `since` on, of a dependency to judge and of a deferred request.
pub(crate) async fn find_follow_ups(
    pool: &Arc<Pool>,
    since: Timestamp,
) -> Result<(Option<Timestamp>, Option<Timestamp>)> {
    let mut tx = pool.quick().await?;
    let first = |table| {
        format!("(SELECT marked_at FROM {table} WHERE marked_at >= $1 ORDER BY marked_at LIMIT 1)")
    };
    let (dependency, request) = (first("hostling_dependency"), first("hostling_unique"));
    let find = sql(format!("SELECT {dependency}, {request}"));
    let found = tx.queue(find.bind(since)).await?;
    tx.commit().await?;
    found.row()
}

/// Judges a batch of the dependencies marked from `since` on. If it found any, returns the time from
/// which there may be more.
pub(crate) async fn judge(
    shared: &SharedStore,
    pool: &Arc<Pool>,
    since: Timestamp,
) -> Result<Option<Timestamp>> {
    let mut tx = pool.quick().await?;
    let before_locks: Vec<Marked> = tx.all(marked(since)).await?;
    if before_locks.is_empty() {
        return tx.commit().await.map(|()| None);
    }
    let wanted = HashSet::from_iter(before_locks.iter().flat_map(Marked::jobs));
    let mut locks = job::queue_lock(&mut tx, wanted.iter().copied().collect()).await?;
    tx.write().await?;
    let mut rows: Vec<Marked> = tx.all(marked(since)).await?;
    rows.retain(|it| it.jobs().all(|job| wanted.contains(&job)));
    let changes = apply(&mut tx, rows, locks.rows()?).await?;
    let marked_at = shared.commit(tx, changes).await?;
    Ok(Some(marked_at.map_or(since, |time| time.min(since))))
}

/// Judges dependencies for a call that has ended runs, so that most consequences are visible when the
/// call returns. The nodes judge the rest, or all of them if this fails.
pub(super) async fn judge_for_a_while(shared: &SharedStore, mut since: Timestamp) {
    for _ in 0..50 {
        match judge(shared, &shared.pool, since).await {
            Ok(Some(next)) => since = next,
            _ => return,
        }
    }
}

async fn apply(tx: &mut Tx, marked: Vec<Marked>, jobs: &Jobs) -> Result<Changes> {
    let (orphaned, marked): (Vec<Marked>, _) =
        marked.into_iter().partition(|it| it.later_job.is_none());
    let delete = format!(
        "DELETE FROM hostling_dependency WHERE state = {} AND later IN $1",
        Judgement::Due
    );
    tx.queue(sql(delete).list(BTreeSet::from_iter(orphaned.iter().map(|it| it.later))))
        .await?;
    let earlier = Vec::from_iter(BTreeSet::from_iter(marked.iter().map(Marked::earlier_id)));
    let ended = tx.queue(outcome::find(&earlier)).await?;
    tx.flush().await?;
    let (ended, mut broken, mut met) = (outcome::of(ended)?, BTreeSet::new(), BTreeSet::new());
    let rows = Vec::from_iter(marked.into_iter().map(|it| {
        let earlier_state = match ended.get(&it.earlier_id()) {
            Some(ended) => ended
                .as_ref()
                .map_or(PredecessorState::Gone, |it| it.earlier_state),
            None if it.earlier_job.is_none_or(|job| !jobs.contains_key(&job)) => {
                PredecessorState::Gone
            }
            None if it.has_ended => PredecessorState::Retried,
            None => PredecessorState::Unfinished,
        };
        let dependency = after::judge(it.earlier.need, earlier_state);
        broken.extend((dependency == Dependency::Broken).then_some(it.later));
        met.extend((dependency == Dependency::Met).then_some(it.later));
        DependencyRow {
            earlier: it.earlier,
            later: it.later,
            judgement: dependency.into(),
        }
    }));
    let now = tx.now;
    dependency::put(&mut **tx, &rows, now).await?;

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
