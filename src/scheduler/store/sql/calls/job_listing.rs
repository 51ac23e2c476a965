//! Snapshots of jobs, triggers and history.

use foldhash::HashMap;

use super::live_nodes::LiveCode;
use crate::scheduler::model::{
    Counts, JobData, JobDefinition, JobInfo, JobKey, JobSettings, Query, RECENT, Result, RunRecord,
    SchedulerError, Scope, Trigger, TriggerInfo, TriggerSettings,
};
use crate::scheduler::store::db::dialect::SqlDialect;
use crate::scheduler::store::db::pool::Tx;
use crate::scheduler::store::db::statement::{Statement, sql};
use crate::scheduler::store::sql::local::shared::SharedStore;
use crate::scheduler::store::sql::tables::codec::decode;
use crate::scheduler::store::sql::tables::job::{self, JobRow};
use crate::scheduler::store::sql::tables::job_state::Field;
use crate::scheduler::store::sql::tables::pause::{self, Pause};
use crate::scheduler::store::sql::tables::run::{self, ClaimSummary};
use crate::scheduler::store::sql::tables::trigger::{self, TriggerRow};
use crate::scheduler::store::sql::tables::{epoch, history, queue, summary};

const PAGE: usize = 1000;

/// A condition that matches `column` against the query's search, and the value to bind to its `$3`.
fn name_filter(dialect: &SqlDialect, column: &str, query: &Query) -> (String, Option<String>) {
    let pattern = (query.search.as_ref()).map(|search| (dialect.pattern)(&search.0));
    match pattern {
        Some(_) => (format!("{column} {} $3", dialect.matches), pattern),
        None => ("true".into(), None),
    }
}

/// A condition on `hostling_job` for the jobs that a query finds, and a function that binds `$1` to `$3`.
pub(super) fn job_filter(
    dialect: &SqlDialect,
    query: &Query,
) -> (String, impl FnOnce(Statement) -> Statement) {
    // Jobs without a group are stored with an empty one, which a query for "" must not match.
    let group = (query.group.as_deref()).map(|group| if group.is_empty() { "/" } else { group });
    let key = query.job.as_ref().map(JobKey::as_str);
    // Not `key = coalesce($1, key)`: PostgreSQL would expect one job, and might scan the runs for each job.
    let by_key = key.map_or("true", |_| "key = $1");
    let by_group = group.map_or("true", |_| "job_group = $2");
    let (by_search, pattern) = name_filter(dialect, "key", query);
    let condition = format!("{by_key} AND {by_group} AND {by_search}");
    let bind = move |statement: Statement| statement.bind(key).bind(group).bind(pattern);
    (condition, bind)
}

pub(crate) async fn jobs(shared: &SharedStore, query: &Query) -> Result<Vec<JobInfo>> {
    let mut tx = shared.pool.report().await?;
    let first = query.group.as_ref().map(|group| format!("{group}/"));
    let after = first.max(query.after.clone()).unwrap_or_default();
    let (select, (found, bind)) = (JobRow::select(), job_filter(tx.dialect(), query));
    let select = sql(format!(
        "{select} WHERE {found} AND key > $4 ORDER BY key LIMIT $5"
    ));
    let select = bind(select).bind(after).bind(query.max_items());
    let rows: Vec<JobRow> = tx.all(select).await?;
    let mut pages = rows.chunks(PAGE);
    let mut jobs = describe(shared, tx, pages.next().unwrap_or_default()).await?;
    for page in pages {
        jobs.extend(describe(shared, shared.pool.report().await?, page).await?);
    }
    Ok(jobs)
}

pub(crate) async fn job(shared: &SharedStore, key: &JobKey) -> Result<Option<JobInfo>> {
    let mut tx = shared.pool.report().await?;
    match job::find(&mut *tx, key).await {
        Err(SchedulerError::UnknownJob(_)) => Ok(None),
        found => Ok(describe(shared, tx, &[found?]).await?.pop()),
    }
}

/// The jobs with their settings, their pauses, and how many of their runs are running.
pub(super) async fn summaries(
    shared: &SharedStore,
    tx: &mut Tx,
    rows: &[JobRow],
) -> Result<HashMap<i64, JobInfo>> {
    let live = LiveCode::find(shared, tx, rows).await?;
    summarise(shared, tx, rows, &live).await
}

async fn summarise(
    shared: &SharedStore,
    tx: &mut Tx,
    rows: &[JobRow],
    live: &LiveCode,
) -> Result<HashMap<i64, JobInfo>> {
    let mut jobs = HashMap::from_iter(rows.iter().map(|row| (row.id, bare_info(row, live))));
    let claimed = run::select_claims(&epoch::claimed_of_listed(tx));
    let claimed: Vec<ClaimSummary> = tx.all(claimed.list(jobs.keys().copied())).await?;
    let starts = shared.claimed.starts();
    for row in claimed.iter().filter(|row| starts.has_begun(row)) {
        jobs.entry(row.job).and_modify(|job| job.running += 1);
    }
    Ok(jobs)
}

