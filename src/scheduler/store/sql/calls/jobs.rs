//! Writing jobs with their triggers, many at a time.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;

use super::live_nodes;
use super::triggers::{self, TriggerChange};
use crate::scheduler::model::{JobKey, Result};
use crate::scheduler::rules::declare::Origin;
use crate::scheduler::rules::versions::{Digests, JOB, Versions};
use crate::scheduler::store::db::connection::{Connection, Counter};
use crate::scheduler::store::db::pool::Tx;
use crate::scheduler::store::db::row::{FromRow, Row};
use crate::scheduler::store::db::statement::{insert, sql};
use crate::scheduler::store::sql::local::catalog::{Armed, Draft};
use crate::scheduler::store::sql::tables::codec::{decode, encode};
use crate::scheduler::store::sql::tables::{job, turn};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Intent {
    /// Creates the job. An existing declaration is brought up to date.
    Add,
    /// Overwrites the job, if it exists.
    Replace,
    /// Puts a superseded declaration back in force once no live node declares its successor. It
    /// creates nothing, so what was removed at run time stays removed.
    Review,
}

#[derive(Default)]
pub(super) struct WrittenJobs {
    pub(super) armed: Vec<Armed>,
    /// The jobs not written: duplicates with `Intent::Add`, and otherwise unknown jobs.
    pub(super) refused: Vec<JobKey>,
}

struct StoredJob {
    id: i64,
    names_handler: bool,
    versions: Versions,
}

impl FromRow for StoredJob {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self {
            id: row.get()?,
            names_handler: row.get::<Option<String>>()?.is_some(),
            versions: decode(&row.get::<String>()?).unwrap_or_default(),
        })
    }
}

/// The digests of a declaration's parts: the job and each trigger. A job that names a handler has none.
fn parts(draft: &Draft) -> Digests {
    match draft.code {
        Some(_) => draft.digests(),
        None => Digests::new(),
    }
}

/// The drafts must be in order of their keys, so that two processes do not deadlock.
pub(super) async fn write(
    tx: &mut Tx,
    drafts: &[Arc<Draft>],
    intent: Intent,
) -> Result<WrittenJobs> {
    tx.write().await?;
    let mut written = WrittenJobs::default();
    let stored = read(tx, drafts.iter(), "").await?;
    let mut created = HashMap::default();
    if intent == Intent::Add {
        created = create(tx, drafts.iter().filter(|it| !stored.contains_key(&it.key))).await?;
    }
    // Most start-ups declare the same as the previous one, and need to lock nothing.
    let is_current = |draft: &Draft| {
        let in_force = |job: &StoredJob| job.versions.are_in_force(&draft.digests());
        intent != Intent::Replace
            && draft.code.is_some()
            && stored.get(&draft.key).is_some_and(in_force)
    };
    let others = drafts
        .iter()
        .filter(|it| !created.contains_key(&it.key) && !is_current(it));
    let others = Vec::from_iter(others);

    let for_update = tx.dialect().for_update;
    let mut locked = read(tx, others.iter().copied(), for_update).await?;
    let keys = others.iter().map(|it| it.key.as_str()).collect();
    let live = live_nodes::declarations(tx, keys).await?;
    let (mut updates, mut changes) = (Vec::new(), Vec::new());
    for draft in others {
        let is_taken = |job: &StoredJob| {
            let is_record = job.names_handler && job.versions.in_force(JOB).is_none();
            let is_expected = !job.names_handler && job.versions.in_force(JOB).is_none();
            intent == Intent::Add && !is_expected && (draft.code.is_none() || is_record)
        };
        let Some(mut job) = locked.remove(&draft.key).filter(|job| !is_taken(job)) else {
            written.refused.push(draft.key.clone());
            continue;
        };
        let live = live.get(draft.key.as_str()).map_or(&[][..], Vec::as_slice);
        let mut due = parts(draft);
        due.retain(|part, &mut digest| match intent {
            Intent::Replace => true,
            Intent::Review if job.versions.in_force(part).is_none() => false,
            _ => job.versions.yields_to(part, digest, live),
        });
        (due.iter()).for_each(|(part, &digest)| job.versions.enact(part, digest));
        let is_due = |part: &str| {
            intent == Intent::Replace || draft.code.is_none() || due.contains_key(part)
        };
        changes.extend(changes_of(job.id, draft).filter(|it| is_due(it.draft.name())));
        if is_due(JOB) || !due.is_empty() {
            updates.push((job, draft, is_due(JOB)));
        }
    }
    update(tx, &updates).await?;
    let changed = updates.iter().filter(|it| it.2).map(|it| it.0.id);
    turn::wake_all(tx, changed.collect()).await?;

    let existing = triggers::existing(tx, &changes).await?;
    for draft in drafts {
        let id = created.get(&draft.key);
        changes.extend(id.into_iter().flat_map(|&id| changes_of(id, draft)));
    }
    if !changes.is_empty() || !updates.is_empty() {
        tx.log.anything();
    }
    written.armed = triggers::put(tx, changes, existing).await?;
    Ok(written)
}

