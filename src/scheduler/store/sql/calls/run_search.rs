//! Finding the runs that a query asks for.

use super::job_listing::job_filter;
use super::run_ranges::IndexRanges;
use crate::scheduler::model::{FailureGroup, Query, Result, RunId, RunState, SIGNATURE_LENGTH};
use crate::scheduler::store::db::answer::Answer;
use crate::scheduler::store::db::dialect::SqlDialect;
use crate::scheduler::store::db::statement::{Statement, sql};
use crate::scheduler::store::sql::local::shared::SharedStore;
use crate::scheduler::store::sql::tables::codec::decode_outcome;
use crate::scheduler::store::sql::tables::finished;
use crate::scheduler::store::sql::tables::run::{CLAIMED, NOT_CLAIMED, RunRow, Status};

/// A lower bound on a page's ids. Finished runs alone would fill the page above it, so the scan need
/// not read the dead rows below it.
const WITHIN_A_PAGE: &str = "id > coalesce((SELECT last_id FROM hostling_finished
    WHERE last_id < $4 AND (SELECT id FROM hostling_job WHERE id = hostling_finished.job_id) IS NOT NULL
    ORDER BY last_id DESC LIMIT 1 OFFSET $5), 0)";

pub(crate) async fn find(
    shared: &SharedStore,
    query: &Query,
    before: Option<RunId>,
) -> Result<Vec<RunId>> {
    let most = query.max_items();
    let (unclaimed, mut ids) = search(shared, query, before, Ask::Ids(most)).await?;
    ids.extend(unclaimed);
    ids.sort_by(|a, b| b.cmp(a));
    ids.truncate(most);
    Ok(ids
        .into_iter()
        .map(|id| RunId::stored(id.unsigned_abs()))
        .collect())
}

pub(crate) async fn count(
    shared: &SharedStore,
    query: &Query,
    before: Option<RunId>,
) -> Result<u64> {
    let (counts, others) = search(shared, query, before, Ask::Count).await?;
    Ok(counts.iter().sum::<i64>().unsigned_abs() + others.len() as u64)
}

