//! Snapshots of jobs, triggers and history.

use foldhash::{HashMap, HashSet};

use super::jobs::live_declarations;
use crate::scheduler::data::map::JobData;
use crate::scheduler::error::{Result, SchedulerError};
use crate::scheduler::info::{Counts, JobInfo, RECENT, TriggerInfo};
use crate::scheduler::job::definition::JobDefinition;
use crate::scheduler::job::key::JobKey;
use crate::scheduler::job::policy::JobSettings;
use crate::scheduler::query::Query;
use crate::scheduler::run::id::RunId;
use crate::scheduler::run::record::{FailedRun, RunRecord};
use crate::scheduler::store::sql::db::pool::Tx;
use crate::scheduler::store::sql::db::statement::{Row, sql};
use crate::scheduler::store::sql::shared::Shared;
use crate::scheduler::store::sql::tables::codec::{decode, decode_data};
use crate::scheduler::store::sql::tables::history::{Record, read_record};
use crate::scheduler::store::sql::tables::job::{self, JobRow};
use crate::scheduler::store::sql::tables::trigger::{self, TriggerRow};
use crate::scheduler::store::sql::tables::versions::{Digests, JOB};
use crate::scheduler::store::sql::tables::{lane, run};
use crate::scheduler::trigger::builder::Trigger;
use crate::scheduler::trigger::settings::TriggerSettings;

const PAGE: usize = 1000;

/// What `lower(column) LIKE $n ESCAPE '!'` needs to find what the query does.
fn pattern(query: &Query) -> String {
    let text = query.search.as_deref().unwrap_or_default();
    format!(
        "%{}%",
        text.replace('!', "!!")
            .replace('%', "!%")
            .replace('_', "!_")
    )
}

/// The jobs without a group are stored with an empty one, which a query must not find them by.
fn group(query: &Query) -> Option<&str> {
    (query.group.as_deref()).map(|group| if group.is_empty() { "/" } else { group })
}

pub(crate) async fn jobs(shared: &Shared, query: &Query) -> Result<Vec<JobInfo>> {
    let mut tx = shared.pool.report().await?;
    let first = group(query).map(|group| format!("{group}/"));
    let after = first.max(query.after.clone()).unwrap_or_default();
    let select = sql(format!(
        "{} WHERE key > $1 AND job_group = coalesce($2, job_group)
            AND lower(key) LIKE $3 ESCAPE '!' ORDER BY key LIMIT $4",
        JobRow::select()
    ));
    let select = select.bind(after).bind(group(query)).bind(pattern(query));
    let rows: Vec<_> = tx
        .read(select.bind(query.max_items()), JobRow::read)
        .await?;
    tx.commit().await?;
    let mut jobs = Vec::with_capacity(rows.len());
    for page in rows.chunks(PAGE) {
        jobs.extend(describe(shared, shared.pool.report().await?, page).await?);
    }
    Ok(jobs)
}

pub(crate) async fn job(shared: &Shared, key: &JobKey) -> Result<Option<JobInfo>> {
    let mut tx = shared.pool.report().await?;
    match job::find(&mut *tx, key).await {
        Err(SchedulerError::UnknownJob(_)) => Ok(None),
        found => Ok(describe(shared, tx, &[found?]).await?.pop()),
    }
}