async fn describe(shared: &SharedStore, mut tx: Tx, rows: &[JobRow]) -> Result<Vec<JobInfo>> {
    let ids = || rows.iter().map(|row| row.id);
    let unfinished = sql(summary::busy_jobs(&tx, "subject IN $1")).list(ids());
    let queues = summary::queues(&tx, Some(ids().collect()));
    let (unfinished, queues) = (tx.queue(unfinished).await?, tx.queue(queues).await?);
    let live = LiveCode::find(shared, &mut tx, rows).await?;
    let mut jobs = summarise(shared, &mut tx, rows, &live).await?;
    for (id, scopes) in paused_by(&mut tx, rows).await? {
        jobs.entry(id).and_modify(|job| job.paused_by = scopes);
    }

    let [succeeded, failed, succeeded_at] =
        ["succeeded", "failed", "succeeded_at"].map(|it| history::of_last_batch(it, "job.id"));
    let totals = sql(format!(
        "SELECT id, (SELECT count(*) FROM hostling_trigger WHERE job_id = job.id),
            (SELECT id FROM hostling_trigger WHERE job_id = job.id {}),
            coalesce({succeeded}, 0), coalesce({failed}, 0), {}, {succeeded_at}
        FROM hostling_job AS job WHERE job.id IN $1",
        first_due(),
        Field::SkippedTicks.of("job.id"),
    ));
    let mut next_triggers = Vec::new();
    let unfinished = HashMap::<i64, u64>::from_iter(unfinished.rows()?);
    let ready = tx
        .queue_batch(queue::ready_since(summary::heads(queues)?))
        .await?;
    let totals: Vec<(i64, usize, Option<i64>, Counts, _)> = tx.all(totals.list(ids())).await?;
    for (id, since) in ready.rows()? {
        jobs.entry(id).and_modify(|job| job.ready_since = since);
    }
    for (id, triggers, next_trigger, counts, last_success) in totals {
        let unfinished = unfinished.get(&id).copied().unwrap_or(0);
        jobs.entry(id).and_modify(|job| {
            (job.triggers, job.counts, job.last_success) = (triggers, counts, last_success);
            job.waiting = unfinished.saturating_sub(job.running);
        });
        next_triggers.extend(next_trigger);
    }
    let owners: HashMap<_, _> = rows.iter().map(|row| (row.id, row)).collect();
    for row in trigger::load(&mut *tx, next_triggers).await? {
        let Some((owner, job)) = owners.get(&row.job).zip(jobs.get_mut(&row.job)) else {
            continue;
        };
        let mut next = Some(trigger_info(owner, &job.paused_by, &row, &live));
        if !job.orphaned && next.as_ref().is_some_and(|next| next.orphaned) {
            let served = first_live_trigger(&mut tx, owner, &live).await?;
            next = served.map(|row| trigger_info(owner, &job.paused_by, &row, &live));
        }
        job.next_trigger = next;
    }

    for (id, recent) in history::last_attempts(&mut *tx, rows, RECENT, false).await? {
        jobs.entry(id).and_modify(|job| {
            job.last_run = recent.first().map(|record| record.started_at);
            job.recent = recent.into_iter().map(|record| record.outcome).collect();
        });
    }
    tx.commit().await?;
    Ok(ids().filter_map(|id| jobs.remove(&id)).collect())
}

/// For each paused job, the scopes that pause it: everything, its group, or the job itself.
async fn paused_by(tx: &mut Tx, rows: &[JobRow]) -> Result<HashMap<i64, Vec<Scope>>> {
    let held = Vec::from_iter(rows.iter().filter(|row| row.pause.is_on()));
    if held.is_empty() {
        return Ok(HashMap::default());
    }
    let by_name = sql("SELECT id FROM hostling_job WHERE id IN $1 AND paused_until = $2");
    let by_name = by_name.list(held.iter().map(|row| row.id));
    let by_name: Vec<i64> = tx.all(by_name.bind(Pause::ON.0)).await?;
    let (all, groups) = pause::groups(tx.all(pause::select_groups()).await?);
    let scopes = |row: &JobRow| {
        let group = groups.iter().any(|it| row.key.group() == Some(it));
        let scopes = Scope::holding(&row.key, all, group, by_name.contains(&row.id));
        (row.id, scopes)
    };
    Ok(held.into_iter().map(scopes).collect())
}

