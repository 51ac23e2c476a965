//! Which jobs and triggers the live nodes have the code for.

use foldhash::{HashMap, HashSet};

use crate::scheduler::model::Result;
use crate::scheduler::rules::versions::{Digests, JOB};
use crate::scheduler::store::sql::db::link::Link;
use crate::scheduler::store::sql::db::pool::Tx;
use crate::scheduler::store::sql::db::statement::sql;
use crate::scheduler::store::sql::local::shared::Shared;
use crate::scheduler::store::sql::tables::codec::decode;
use crate::scheduler::store::sql::tables::job::JobRow;

/// What the live nodes, and this process if it is about to be one, can do with some jobs.
pub(crate) struct LiveCode {
    handlers: HashSet<String>,
    declarations: HashMap<String, Vec<Digests>>,
}

impl LiveCode {
    pub(crate) async fn find(shared: &Shared, tx: &mut Tx, jobs: &[JobRow]) -> Result<Self> {
        let own = shared.executor.registrations.handlers.all();
        let mut handlers = HashSet::from_iter(own.into_keys());
        let live = sql("SELECT handlers FROM hostling_node WHERE expires_at >= $1").bind(tx.now);
        for names in tx.all::<String>(live).await? {
            handlers.extend(decode::<Vec<_>>(&names).unwrap_or_default());
        }
        let keys = jobs.iter().map(|job| job.key.as_str()).collect();
        let mut declarations = declarations(&mut **tx, keys).await?;
        for draft in jobs.iter().filter_map(|job| shared.catalog.get(&job.key)) {
            (declarations.entry(draft.key.to_string()).or_default()).push(draft.digests());
        }
        Ok(Self {
            handlers,
            declarations,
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

/// What the live nodes declare of these jobs.
pub(super) async fn declarations(
    link: &mut dyn Link,
    jobs: Vec<&str>,
) -> Result<HashMap<String, Vec<Digests>>> {
    let mut declarations = HashMap::<_, Vec<_>>::default();
    if !jobs.is_empty() {
        let nodes = sql("SELECT id FROM hostling_node WHERE expires_at >= $1");
        let nodes = nodes.bind(link.now().await?);
        let nodes: Vec<i64> = link.all(nodes).await?;
        let select = sql("SELECT job_key, digests FROM hostling_declaration
            WHERE node_id IN $1 AND job_key IN $2");
        for (job, digests) in link
            .all::<(_, String)>(select.list(nodes).list(jobs))
            .await?
        {
            declarations
                .entry(job)
                .or_default()
                .extend(decode(&digests));
        }
    }
    Ok(declarations)
}
