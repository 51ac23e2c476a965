//! Taking ready runs from their queues.

use std::collections::BTreeMap;
use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;

use super::known_queues::{KnownQueue, KnownQueues};
use super::partitions::{self, Claimant, OldestRun, Wanted};
use crate::scheduler::model::{AttemptResult, Input, JobDefinition, JobSettings, Result};
use crate::scheduler::rules::fetch::{JobLoad, Load, Offer, Rank};
use crate::scheduler::store::db::answer::Answer;
use crate::scheduler::store::db::pool::{Pool, Tx};
use crate::scheduler::store::db::ranges::OPEN;
use crate::scheduler::store::sql::local::claimed::{ClaimedBatch, EndedClaim};
use crate::scheduler::store::sql::local::shared::SharedStore;
use crate::scheduler::store::sql::tables::claim::{ClaimRequest, ClaimTerms, ClaimedRun};
use crate::scheduler::store::sql::tables::job::{JobRow, Jobs, LockedJobs};
use crate::scheduler::store::sql::tables::queue::{Head, QueueId, QueueKind};
use crate::scheduler::store::sql::tables::run::{self, Status};

/// Lets jobs take turns.
#[derive(Default)]
pub(super) struct LastServed {
    /// For each job: the number of the last claim that took runs from it, and whether its partitioned
    /// runs go first next time.
    jobs: HashMap<i64, (u64, bool)>,
    claims: u64,
    /// The loads that the last plan kept for the next.
    kept_loads: HashMap<i64, JobLoad>,
}

/// The key that groups ranges into one statement: their rank, whether they are open-ended, whether
/// their runs begin at once, and roughly how many runs are wanted.
type Group = (Rank, bool, Status, usize);

/// What a node is about to claim.
#[derive(Default)]
pub(super) struct ClaimPlan {
    groups: BTreeMap<Group, Vec<(Head, usize)>>,
    partitions: Vec<Wanted>,
    /// When the earliest partition that is waiting for a set time may next start a run.
    pub(super) next_turn: Option<Timestamp>,
    /// The settings of each job, as they were when the claim was planned.
    pub(super) jobs: HashMap<i64, Arc<JobSettings>>,
    bytes: usize,
    answers: Vec<(ClaimTerms, Answer)>,
    oldest_runs: Vec<OldestRun>,
}

impl ClaimPlan {
    /// `now` is the database's time, as far as that is known.
    pub(super) fn plan(
        shared: &SharedStore,
        known: &mut KnownQueues,
        last_served: &mut LastServed,
        mut load: Load,
        now: Timestamp,
    ) -> Self {
        let is_early = |(id, queue): &(&QueueId, &mut KnownQueue)| {
            id.kind == QueueKind::Turns && queue.cursor.first() > now.as_microsecond()
        };
        let (early, mut queues): (Vec<_>, Vec<_>) = known.open.iter_mut().partition(is_early);
        let next_turn = early.iter().map(|(_, queue)| queue.cursor.first()).min();
        queues.sort_by_cached_key(|(id, queue)| {
            let (served, is_partitions_turn) = last_served.jobs.get(&id.job).copied().unzip();
            let is_second = (id.kind == QueueKind::Turns) != (is_partitions_turn == Some(true));
            match id.rank {
                Rank::Suspect => (id.rank, None, false, -queue.cursor.first()),
                _ => (id.rank, served, is_second, queue.cursor.first()),
            }
        });
        let offers = shared.executor.inspect(|executor| {
            Vec::from_iter(queues.iter().map(|(id, queue)| {
                let refuses = |name| executor.admission.refuses(name, id.rank.priority());
                Offer {
                    job: id.job,
                    rank: id.rank,
                    settings: &queue.settings,
                    is_partitioned: id.kind == QueueKind::Turns,
                    share: queue.cursor.share,
                    has_backlog: queue.cursor.has_backlog,
                    elsewhere: known.elsewhere.get(&id.job).copied().unwrap_or(0),
                    is_refused: queue.settings.throttle.as_deref().is_some_and(refuses),
                }
            }))
        });
        let mut claim = Self {
            next_turn: next_turn.and_then(|it| Timestamp::from_microsecond(it).ok()),
            bytes: load.byte_budget(),
            ..Self::default()
        };
        for (job, last) in last_served.kept_loads.drain() {
            load.jobs.entry(job).or_insert(last);
        }
        let plan = load.plan(&offers);
        last_served.kept_loads = plan.kept_loads;
        if let Some(rank) = plan.left_out {
            shared.claimed.give_back(|fetched, job| {
                job.settings.throttle.is_none() && Rank::of(&fetched.row.run) > rank
            });
        }
        for grant in plan.grants {
            let (id, queue) = &mut queues[grant.offer];
            (queue.cursor.share, queue.cursor.has_backlog) = (usize::MAX, true);
            claim.jobs.insert(id.job, queue.settings.clone());
            let status = if grant.starts_now {
                Status::Running
            } else {
                Status::Fetched
            };
            claim.take_from(queue.heads(**id), grant.runs, status);
        }
        claim
    }

