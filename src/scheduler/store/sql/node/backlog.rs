//! Which jobs have ready runs, as this node last saw it.
//!
//! A look steps through the index from one job and rank to the next, however long their queues are.
//! Claims then go by what it found, so a job that cannot start costs them nothing.

use std::sync::Arc;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use tokio::time::Instant;

use super::set_aside::SetAside;
use super::steps::POLL;
use crate::scheduler::executor::registrations::Registrations;
use crate::scheduler::model::{JobSettings, Result};
use crate::scheduler::rules::fetch::Rank;
use crate::scheduler::rules::limits::is_held_by_pause;
use crate::scheduler::store::sql::calls::live_nodes::LiveCode;
use crate::scheduler::store::sql::calls::registry::remove_runs;
use crate::scheduler::store::sql::db::pool::{Pool, Tx};
use crate::scheduler::store::sql::db::statement::sql;
use crate::scheduler::store::sql::local::shared::Shared;
use crate::scheduler::store::sql::tables::job;
use crate::scheduler::store::sql::tables::run::{self, Status};

/// After a look, the next waits this long for each queue that it found, or ten times that if nothing
/// says that there are new runs.
const REST_A_QUEUE: Duration = Duration::from_micros(20);
const MAX_REST: Duration = Duration::from_secs(5);

/// A job's ready runs of one rank, which this node could run.
pub(super) struct Queue {
    pub(super) job: i64,
    pub(super) rank: Rank,
    pub(super) settings: Arc<JobSettings>,
    /// No run before this one is ready.
    pub(super) first: i64,
}

#[derive(Default)]
pub(super) struct Backlog {
    pub(super) queues: Vec<Queue>,
    /// How many runs other nodes have, of the jobs with a limit.
    pub(super) elsewhere: HashMap<i64, usize>,
    pub(super) set_aside: SetAside<i64>,
    /// Whether runs may have become ready since the last look.
    pub(super) is_stale: bool,
    /// When the last look ended, and how long to rest after it.
    last_look: Option<(Instant, Duration)>,
    /// The jobs with ready runs that this node has no code for, and how many checks in a row have
    /// found that no other has.
    foreign: HashMap<i64, u32>,
}

impl Backlog {
    pub(super) fn next_look(&self) -> Option<Instant> {
        let (last, rest) = self.last_look?;
        Some(match self.is_stale {
            true => last + rest.min(MAX_REST),
            false => last + (rest * 10).clamp(POLL, MAX_REST),
        })
    }

    pub(super) async fn look(&mut self, shared: &Shared, tx: &mut Tx, node: i64) -> Result {
        self.is_stale = false;
        let found = heads(tx).await?;
        let jobs = job::load(&mut **tx, Vec::from_iter(found.iter().map(|it| it.0))).await?;
        let rest = REST_A_QUEUE * found.len().saturating_sub(50) as u32;
        let (mut queues, mut foreign) = (Vec::new(), HashMap::default());
        let registrations = &shared.executor.registrations;
        for (id, rank, first) in found {
            let Some(job) = jobs.get(&id) else {
                // They were enqueued while their job was being removed.
                remove_runs(tx, id).await?;
                continue;
            };
            if is_held_by_pause(rank == Rank::Forced, job.pause.is_on()) || self.set_aside.has(id) {
                continue;
            } else if !shared.has_code(job) {
                foreign.insert(id, self.foreign.get(&id).copied().unwrap_or(0));
                continue;
            }
            match job.settings().and_then(|it| runnable(registrations, it)) {
                Ok(settings) => queues.push(Queue {
                    job: id,
                    rank,
                    settings: Arc::new(settings),
                    first,
                }),
                Err(error) => self.set_aside.note(id, job.key.as_str(), None, &error),
            }
        }
        let limited = queues
            .iter()
            .filter(|it| it.settings.max_concurrency.is_some());
        let limited = limited.map(|queue| queue.job).collect();
        self.elsewhere = run::count_claimed(&mut **tx, limited, Some(node)).await?;
        (self.queues, self.foreign) = (queues, foreign);
        self.last_look = Some((Instant::now(), rest));
        Ok(())
    }

    /// Warns once of each job that has runs and no node, when two checks in a row find that.
    pub(super) async fn warn_of_orphans(&mut self, shared: &Shared, pool: &Arc<Pool>) -> Result {
        if self.foreign.is_empty() {
            return Ok(());
        }
        let mut tx = pool.work().await?;
        let jobs = job::load(&mut *tx, Vec::from_iter(self.foreign.keys().copied())).await?;
        let jobs = Vec::from_iter(jobs.into_values());
        let live = LiveCode::find(shared, &mut tx, &jobs).await?;
        tx.commit().await?;
        let mut served = HashSet::default();
        for job in &jobs {
            let checks = self.foreign.entry(job.id).or_default();
            *checks += 1;
            if live.runs(job) {
                served.insert(job.id);
            } else if *checks == 2 {
                let job = job.key.as_str();
                tracing::warn!(
                    job,
                    "runs are waiting, and no live node has this job's code"
                );
            }
        }
        self.foreign.retain(|job, _| !served.contains(job));
        Ok(())
    }
}

/// A newer program may have given the job a throttle that this one does not register.
pub(super) fn runnable(
    registrations: &Registrations,
    settings: JobSettings,
) -> Result<JobSettings, String> {
    if let Some(name) = &settings.throttle {
        registrations.throttles.require("throttle", name)?;
    }
    Ok(settings)
}

/// Each job and rank that has ready runs, with the oldest. For suspects it is the newest, which is
/// the likeliest to be what has begun to kill nodes.
async fn heads(tx: &mut Tx) -> Result<Vec<(i64, Rank, i64)>> {
    let ready = format!("FROM hostling_run WHERE {}", Status::Ready);
    let queue = format!("{ready} AND job_id = head / 16 AND rank BETWEEN head % 16 AND head % 16");
    // A job and a rank travel as one number, since a subquery gives only one.
    let heads = sql(format!(
        "WITH RECURSIVE step (head) AS (
            SELECT CAST(0 AS BIGINT) UNION ALL
            SELECT (SELECT job_id * 16 + rank {ready} AND (job_id, rank) >= (head / 16, head % 16 + 1)
                ORDER BY job_id, rank LIMIT 1)
            FROM step WHERE head IS NOT NULL
        ) SELECT head / 16, head % 16, CASE WHEN head % 16 = $1
            THEN (SELECT id {queue} ORDER BY rank DESC, id DESC LIMIT 1)
            ELSE (SELECT id {queue} ORDER BY rank, id LIMIT 1) END
        FROM step WHERE head > 0"
    ));
    tx.all(heads.bind(run::rank_code(Rank::Suspect))).await
}
