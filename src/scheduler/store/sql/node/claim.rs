//! Taking ready runs from the queue.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use tokio::time::Instant;

use super::backlog::{Backlog, Queue, runnable};
use crate::scheduler::model::{
    AttemptResult, Ending, JobData, JobDefinition, JobSettings, MAX_DATA_BYTES, Outcome, Result,
};
use crate::scheduler::rules::fetch::{Grant, Load, Offer, Rank};
use crate::scheduler::rules::limits::{is_held_by_pause, job_room};
use crate::scheduler::store::sql::db::pool::{Pool, Tx};
use crate::scheduler::store::sql::db::statement::sql;
use crate::scheduler::store::sql::local::claimed::{Delivery, Ended};
use crate::scheduler::store::sql::local::shared::Shared;
use crate::scheduler::store::sql::tables::job::{self, JobRow};
use crate::scheduler::store::sql::tables::run::{self, RunRow, Status, rank_code};

#[derive(Default)]
pub(super) struct Claimer {
    pub(super) backlog: Backlog,
    pub(super) has_peers: bool,
    /// The claim that each job last had runs from, so that jobs take turns.
    served: HashMap<i64, u64>,
    claims: u64,
}

/// A claimed run, with its data unless that is in `hostling_data`.
type Taken = (RunRow, Option<String>);

impl Claimer {
    /// Claims what there is room for, and says whether another claim might find more.
    pub(super) async fn claim(
        &mut self,
        shared: &Shared,
        pool: &Arc<Pool>,
        node: i64,
    ) -> Result<bool> {
        let mut tx = None;
        if (self.backlog.next_look()).is_none_or(|time| time <= Instant::now()) {
            let tx = tx.insert(pool.work().await?);
            self.backlog.look(shared, tx, node).await?;
        }
        let load = shared.claimed.take_load();
        let budget = load.byte_budget();
        let mut grants = self.plan(shared, load);
        let mut tx = match tx {
            Some(tx) if grants.is_empty() => return tx.commit().await.map(|()| false),
            None if grants.is_empty() => return Ok(false),
            Some(tx) => tx,
            None => pool.work().await?,
        };
        let jobs = self.lock_jobs(shared, &mut tx, &mut grants).await?;
        let (taken, is_all_small) = self.take(&mut tx, &grants, node, budget).await?;
        tx.commit().await?;
        let has_more = is_all_small || !taken.is_empty();
        self.note_served(&grants, &taken, is_all_small);
        deliver(shared, pool, taken, jobs).await?;
        Ok(has_more && !self.backlog.queues.is_empty())
    }