/// Creates placeholders for jobs that typed requests name before they are added, and returns their
/// ids. A placeholder is a row with no settings and no code, which adding the job fills in.
pub(super) async fn expect(
    connection: &mut dyn Connection,
    keys: BTreeSet<&JobKey>,
) -> Result<Vec<(JobKey, i64)>> {
    let ids = connection.new_ids(Counter::Others, keys.len()).await?;
    let jobs = Vec::from_iter(ids.into_iter().zip(keys));
    let rows = insert("hostling_job", &jobs)
        .column("id", |(id, _)| *id)
        .column("key", |(_, key)| key.as_str())
        .column("job_group", |(_, key)| key.group().unwrap_or_default())
        .column("settings", |_| "{}")
        .column("part_versions", |_| "{}");
    connection
        .send(rows.ending("ON CONFLICT (key) DO NOTHING"))
        .await?;
    match jobs.is_empty() {
        true => Ok(Vec::new()),
        false => {
            connection
                .all(job::ids_of(jobs.iter().map(|(_, key)| key.as_str())))
                .await
        }
    }
}

fn changes_of(job_id: i64, draft: &Draft) -> impl Iterator<Item = TriggerChange<'_>> {
    draft.triggers.iter().map(move |trigger| TriggerChange {
        job_id,
        job: &draft.key,
        draft: trigger,
        origin: Origin::Job,
        is_declared: draft.code.is_some(),
    })
}

async fn read(
    tx: &mut Tx,
    drafts: impl ExactSizeIterator<Item = &Arc<Draft>>,
    locking: &str,
) -> Result<HashMap<JobKey, StoredJob>> {
    if drafts.len() == 0 {
        return Ok(HashMap::default());
    }
    // `id + 0` keeps the planner from reading every job in order of id.
    let select = sql(format!(
        "SELECT key, id, handler, part_versions FROM hostling_job WHERE key IN $1
        ORDER BY id + 0 {locking}"
    ));
    tx.map(select.list(drafts.map(|it| it.key.as_str()))).await
}

/// Inserts the jobs, and returns the ids of those that no other process created first.
async fn create(
    tx: &mut Tx,
    drafts: impl Iterator<Item = &Arc<Draft>>,
) -> Result<HashMap<JobKey, i64>> {
    let drafts = Vec::from_iter(drafts);
    let ids = tx.new_ids(Counter::Others, drafts.len()).await?;
    let new = |(id, draft): (i64, &Arc<Draft>)| {
        let mut versions = Versions::default();
        (parts(draft).iter()).for_each(|(part, &digest)| versions.enact(part, digest));
        (id, draft.clone(), encode(&versions))
    };
    let jobs = Vec::from_iter(ids.into_iter().zip(drafts).map(new));
    let clauses = "ON CONFLICT (key) DO NOTHING RETURNING key, id";
    Ok(put_rows(tx, &jobs, clauses).await?.into_iter().collect())
}

/// Writes each job's versions, and if the flag says so, its settings.
async fn update(tx: &mut Tx, updates: &[(StoredJob, &Arc<Draft>, bool)]) -> Result {
    let rows = |with_settings| {
        let chosen = updates.iter().filter(move |it| it.2 == with_settings);
        Vec::from_iter(
            chosen.map(|(job, draft, _)| (job.id, Arc::clone(draft), encode(&job.versions))),
        )
    };
    let versions = "ON CONFLICT (id) DO UPDATE SET part_versions = excluded.part_versions";
    let all = "ON CONFLICT (id) DO UPDATE SET
        part_versions = excluded.part_versions, handler = excluded.handler, settings = excluded.settings";
    put_rows(tx, &rows(false), versions).await?;
    put_rows(tx, &rows(true), all).await.map(drop)
}

async fn put_rows(
    tx: &mut Tx,
    jobs: &[(i64, Arc<Draft>, String)],
    clauses: &'static str,
) -> Result<Vec<(JobKey, i64)>> {
    let rows = insert("hostling_job", jobs)
        .column("id", |job| job.0)
        .column("key", |job| job.1.key.as_str())
        .column("job_group", |job| job.1.key.group().unwrap_or_default())
        .column("handler", |job| job.1.handler_name.as_deref())
        .column("settings", |job| job.1.settings.as_str())
        .column("part_versions", |job| job.2.as_str());
    tx.send_returning(rows.ending(clauses)).await
}