async fn describe(shared: &Shared, mut tx: Tx, rows: &[JobRow]) -> Result<Vec<JobInfo>> {
    let ids = || rows.iter().map(|row| row.id);
    let able = Able::find(shared, &mut tx, rows).await?;
    let mut jobs: HashMap<_, _> = rows
        .iter()
        .map(|row| (row.id, bare_info(row, &able)))
        .collect();

    let totals = sql("SELECT id,
            (SELECT count(*) FROM hostling_trigger WHERE job_id = job.id),
            (SELECT id FROM hostling_trigger WHERE job_id = job.id
                ORDER BY paused, next_at IS NULL, next_at, name LIMIT 1),
            tally.succeeded, tally.failed, tally.skipped
        FROM hostling_job AS job LEFT JOIN hostling_tally AS tally ON tally.job_id = job.id
        WHERE job.id IN $1");
    let mut next_triggers = Vec::new();
    for mut row in tx.rows(totals.list(ids())).await? {
        jobs.entry(row.int()).and_modify(|job| {
            job.triggers = row.count();
            next_triggers.extend(row.maybe_int());
            job.counts = read_counts(&mut row);
        });
    }
    let owners: HashMap<_, _> = rows.iter().map(|row| (row.id, row)).collect();
    for row in trigger::load(&mut *tx, trigger::select("id IN $1").list(next_triggers)).await? {
        let Some((owner, job)) = owners.get(&row.job).zip(jobs.get_mut(&row.job)) else {
            continue;
        };
        let mut next = Some(trigger_info(owner, &row, &able));
        if !job.orphaned && next.as_ref().is_some_and(|next| next.orphaned) {
            let live = first_live_trigger(&mut tx, owner, &able).await?;
            next = live.map(|row| trigger_info(owner, &row, &able));
        }
        job.next_trigger = next;
    }

    let recent = sql(
        "SELECT job_id, record FROM hostling_history AS entry WHERE job_id IN $1
        AND number > (SELECT attempts FROM hostling_tally WHERE job_id = entry.job_id) - $2
        ORDER BY number DESC",
    );
    for mut row in tx.rows(recent.list(ids()).bind(RECENT)).await? {
        if let (Some(job), Ok(record)) = (jobs.get_mut(&row.int()), decode::<Record>(&row.text())) {
            job.last_run.get_or_insert(record.started_at);
            job.recent.push(record.outcome);
        }
    }

    let waiting = sql("SELECT lane, count(*) FROM hostling_run WHERE lane IN $1 GROUP BY lane");
    for mut row in tx.rows(waiting.list(ids().flat_map(lane::waiting))).await? {
        (jobs.entry(lane::owner(row.int()))).and_modify(|job| job.waiting += row.count::<u64>());
    }
    let unbegun = shared.holdings.unbegun();
    for (id, claimed) in run::count_claimed(&mut *tx).await? {
        let unbegun = unbegun.get(&id).map_or(0, |&count| count.min(claimed));
        jobs.entry(id).and_modify(|job| {
            job.running = (claimed - unbegun) as u64;
            job.waiting += unbegun as u64;
        });
    }
    tx.commit().await?;
    Ok(ids().filter_map(|id| jobs.remove(&id)).collect())
}

/// An orphaned trigger keeps its time, and so is soon the earliest, but it is never due.
async fn first_live_trigger(tx: &mut Tx, job: &JobRow, able: &Able) -> Result<Option<TriggerRow>> {
    let nodes = able
        .declarations
        .get(job.key.as_str())
        .into_iter()
        .flatten();
    let declared = nodes.flat_map(|digests| digests.keys().map(String::as_str));
    let select = trigger::select(
        "job_id = $1 AND (declared = 0 OR name IN $2)
        ORDER BY paused, next_at IS NULL, next_at, name LIMIT 1",
    );
    let select = select.bind(job.id).list(declared);
    Ok(trigger::load(&mut **tx, select).await?.pop())
}

pub(super) fn read_counts(row: &mut Row) -> Counts {
    Counts {
        succeeded: row.count(),
        failed: row.count(),
        skipped: row.count(),
    }
}

fn bare_info(row: &JobRow, able: &Able) -> JobInfo {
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
        orphaned: !able.runs(row),
        paused: row.is_paused,
        ..JobInfo::of(&definition)
    }
}

fn trigger_info(job: &JobRow, row: &TriggerRow, able: &Able) -> TriggerInfo {
    let settings = decode(&row.settings).map(|settings: TriggerSettings| settings);
    let read = settings.and_then(|settings| Ok(TriggerInfo::of(&decode(&row.timing)?, &settings)));
    let info = read.unwrap_or_else(|error| {
        let blank = Trigger::now().name(&row.name);
        TriggerInfo {
            schedule: format!("Unreadable: {error}"),
            ..TriggerInfo::of(&blank.timing, &blank.settings)
        }
    });
    TriggerInfo {
        paused: row.is_paused || job.is_paused,
        orphaned: row.is_declared && job.handler.is_none() && !able.declares(job, &row.name),
        next_run: row.next,
        last_run: row.previous,
        remaining: info.remaining.map(|times| times.saturating_sub(row.fired)),
        ..info
    }
}

/// What the live nodes, and this process if it is about to be one, can do with some jobs.
struct Able {
    handlers: HashSet<String>,
    declarations: HashMap<String, Vec<Digests>>,
}