    fn plan(&mut self, shared: &Shared, mut load: Load) -> Vec<Grant> {
        let Backlog {
            queues, elsewhere, ..
        } = &mut self.backlog;
        queues.sort_by_cached_key(|queue| match queue.rank {
            Rank::Suspect => (queue.rank, None, -queue.first),
            _ => (
                queue.rank,
                self.served.get(&queue.job).copied(),
                queue.first,
            ),
        });
        let offers = shared.executor.inspect(|executor| {
            let offer = |queue: &'_ Queue| {
                let throttle = queue.settings.throttle.as_deref();
                let refuses = |name| executor.admission.refuses(name, queue.rank.priority());
                throttle.is_some_and(refuses)
            };
            Vec::from_iter(queues.iter().map(|queue| Offer {
                job: queue.job,
                rank: queue.rank,
                settings: &queue.settings,
                elsewhere: elsewhere.get(&queue.job).copied().unwrap_or(0),
                is_refused: offer(queue),
            }))
        });
        load.has_peers = self.has_peers;
        let plan = load.plan(&offers);
        if let Some(rank) = plan.left_out {
            shared.claimed.give_back(|fetched, job| {
                job.settings.throttle.is_none() && Rank::of(&fetched.row.run) > rank
            });
        }
        plan.grants
    }

    /// Cuts the grants to what the jobs allow. Only what is read under their locks can be trusted.
    async fn lock_jobs(
        &mut self,
        shared: &Shared,
        tx: &mut Tx,
        grants: &mut [Grant],
    ) -> Result<HashMap<i64, Arc<JobDefinition>>> {
        let Backlog { queues, .. } = &self.backlog;
        let rows = job::lock(
            tx,
            Vec::from_iter(grants.iter().map(|it| queues[it.offer].job)),
        )
        .await?;
        let mut jobs = HashMap::default();
        for row in rows.values() {
            match definition(shared, row) {
                Ok(job) => jobs.extend(job.map(|job| (row.id, Arc::new(job)))),
                Err(error) => (self.backlog.set_aside).note(row.id, row.key.as_str(), None, &error),
            }
        }
        let limited = jobs
            .iter()
            .filter(|(_, job)| job.settings.max_concurrency.is_some());
        let mut claimed =
            run::count_claimed(&mut **tx, limited.map(|it| *it.0).collect(), None).await?;
        for grant in grants {
            let queue = &mut self.backlog.queues[grant.offer];
            let is_paused = rows.get(&queue.job).is_some_and(|row| row.pause.is_on());
            let is_held = is_held_by_pause(queue.rank == Rank::Forced, is_paused);
            let job = jobs.get(&queue.job).filter(|_| !is_held);
            // One that was planned by other settings is left for the next look.
            let Some(job) = job.filter(|job| job.settings == queue.settings) else {
                self.backlog.is_stale |= job.is_some();
                grant.runs = 0;
                continue;
            };
            let claimed = claimed.entry(queue.job).or_default();
            grant.runs = grant
                .runs
                .min(job_room(job.settings.max_concurrency, *claimed));
            *claimed += grant.runs;
        }
        Ok(jobs)
    }

    /// Claims the granted runs. Also says whether none was passed over for the size of its data.
    async fn take(
        &self,
        tx: &mut Tx,
        grants: &[Grant],
        node: i64,
        mut budget: usize,
    ) -> Result<(Vec<Taken>, bool)> {
        let mut alike = BTreeMap::<_, Vec<&Queue>>::new();
        for grant in grants.iter().filter(|grant| grant.runs > 0) {
            let queue = &self.backlog.queues[grant.offer];
            let shape = (queue.rank, grant.runs, grant.starts_now);
            alike.entry(shape).or_default().push(queue);
        }
        let head = format!(
            "FROM hostling_run WHERE {} AND job_id = wanted.value
                AND rank BETWEEN $3 AND $3 AND (rank, id) >= ($3, $4) ORDER BY rank, id LIMIT $5",
            Status::Ready
        );
        let take = format!(
            "UPDATE hostling_run SET state = $6, node_id = $7, started_at = $8 WHERE {}
            RETURNING {}, data",
            tx.dialect().heads_of_queues.replace("{head}", &head),
            RunRow::COLUMNS,
        );
        let mut taken = Vec::<Taken>::new();
        for ((rank, runs, starts_now), queues) in alike {
            let status = if starts_now {
                Status::Running
            } else {
                Status::Fetched
            };
            let first = queues.iter().map(|queue| queue.first).min();
            let take = sql(take.clone()).list(queues.iter().map(|queue| queue.job));
            let take = take
                .bind(budget)
                .bind(rank_code(rank))
                .bind(first)
                .bind(runs);
            let take = take.bind(status as i64).bind(node).bind(tx.now);
            let rows: Vec<Taken> = tx.all(take).await?;
            budget -= rows.iter().map(|(row, _)| row.size).sum::<usize>();
            taken.extend(rows);
        }
        Ok((taken, budget >= MAX_DATA_BYTES))
    }

    /// Drops the queues that gave less than was asked for, until the next look.
    fn note_served(&mut self, grants: &[Grant], taken: &[Taken], is_all_small: bool) {
        let backlog = &mut self.backlog;
        if self.served.len() > 2 * backlog.queues.len() + 10_000 {
            self.served.clear();
        }
        self.claims += 1;
        let mut counts = HashMap::<_, (usize, i64)>::default();
        for (row, _) in taken {
            let (count, last) = counts.entry((row.job, Rank::of(&row.run))).or_default();
            (*count, *last) = (*count + 1, row.id().max(*last));
        }
        for grant in grants.iter().rev() {
            let queue = &mut backlog.queues[grant.offer];
            let (count, last) = counts
                .get(&(queue.job, queue.rank))
                .copied()
                .unwrap_or_default();
            self.served
                .extend((count > 0).then_some((queue.job, self.claims)));
            backlog.is_stale |= queue.rank == Rank::Suspect && count > 0;
            if grant.runs == 0 || (is_all_small && count < grant.runs) {
                backlog.queues.swap_remove(grant.offer);
            } else if is_all_small {
                queue.first = last + 1;
            }
        }
    }
}

/// `None` if this node may not run it.
fn definition(shared: &Shared, row: &JobRow) -> Result<Option<JobDefinition>, String> {
    let registrations = &shared.executor.registrations;
    if !shared.has_code(row) {
        return Ok(None);
    }
    let job = row.definition()?;
    runnable(registrations, JobSettings::clone(&job.settings))?;
    let has_service = shared
        .catalog
        .get(&row.key)
        .is_some_and(|it| it.has_service);
    Ok(Some(JobDefinition { has_service, ..job }))
}

/// Hands the runs over with their data, which is read outside the claim so that it holds no lock.
async fn deliver(
    shared: &Shared,
    pool: &Arc<Pool>,
    taken: Vec<Taken>,
    jobs: HashMap<i64, Arc<JobDefinition>>,
) -> Result {
    let mut large = HashMap::default();
    if taken.iter().any(|(row, _)| row.size > 0) {
        let mut tx = pool.work().await?;
        large = run::large_data(&mut *tx, taken.iter().map(|(row, _)| row).collect()).await?;
        tx.commit().await?;
    }
    let mut deliveries = HashMap::default();
    for (row, data) in taken {
        let data = data.or_else(|| large.remove(&row.id()));
        let data = match data {
            None if row.size > 0 => Err("it is missing".into()),
            data => JobData::decode(data.as_deref()).map_err(|error| error.to_string()),
        };
        let job = &jobs[&row.job];
        match data {
            Ok(data) => (deliveries
                .entry(row.job)
                .or_insert_with(|| Delivery::of(job)))
            .runs
            .push((row, data)),
            Err(error) => {
                let failure = Outcome::Failed(format!("its data cannot be read: {error}"));
                let ending = Ending::bare(failure, shared.executor.clock.now());
                shared.executor.reporter.ended(&job.key, &row.run, &ending);
                let result = AttemptResult::Ended(ending);
                shared.claimed.add_ended([Ended { row, result }]);
            }
        }
    }
    shared.claimed.receive(deliveries.into_iter().collect());
    Ok(())
}
