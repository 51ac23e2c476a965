//! Which jobs and triggers the live nodes have the code for.

use foldhash::{HashMap, HashSet};

use crate::scheduler::model::{Result, RunId};
use crate::scheduler::rules::versions::{Digests, JOB};
use crate::scheduler::store::db::pool::Tx;
use crate::scheduler::store::db::statement::sql;
use crate::scheduler::store::sql::local::shared::SharedStore;
use crate::scheduler::store::sql::tables::codec::decode;
use crate::scheduler::store::sql::tables::job::JobRow;
use crate::scheduler::store::sql::tables::node;
use crate::scheduler::store::sql::tables::run::Status;

/// The handlers and job declarations of the live nodes, and of this process, which may not have joined.
pub(crate) struct LiveCode {
    handlers: HashSet<String>,
    declarations: Declarations,
}

impl LiveCode {
    pub(crate) async fn find(shared: &SharedStore, tx: &mut Tx, jobs: &[JobRow]) -> Result<Self> {
        let nodes = live_nodes(tx).await?;
        let mut code = Self::of_nodes(tx, nodes, jobs).await?;
        let own = shared.executor.registrations.handlers.all();
        code.handlers.extend(own.into_keys());
        for draft in jobs.iter().filter_map(|job| shared.catalog.get(&job.key)) {
            (code.declarations.entry(draft.key.to_string()).or_default()).push(draft.digests());
        }
        Ok(code)
    }

    /// The code that `nodes` have, without adding this process's.
    async fn of_nodes(tx: &mut Tx, nodes: Vec<(i64, String)>, jobs: &[JobRow]) -> Result<Self> {
        let mut handlers = HashSet::default();
        for (_, names) in &nodes {
            handlers.extend(decode::<Vec<_>>(names).unwrap_or_default());
        }
        let keys = jobs.iter().map(|job| job.key.as_str()).collect();
        Ok(Self {
            handlers,
            declarations: declared_by(tx, nodes, keys).await?,
        })
    }

    pub(crate) fn runs(&self, job: &JobRow) -> bool {
        match &job.handler {
            Some(name) => self.handlers.contains(name),
            None => self.declares(job, JOB),
        }
    }

    pub(super) fn declares(&self, job: &JobRow, part: &str) -> bool {
        self.of(job)
            .iter()
            .any(|digests| digests.contains_key(part))
    }

    pub(super) fn of(&self, job: &JobRow) -> &[Digests] {
        (self.declarations.get(job.key.as_str())).map_or(&[], Vec::as_slice)
    }
}

/// Whether the run is unfinished, and only this node has its job's code. A built-in service's job does
/// not count, since it runs without waiting for the host to start.
pub(crate) async fn is_left_to_this_node(shared: &SharedStore, run: RunId) -> Result<bool> {
    let mut tx = shared.pool.report().await?;
    let owner = "SELECT job_id FROM hostling_run WHERE id = $1 AND state <> $2";
    let job = sql(format!("{} WHERE id = ({owner})", JobRow::select()));
    let job = job.bind(run.number()).bind(Status::Failed as i64);
    let Some(job) = tx.one::<JobRow>(job).await? else {
        return Ok(false);
    };
    let mut others = live_nodes(&mut tx).await?;
    others.retain(|&(id, _)| Some(id) != shared.lease.node());
    let others = LiveCode::of_nodes(&mut tx, others, std::slice::from_ref(&job)).await?;
    let is_ours = match &job.handler {
        Some(name) => shared.executor.registrations.handlers.has(name),
        None => (shared.catalog.get(&job.key)).is_some_and(|it| !it.has_service),
    };
    Ok(is_ours && !others.runs(&job))
}

/// The nodes' declarations of each job, by job key.
type Declarations = HashMap<String, Vec<Digests>>;

/// Each live node's id and encoded handler names.
async fn live_nodes(tx: &mut Tx) -> Result<Vec<(i64, String)>> {
    let nodes = node::with_leases();
    let live = sql(format!(
        "SELECT id, handlers FROM {nodes} WHERE expires_at >= $1"
    ))
    .bind(tx.now);
    tx.all(live).await
}

/// What the live nodes declare of these jobs.
pub(super) async fn declarations(tx: &mut Tx, jobs: Vec<&str>) -> Result<Declarations> {
    if jobs.is_empty() {
        return Ok(Declarations::default());
    }
    let nodes = live_nodes(tx).await?;
    declared_by(tx, nodes, jobs).await
}

async fn declared_by(
    tx: &mut Tx,
    nodes: Vec<(i64, String)>,
    jobs: Vec<&str>,
) -> Result<Declarations> {
    let select = sql("SELECT job_key, digests FROM hostling_declaration
        WHERE node_id IN $1 AND job_key IN $2");
    let select = select.list(nodes.into_iter().map(|(id, _)| id)).list(jobs);
    let mut declarations = Declarations::default();
    for (job, digests) in tx.all::<(_, String)>(select).await? {
        (declarations.entry(job).or_default()).extend(decode(&digests));
    }
    Ok(declarations)
}