impl Able {
    async fn find(shared: &Shared, tx: &mut Tx, jobs: &[JobRow]) -> Result<Self> {
        let mut handlers = HashSet::from_iter(shared.runner.toolkit.handlers.all().into_keys());
        let live = sql("SELECT handlers FROM hostling_node WHERE expires_at >= $1").bind(tx.now);
        for mut node in tx.rows(live).await? {
            handlers.extend(decode::<Vec<_>>(&node.text()).unwrap_or_default());
        }
        let keys = jobs.iter().map(|job| job.key.as_str());
        let mut declarations = live_declarations(&mut **tx, keys).await?;
        for draft in jobs.iter().filter_map(|job| shared.catalog.get(&job.key)) {
            (declarations.entry(draft.key.to_string()).or_default()).push(draft.digests());
        }
        Ok(Self {
            handlers,
            declarations,
        })
    }

    fn runs(&self, job: &JobRow) -> bool {
        match &job.handler {
            Some(name) => self.handlers.contains(name),
            None => self.declares(job, JOB),
        }
    }

    fn declares(&self, job: &JobRow, part: &str) -> bool {
        let mut nodes = self
            .declarations
            .get(job.key.as_str())
            .into_iter()
            .flatten();
        nodes.any(|digests| digests.contains_key(part))
    }
}

pub(crate) async fn triggers(
    shared: &Shared,
    key: &JobKey,
    query: &Query,
) -> Result<Vec<TriggerInfo>> {
    let mut tx = shared.pool.report().await?;
    let job = job::find(&mut *tx, key).await?;
    let page =
        "job_id = $1 AND name > $2 AND lower(name) LIKE $3 ESCAPE '!' ORDER BY name LIMIT $4";
    let select = trigger::select(page)
        .bind(job.id)
        .bind(query.after.as_deref().unwrap_or_default());
    let rows = trigger::load(
        &mut *tx,
        select.bind(pattern(query)).bind(query.max_items()),
    )
    .await?;
    describe_triggers(shared, tx, job, &rows).await
}

pub(crate) async fn trigger(
    shared: &Shared,
    key: &JobKey,
    name: &str,
) -> Result<Option<TriggerInfo>> {
    let mut tx = shared.pool.report().await?;
    let job = match job::find(&mut *tx, key).await {
        Err(SchedulerError::UnknownJob(_)) => return Ok(None),
        found => found?,
    };
    let row = trigger::find(&mut *tx, job.id, name).await?;
    Ok(describe_triggers(shared, tx, job, row.as_slice())
        .await?
        .pop())
}

async fn describe_triggers(
    shared: &Shared,
    mut tx: Tx,
    job: JobRow,
    rows: &[TriggerRow],
) -> Result<Vec<TriggerInfo>> {
    let able = Able::find(shared, &mut tx, std::slice::from_ref(&job)).await?;
    tx.commit().await?;
    Ok(rows
        .iter()
        .map(|row| trigger_info(&job, row, &able))
        .collect())
}

pub(crate) async fn history(shared: &Shared, key: &JobKey) -> Result<Vec<RunRecord>> {
    let mut tx = shared.pool.report().await?;
    let job = job::find(&mut *tx, key).await?;
    let select = sql(
        "SELECT record, output FROM hostling_history WHERE job_id = $1
        ORDER BY number DESC",
    );
    let mut rows = tx.rows(select.bind(job.id)).await?;
    tx.commit().await?;
    Ok(rows
        .iter_mut()
        .filter_map(|row| read_record(key, row))
        .collect())
}

pub(crate) async fn failed_runs(
    shared: &Shared,
    query: &Query,
    before: Option<RunId>,
) -> Result<Vec<FailedRun>> {
    // Runs in memory are listed first.
    let before = before.filter(|run| !run.is_in_memory());
    let select = sql("SELECT job.key, record, output, data
        FROM hostling_failed AS failed CROSS JOIN hostling_job AS job
        WHERE job.id = failed.job_id AND run_id < $1 AND job_group = coalesce($2, job_group)
            AND lower(job.key) LIKE $3 ESCAPE '!'
        ORDER BY run_id DESC LIMIT $4");
    let select = select.bind(before.map_or(i64::MAX, |run| run.number() as i64));
    let select = select.bind(group(query)).bind(pattern(query));
    let mut tx = shared.pool.report().await?;
    let mut rows = tx.rows(select.bind(query.max_items())).await?;
    tx.commit().await?;
    let read = |row: &mut Row| {
        Some(FailedRun {
            last_attempt: read_record(&row.text().into(), row)?,
            data: decode_data(row.maybe_text().as_deref()).unwrap_or_default(),
        })
    };
    Ok(rows.iter_mut().filter_map(read).collect())
}