/// The closing clauses of a statement that selects the job's trigger that is due first.
fn first_due() -> String {
    let paused = Pause::ON.0;
    let next = "coalesce(provisional_at, next_at)";
    format!("ORDER BY paused_until = {paused}, {next} IS NULL, {next}, name LIMIT 1")
}

/// The first trigger due that is not orphaned. An orphan keeps its old time, but never fires.
async fn first_live_trigger(
    tx: &mut Tx,
    job: &JobRow,
    live: &LiveCode,
) -> Result<Option<TriggerRow>> {
    let declared = live
        .of(job)
        .iter()
        .flat_map(|it| it.keys().map(String::as_str));
    let served = format!(
        "job_id = $1 AND (declared = 0 OR name IN $2) {}",
        first_due()
    );
    let select = trigger::select(&served).bind(job.id).list(declared);
    tx.one(select).await
}

fn bare_info(row: &JobRow, live: &LiveCode) -> JobInfo {
    let definition = row.definition().unwrap_or_else(|error| {
        let settings = JobSettings {
            description: Some(format!("Unreadable: {error}")),
            handler: row.handler.clone(),
            ..JobSettings::default()
        };
        JobDefinition {
            key: row.key.clone(),
            settings: settings.into(),
            saved: JobData::new(),
            has_service: false,
        }
    });
    JobInfo {
        durable: true,
        orphaned: !live.runs(row),
        paused: row.pause.is_on(),
        ..JobInfo::of(&definition)
    }
}

fn trigger_info(
    job: &JobRow,
    job_paused_by: &[Scope],
    row: &TriggerRow,
    live: &LiveCode,
) -> TriggerInfo {
    let settings = decode(&row.settings).map(|settings: TriggerSettings| settings);
    let read = settings.and_then(|settings| Ok(TriggerInfo::of(&row.timing()?, &settings)));
    let info = read.unwrap_or_else(|error| {
        let blank = Trigger::now().name(&row.name);
        TriggerInfo {
            schedule: format!("Unreadable: {error}"),
            ..TriggerInfo::of(&blank.timing, &blank.settings)
        }
    });
    let own = (row.pause.is_on()).then(|| Scope::Trigger(job.key.clone(), row.name.clone()));
    TriggerInfo {
        paused: row.pause.max(job.pause).is_on(),
        paused_by: job_paused_by.iter().cloned().chain(own).collect(),
        orphaned: row.is_declared && job.handler.is_none() && !live.declares(job, &row.name),
        next_run: row.next_tick(),
        last_run: row.progress.previous,
        remaining: row.progress.remaining(info.remaining),
        ..info
    }
}

pub(crate) async fn triggers(
    shared: &SharedStore,
    key: &JobKey,
    query: &Query,
) -> Result<Vec<TriggerInfo>> {
    let mut tx = shared.pool.report().await?;
    let job = job::find(&mut *tx, key).await?;
    let (found, pattern) = name_filter(tx.dialect(), "name", query);
    let page = format!("job_id = $1 AND name > $2 AND {found} ORDER BY name LIMIT $4");
    let after = query.after.as_deref().unwrap_or_default();
    let select = trigger::select(&page).bind(job.id).bind(after);
    let rows = (tx.all(select.bind(pattern).bind(query.max_items()))).await?;
    describe_triggers(shared, tx, job, &rows).await
}

pub(crate) async fn trigger(
    shared: &SharedStore,
    key: &JobKey,
    name: &str,
) -> Result<Option<TriggerInfo>> {
    let mut tx = shared.pool.report().await?;
    let job = match job::find(&mut *tx, key).await {
        Err(SchedulerError::UnknownJob(_)) => return Ok(None),
        found => found?,
    };
    let row = trigger::find(&mut *tx, job.id, name).await?;
    let mut found = describe_triggers(shared, tx, job, row.as_slice()).await?;
    Ok(found.pop())
}

async fn describe_triggers(
    shared: &SharedStore,
    mut tx: Tx,
    job: JobRow,
    rows: &[TriggerRow],
) -> Result<Vec<TriggerInfo>> {
    let live = LiveCode::find(shared, &mut tx, std::slice::from_ref(&job)).await?;
    let paused_by = paused_by(&mut tx, std::slice::from_ref(&job)).await?;
    let paused_by = paused_by.into_values().next().unwrap_or_default();
    tx.commit().await?;
    Ok(rows
        .iter()
        .map(|row| trigger_info(&job, &paused_by, row, &live))
        .collect())
}

pub(crate) async fn history(shared: &SharedStore, key: &JobKey) -> Result<Vec<RunRecord>> {
    let mut tx = shared.pool.report().await?;
    let job = job::find(&mut *tx, key).await?;
    let length = shared.pruning.max_history();
    let found = history::last_attempts(&mut *tx, &[job], length, true).await?;
    tx.commit().await?;
    Ok(found.into_values().next().unwrap_or_default())
}