    /// Divides `total` runs among a queue's ranges, oldest first.
    fn take_from(&mut self, heads: impl Iterator<Item = Head>, total: usize, status: Status) {
        let mut taken = 0;
        for mut head in heads {
            let runs = (total - taken).min(head.range.end.abs_diff(head.range.start) as usize);
            let is_open = head.range.end == OPEN;
            if runs == 0 {
                break;
            } else if head.queue.kind == QueueKind::Turns {
                self.partitions.push(Wanted { head, runs, status });
            } else {
                // A statement cannot see its own claims, so lower the limit by them. Open ranges are
                // claimed by a later statement.
                let unseen = if is_open { 0 } else { taken as u32 };
                head.limit = head.limit.map(|limit| limit.saturating_sub(unseen));
                let group = (head.queue.rank, is_open, status, total.next_power_of_two());
                self.groups.entry(group).or_default().push((head, runs));
            }
            taken += runs;
        }
    }

    pub(super) fn has_partitions(&self) -> bool {
        !self.partitions.is_empty()
    }

    /// The queue of each range that the plan claims from.
    pub(super) fn queues(&self) -> impl Iterator<Item = QueueId> {
        let of_runs = self.groups.values().flatten().map(|(head, _)| head.queue);
        of_runs.chain(self.partitions.iter().map(|it| it.head.queue))
    }

    /// Queues the claim's statements. `locks` must have locked the plan's jobs.
    pub(super) async fn queue(
        &mut self,
        tx: &mut Tx,
        locks: &mut LockedJobs,
        claimant: Claimant<'_>,
    ) -> Result {
        let bytes = (self.bytes / self.groups.len().max(1)).max(self.bytes.min(Input::MAX_BYTES));
        for (&(rank, _, status, _), heads) in &self.groups {
            let terms = ClaimTerms {
                rank,
                node: claimant.node,
                status,
                now: tx.now,
            };
            let take = ClaimRequest {
                terms,
                heads,
                bytes,
            }
            .statement(tx.dialect());
            self.answers.push((terms, tx.queue_batch(take).await?));
        }
        if self.has_partitions() {
            let (wanted, oldest) = (&self.partitions, &mut self.oldest_runs);
            let answers =
                partitions::claim(tx, locks, wanted, claimant, self.bytes, oldest).await?;
            self.answers.extend(answers);
        }
        Ok(())
    }

    /// After the commit, hands the claimed runs to the executor. Returns whether there were any.
    pub(super) async fn deliver(
        self,
        shared: &SharedStore,
        pool: &Arc<Pool>,
        known: &mut KnownQueues,
        last_served: &mut LastServed,
        rows: &Jobs,
    ) -> Result<bool> {
        for (job, key, oldest) in self.oldest_runs {
            known.oldest_runs.note(job, key, oldest);
        }
        let mut jobs = HashMap::default();
        for (id, planned) in self.jobs {
            // If the job's settings have changed since the plan, its runs are released again.
            let settings = known.learn(shared, id, rows.get(&id));
            if let Some(row) = rows.get(&id).filter(|_| settings == Some(planned.clone())) {
                match definition(shared, row, planned) {
                    Ok(job) => _ = jobs.insert(id, Arc::new(job)),
                    Err(error) => known.set_aside.note(id, row.key.as_str(), None, &error),
                }
            }
        }
        let mut taken = Vec::new();
        for (terms, answer) in self.answers {
            terms.read(answer, &mut taken)?;
        }
        if last_served.jobs.len() > 2 * known.open.len() + 10_000 {
            last_served.jobs.clear();
        }
        last_served.claims += 1;
        (last_served.jobs).extend(
            taken
                .iter()
                .map(|(row, _)| (row.job, (last_served.claims, row.run.partition.is_none()))),
        );
        let has_any = !taken.is_empty();
        hand_over(shared, pool, taken, jobs).await.map(|()| has_any)
    }
}

fn definition(
    shared: &SharedStore,
    row: &JobRow,
    settings: Arc<JobSettings>,
) -> Result<JobDefinition, String> {
    Ok(JobDefinition {
        has_service: (shared.catalog.get(&row.key)).is_some_and(|it| it.has_service),
        ..row.definition_with(settings)?
    })
}

/// Large data is read after the claim has committed, so that no lock is held during the transfer.
async fn hand_over(
    shared: &SharedStore,
    pool: &Arc<Pool>,
    taken: Vec<ClaimedRun>,
    jobs: HashMap<i64, Arc<JobDefinition>>,
) -> Result {
    let mut large = HashMap::default();
    if taken.iter().any(|(row, _)| row.is_large()) {
        let select = run::select_large_data(taken.iter().map(|(row, _)| &**row));
        large.extend(pool.read::<(i64, String)>(select).await?);
    }
    let mut deliveries = HashMap::default();
    for (row, data) in taken {
        let Some(job) = jobs.get(&row.job) else {
            let result = AttemptResult::NotBegun;
            shared.claimed.add_ended([EndedClaim { row, result }]);
            continue;
        };
        let data = data.or_else(|| large.remove(&row.id()));
        let delivery = deliveries.entry(row.job);
        (delivery.or_insert_with(|| ClaimedBatch::of(job)).runs).push((row, data));
    }
    shared.claimed.receive(deliveries.into_iter().collect());
    Ok(())
}
