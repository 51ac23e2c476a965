//! Taking ready runs from their queues.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;

use super::backlog::Backlog;
use crate::scheduler::model::{
    AttemptResult, Ending, JobData, JobDefinition, JobSettings, MAX_DATA_BYTES, Outcome, Result,
};
use crate::scheduler::rules::fetch::{Load, Offer, Rank};
use crate::scheduler::store::db::answer::Answer;
use crate::scheduler::store::db::pool::{Pool, Tx};
use crate::scheduler::store::sql::local::claimed::{Delivery, Ended};
use crate::scheduler::store::sql::local::shared::Shared;
use crate::scheduler::store::sql::tables::job::{JobRow, Jobs};
use crate::scheduler::store::sql::tables::queue::{Head, Taking};
use crate::scheduler::store::sql::tables::run::{self, RunRow, Status};

/// The claim that each job last had runs from, so that jobs take turns.
#[derive(Default)]
pub(super) struct Turns {
    served: HashMap<i64, u64>,
    claims: u64,
}

/// What a node is about to claim.
#[derive(Default)]
pub(super) struct Claim {
    /// The queues that one statement can take from: by rank, whether their runs begin at once, and
    /// roughly how many there are.
    groups: BTreeMap<(Rank, bool, usize), Vec<(Head, usize)>>,
    /// The settings that it was planned by.
    pub(super) jobs: HashMap<i64, Arc<JobSettings>>,
    bytes: usize,
    answers: Vec<Answer>,
}

/// A claimed run, with its data unless that is in `hostling_data`.
type Taken = (RunRow, Option<String>);

impl Claim {
    pub(super) fn plan(shared: &Shared, backlog: &mut Backlog, turns: &Turns, load: Load) -> Self {
        let mut queues = Vec::from_iter(&mut backlog.open);
        queues.sort_by_cached_key(|((job, rank), queue)| match rank {
            Rank::Suspect => (*rank, None, -queue.cursor.first),
            _ => (*rank, turns.served.get(job).copied(), queue.cursor.first),
        });
        let offers = shared.executor.inspect(|executor| {
            Vec::from_iter(queues.iter().map(|((job, rank), queue)| {
                let refuses = |name| executor.admission.refuses(name, rank.priority());
                Offer {
                    job: *job,
                    rank: *rank,
                    settings: &queue.settings,
                    share: queue.cursor.share,
                    elsewhere: backlog.elsewhere.get(job).copied().unwrap_or(0),
                    is_refused: queue.settings.throttle.as_deref().is_some_and(refuses),
                }
            }))
        });
        let mut claim = Self {
            bytes: load.byte_budget(),
            ..Self::default()
        };
        let plan = load.plan(&offers);
        if let Some(rank) = plan.left_out {
            shared.claimed.give_back(|fetched, job| {
                job.settings.throttle.is_none() && Rank::of(&fetched.row.run) > rank
            });
        }
        for grant in plan.grants {
            let (id, queue) = &mut queues[grant.offer];
            queue.cursor.share = usize::MAX;
            claim.jobs.insert(id.0, queue.settings.clone());
            let group = (id.1, grant.starts_now, grant.runs.next_power_of_two());
            (claim.groups.entry(group).or_default()).push((queue.head(**id), grant.runs));
        }
        claim
    }

    pub(super) fn heads(&self) -> impl Iterator<Item = Head> {
        self.groups.values().flatten().map(|&(head, _)| head)
    }

    /// Queues its statements. The transaction must have locked its jobs.
    pub(super) async fn queue(&mut self, tx: &mut Tx, node: i64) -> Result {
        let bytes = (self.bytes / self.groups.len().max(1)).max(self.bytes.min(MAX_DATA_BYTES));
        for (&(rank, starts_now, _), heads) in &self.groups {
            let taking = Taking {
                rank,
                heads,
                node,
                status: if starts_now {
                    Status::Running
                } else {
                    Status::Fetched
                },
                now: tx.now,
                bytes,
            };
            let take = taking.statement(tx.dialect());
            self.answers.push(tx.queue_batch(take).await?);
        }
        Ok(())
    }

    /// Hands the runs over once the claim is committed, and says whether there were any.
    pub(super) async fn deliver(
        self,
        shared: &Shared,
        pool: &Arc<Pool>,
        backlog: &mut Backlog,
        turns: &mut Turns,
        rows: &Jobs,
    ) -> Result<bool> {
        let mut jobs = HashMap::default();
        for (id, planned) in self.jobs {
            // Runs that were claimed by other settings go back.
            let settings = backlog.learn(shared, id, rows.get(&id));
            if let Some(row) = rows.get(&id).filter(|_| settings == Some(planned.clone())) {
                match definition(shared, row, planned) {
                    Ok(job) => _ = jobs.insert(id, Arc::new(job)),
                    Err(error) => backlog.set_aside.note(id, row.key.as_str(), None, &error),
                }
            }
        }
        let mut taken = Vec::<Taken>::new();
        for answer in self.answers {
            taken.extend(answer.rows()?);
        }
        if turns.served.len() > 2 * backlog.open.len() + 10_000 {
            turns.served.clear();
        }
        turns.claims += 1;
        (turns.served).extend(taken.iter().map(|(row, _)| (row.job, turns.claims)));
        let has_any = !taken.is_empty();
        hand_over(shared, pool, taken, jobs).await.map(|()| has_any)
    }
}

fn definition(
    shared: &Shared,
    row: &JobRow,
    settings: Arc<JobSettings>,
) -> Result<JobDefinition, String> {
    Ok(JobDefinition {
        has_service: (shared.catalog.get(&row.key)).is_some_and(|it| it.has_service),
        ..row.definition_with(settings)?
    })
}

/// Large data is read outside the claim, so that no lock is held while it travels.
async fn hand_over(
    shared: &Shared,
    pool: &Arc<Pool>,
    taken: Vec<Taken>,
    jobs: HashMap<i64, Arc<JobDefinition>>,
) -> Result {
    let mut large = HashMap::default();
    if taken.iter().any(|(row, _)| row.size > 0) {
        let mut tx = pool.quick().await?;
        let data = run::select_large_data(taken.iter().map(|(row, _)| row));
        let data = tx.queue(data).await?;
        tx.commit().await?;
        large.extend(data.rows::<(i64, String)>()?);
    }
    let mut deliveries = HashMap::default();
    for (row, data) in taken {
        let Some(job) = jobs.get(&row.job) else {
            let result = AttemptResult::NotBegun;
            shared.claimed.add_ended([Ended { row, result }]);
            continue;
        };
        let data = match data.or_else(|| large.remove(&row.id())) {
            None if row.size > 0 => Err("it is missing".into()),
            data => JobData::decode(data.as_deref()).map_err(|error| error.to_string()),
        };
        match data {
            Ok(data) => {
                let delivery = deliveries
                    .entry(row.job)
                    .or_insert_with(|| Delivery::of(job));
                delivery.runs.push((row, data));
            }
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