pub(crate) async fn failures(
    shared: &SharedStore,
    query: &Query,
    before: Option<RunId>,
) -> Result<Vec<FailureGroup>> {
    let (mut tx, failed) = (
        shared.pool.report().await?,
        Subset::Unclaimed(Status::Failed),
    );
    let select = select_runs(tx.dialect(), query, failed, bound(before), Ask::Groups);
    let groups: Vec<(u64, i64, _)> = tx.all(select).await?;
    let newest = sql("SELECT run.id, key, outcome FROM hostling_run AS run
        JOIN hostling_job AS job ON job.id = job_id WHERE run.id IN $1 AND outcome IS NOT NULL");
    let newest = newest.list(groups.iter().map(|group| group.1));
    let newest: Vec<(i64, _, Option<String>)> = tx.all(newest).await?;
    tx.commit().await?;
    let group = |(id, job, outcome): (i64, _, Option<String>)| {
        let &(runs, _, last_failed_at) = groups.iter().find(|group| group.1 == id)?;
        Some(FailureGroup {
            job,
            outcome: decode_outcome(outcome.as_deref()),
            runs,
            newest: RunId::stored(id.unsigned_abs()),
            last_failed_at,
        })
    };
    Ok(newest.into_iter().filter_map(group).collect())
}

/// The id to list below. Runs in memory are listed first, so a cursor among them excludes nothing here.
fn bound(before: Option<RunId>) -> i64 {
    let before = before.filter(|run| !run.is_in_memory());
    before.map_or(i64::MAX, |run| run.number() as i64)
}

#[derive(Clone, Copy)]
enum Ask {
    /// The highest ids, up to this many.
    Ids(usize),
    Count,
    Rows,
    /// For each job and error: the number of runs, the highest id, and the latest end time.
    Groups,
}

/// A subset of `hostling_run` that one statement can find through one index.
#[derive(Clone, Copy)]
enum Subset {
    All,
    /// The unclaimed runs of the query's partition.
    OfPartition,
    Unclaimed(Status),
    /// The claimed runs. Only the node that claimed a run knows for sure whether it has begun.
    Claimed,
}

/// The subsets that may contain runs that match the query.
fn parts(query: &Query, ask: Ask) -> Vec<Subset> {
    let is_by_job = query.job.is_some() || query.group.is_some() || query.search.is_some();
    let state = (query.state).or(query.failure.as_ref().map(|_| RunState::Failed));
    // The index by job is split by status. The partition index and the primary key are not.
    match (state, ask) {
        (None, _) if query.partition.is_some() => {
            return vec![Subset::OfPartition, Subset::Claimed];
        }
        (None, Ask::Ids(_)) if !is_by_job => return vec![Subset::All],
        _ => {}
    }
    let statuses = Status::UNCLAIMED.into_iter().filter(|&status| {
        state.is_none_or(|state| status.state() == state)
            && (status != Status::Ready || query.partition.is_none())
    });
    let has_claimed = matches!(state, None | Some(RunState::Ready | RunState::Running));
    Vec::from_iter(
        statuses
            .map(Subset::Unclaimed)
            .chain(has_claimed.then_some(Subset::Claimed)),
    )
}

/// Returns the ids or counts of the runs that SQL alone can filter, and the ids of the runs filtered here.
async fn search(
    shared: &SharedStore,
    query: &Query,
    before: Option<RunId>,
    ask: Ask,
) -> Result<(Vec<i64>, Vec<i64>)> {
    let before = bound(before);
    let (mut tx, mut unclaimed) = (shared.pool.report().await?, Vec::new());
    let (mut claimed, mut finished) = (Answer::of(Vec::new()), Answer::of(Vec::new()));
    let dialect = tx.dialect();
    for part in parts(query, ask) {
        let select = |ask| select_runs(dialect, query, part, before, ask);
        match part {
            Subset::Claimed => claimed = tx.queue(select(Ask::Rows)).await?,
            _ => unclaimed.push(tx.queue(select(ask)).await?),
        }
    }
    if let Some(select) = select_finished(dialect, query, before, ask) {
        finished = tx.queue(select).await?;
    }
    tx.commit().await?;

    let (mut asked, mut others, starts) = (Vec::new(), Vec::new(), shared.claimed.starts());
    for found in unclaimed {
        asked.extend(found.rows::<i64>()?);
    }
    for row in claimed.rows::<RunRow>()? {
        let is_wanted = query.state.is_none_or(|state| state == starts.state(&row));
        others.extend(is_wanted.then(|| row.id()));
    }
    for (first, last, partitions) in finished.rows::<(i64, i64, Option<String>)>()? {
        let mut keys = finished::partitions_in(partitions.as_deref());
        let runs = (first..=last)
            .rev()
            .filter(|_| query.finds_partition(keys.next()));
        others.extend(runs.filter(|&id| id < before));
    }
    Ok((asked, others))
}

fn select_runs(
    dialect: &SqlDialect,
    query: &Query,
    part: Subset,
    before: i64,
    ask: Ask,
) -> Statement {
    let signature = format!("substr(outcome, 1, {SIGNATURE_LENGTH})");
    let groups = format!("GROUP BY job_id, {signature} ORDER BY 1 DESC, 2 DESC");
    let (columns, order, most) = match ask {
        Ask::Ids(most) => ("id", "ORDER BY id DESC", most),
        Ask::Count => ("count(*)", "", 1),
        Ask::Rows => (RunRow::COLUMNS, "", usize::MAX),
        Ask::Groups => (
            "count(*), max(id), max(ended_at)",
            &*groups,
            query.max_items(),
        ),
    };
    let failure = match query.failure {
        Some(_) => format!("{} AND {signature} = $7", Status::Failed),
        None => "true".into(),
    };
    let (jobs, bind_jobs) = job_filter(dialect, query);
    let partition = query
        .partition
        .as_ref()
        .map_or("true", |_| "partition_key = $6");
    let (state, ranges) = match (part, &query.partition) {
        (Subset::All, _) => (WITHIN_A_PAGE.into(), None),
        (Subset::OfPartition, _) => (NOT_CLAIMED.into(), Some(IndexRanges::of_partition("$6"))),
        (Subset::Unclaimed(status), None) => {
            (status.to_string(), Some(IndexRanges::of_status(status)))
        }
        (Subset::Unclaimed(status), Some(_)) => (status.to_string(), None),
        (Subset::Claimed, _) => (CLAIMED.into(), None),
    };
    let id = match ask {
        Ask::Ids(_) => "id",
        // `id + 0` keeps the planner from counting by the primary key, which reads every row.
        _ => "id + 0",
    };
    let select = match (ask, ranges) {
        (Ask::Ids(_), Some(ranges)) => {
            ranges.newest(dialect, &jobs, &format!("{partition} AND {failure}"), ("$4", "$5"))
        }
        _ => format!(
            "SELECT {columns} FROM hostling_run WHERE {state} AND {id} < $4 AND {partition} AND {failure}
                AND job_id IN (SELECT id FROM hostling_job WHERE {jobs}) {order} LIMIT $5"
        ),
    };
    (bind_jobs(sql(select)).bind(before).bind(most))
        .bind(query.partition.as_deref())
        .bind(query.failure.as_deref())
}

/// Selects enough rows of `hostling_finished`, or is `None` if the query can match no run there.
fn select_finished(
    dialect: &SqlDialect,
    query: &Query,
    before: i64,
    ask: Ask,
) -> Option<Statement> {
    let outcome = match query.state {
        _ if query.failure.is_some() => return None,
        None => "true",
        Some(RunState::Succeeded) => "outcome IS NULL",
        Some(RunState::Cancelled) => "outcome IS NOT NULL",
        Some(_) => return None,
    };
    let (jobs, bind_jobs) = job_filter(dialect, query);
    let select = sql(format!(
        "SELECT first_id, last_id, partitions FROM hostling_finished WHERE {outcome} AND first_id < $4
            AND last_id < $7 AND ($6 IS NULL OR replace(partitions, $6, '') <> partitions)
            AND job_id IN (SELECT id FROM hostling_job WHERE {jobs}) ORDER BY last_id DESC LIMIT $5"
    ));
    // One extra row, since the first row's runs of the partition may all be on the previous page.
    let most = match ask {
        Ask::Ids(most) => most.saturating_add(1),
        _ => usize::MAX,
    };
    let line = query.partition.as_ref().map(|key| format!("\n{key}\n"));
    // Only `last_id` is indexed, so bound it too: a later page then skips the rows of earlier pages.
    let end = before.saturating_add(finished::MAX_RUNS as i64);
    Some((bind_jobs(select).bind(before).bind(most).bind(line)).bind(end))
}
