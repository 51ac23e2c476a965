//! Claiming from the partitions whose turns have come.
//!
//! A claim takes three round trips under the jobs' locks: to take the turns, to read the first runs of
//! each partition, and to claim the runs that `rules::partition_claim` chooses.

use std::collections::BTreeSet;

use foldhash::HashMap;

use super::known_queues::KnownQueues;
use crate::scheduler::model::{JobSettings, PartitionKey, Result, RunId};
use crate::scheduler::rules::fetch::Rank;
use crate::scheduler::rules::limits::{is_held_by_pause, job_room};
use crate::scheduler::rules::partition::PartitionPolicy;
use crate::scheduler::rules::partition_claim::{FirstRun, PartitionClaim};
use crate::scheduler::store::db::answer::Answer;
use crate::scheduler::store::db::change_log::LogPosition;
use crate::scheduler::store::db::dialect::SqlDialect;
use crate::scheduler::store::db::pool::Tx;
use crate::scheduler::store::db::ranges::OPEN;
use crate::scheduler::store::db::row::{FromRow, Row};
use crate::scheduler::store::db::statement::{Batch, rows, sql};
use crate::scheduler::store::sql::tables::claim::{self, ClaimTerms};
use crate::scheduler::store::sql::tables::epoch;
use crate::scheduler::store::sql::tables::job::{JobRow, LockedJobs};
use crate::scheduler::store::sql::tables::queue::{Head, QueueId, QueueKind};
use crate::scheduler::store::sql::tables::run::{IN_TURN, Status, rank_code};
use crate::scheduler::store::sql::tables::span::Span;
use crate::scheduler::store::sql::tables::turn::{self, TurnRow};

/// How many runs a node wants from one queue of partitions.
pub(super) struct Wanted {
    pub(super) head: Head,
    pub(super) runs: usize,
    pub(super) status: Status,
}

/// The node that claims.
#[derive(Clone, Copy)]
pub(super) struct Claimant<'a> {
    pub(super) node: i64,
    pub(super) known: &'a KnownQueues,
    /// How far the node has read the change log.
    pub(super) position: Option<&'a LogPosition>,
}

/// A job, one of its ordered partitions, and the id of its oldest run.
pub(super) type OldestRun = (i64, PartitionKey, i64);

/// The partitions that have been taken out of one queue.
struct PartitionBatch<'a> {
    wanted: &'a Wanted,
    settings: JobSettings,
    /// One turn for each partition, in order.
    turns: Vec<TurnRow>,
    /// The most runs to claim from each partition.
    each: usize,
    first_runs: Answer,
}

/// How many runs of a job are claimed, by any node.
#[derive(Default)]
struct Claimed {
    all: usize,
    by_partition: HashMap<PartitionKey, usize>,
}

/// Returns the answers that will hold the claimed runs. `locks` must have locked the jobs. The entries
/// added to `oldest` are valid only once the transaction has committed.
pub(super) async fn claim(
    tx: &mut Tx,
    locks: &mut LockedJobs,
    wanted: &[Wanted],
    claimant @ Claimant { node, known, .. }: Claimant<'_>,
    mut bytes: usize,
    oldest: &mut Vec<OldestRun>,
) -> Result<Vec<(ClaimTerms, Answer)>> {
    let ids = BTreeSet::from_iter(wanted.iter().map(|it| it.head.queue.job));
    let mut taken = Vec::new();
    for Wanted { head, runs, .. } in wanted {
        let (QueueId { job, rank, .. }, first) = (head.queue, head.range.start);
        let earliest = known.turns_of(job).fold(first, i64::min);
        let take = turn::take(tx.dialect(), (job, rank), (first, tx.now), earliest, *runs);
        taken.push(tx.queue(take).await?);
    }
    let own = sql(format!(
        "SELECT id FROM hostling_node WHERE id = $1 {}",
        tx.dialect().for_key_share
    ));
    let own = tx.queue(own.bind(node)).await?;
    let mut claimed = count_claimed(tx, ids).await?;
    let (jobs, is_live) = (locks.rows()?, !own.rows::<i64>()?.is_empty());

    let (mut batches, mut requeued) = (Vec::new(), Vec::new());
    for (wanted, turns) in wanted.iter().zip(each_partition_once(taken)?) {
        let job = jobs.get(&wanted.head.queue.job);
        match job.and_then(|job| settings_if_open(job, wanted.head.queue.rank)) {
            Some(settings) if is_live => {
                batches.push(PartitionBatch::read(tx, claimant, wanted, settings, turns).await?)
            }
            _ => requeued.extend(turns.into_iter().filter(|_| job.is_some())),
        }
    }
    // Rate limits must be charged at a time after the wait for the locks.
    tx.read_clock().await?;

    let mut answers = Vec::new();
    for batch in batches {
        let (QueueId { job, rank, .. }, status) = (batch.wanted.head.queue, batch.wanted.status);
        let terms = ClaimTerms {
            rank,
            node,
            status,
            now: tx.now,
        };
        let mut chosen = batch.serve(
            tx,
            claimed.entry(job).or_default(),
            &mut bytes,
            &mut requeued,
            oldest,
        )?;
        let claim = sql(format!(
            "UPDATE hostling_run SET node_id = $1, state = $2, started_at = $3, epoch = {}
            WHERE {} {}",
            epoch::of("$4"),
            (tx.dialect()).rows_for_each("{rows}", ("hostling_run", "id"), &Span::covers("id")),
            claim::returning(tx.dialect(), "$5")
        ));
        let claim = claim.bind(node).bind(status as i64).bind(tx.now);
        let claim = claim.bind(job).bind(rank_code(rank));
        chosen.sort_unstable();
        let spans = Span::all_of(chosen.iter().map(|id| id.number() as i64));
        let claim = Span::rows(&spans).within(claim);
        answers.push((terms, tx.queue_batch(claim).await?));
    }
    (requeued.iter()).for_each(|turn| turn.announce(&mut tx.log));
    turn::add(&mut **tx, requeued).await?;
    Ok(answers)
}

/// Merges each partition's turns, with their rate-limit state, into the first queue that took one.
fn each_partition_once(taken: Vec<Answer>) -> Result<Vec<Vec<TurnRow>>> {
    let (mut queues, mut owners) = (Vec::<Vec<TurnRow>>::new(), HashMap::default());
    for (index, rows) in taken.into_iter().enumerate() {
        queues.push(Vec::new());
        for turn in rows.rows::<TurnRow>()? {
            queues[*owners.entry((turn.job, turn.key.clone())).or_insert(index)].push(turn);
        }
    }
    Ok(Vec::from_iter(
        queues.into_iter().map(|turns| turn::merge(turns, |_| ())),
    ))
}

fn settings_if_open(job: &JobRow, rank: Rank) -> Option<JobSettings> {
    let is_held = is_held_by_pause(rank == Rank::Forced, job.pause.is_on());
    job.settings().ok().filter(|_| !is_held)
}

async fn count_claimed(tx: &mut Tx, jobs: BTreeSet<i64>) -> Result<HashMap<i64, Claimed>> {
    let count = sql(format!(
        "SELECT job_id, partition_key, count(*) FROM hostling_run WHERE {} GROUP BY job_id, partition_key",
        epoch::claimed_of_listed(tx)
    ));
    let count = count.list(jobs);
    let mut claimed = HashMap::<i64, Claimed>::default();
    for (job, key, runs) in tx.all::<(i64, Option<String>, usize)>(count).await? {
        let job = claimed.entry(job).or_default();
        job.all += runs;
        job.by_partition.extend(key.map(|key| (key.into(), runs)));
    }
    Ok(claimed)
}

impl<'a> PartitionBatch<'a> {
    /// Queues the statement that reads the partitions' first runs.
    async fn read(
        tx: &mut Tx,
        claimant: Claimant<'_>,
        wanted: &'a Wanted,
        settings: JobSettings,
        turns: Vec<TurnRow>,
    ) -> Result<Self> {
        let policy = PartitionPolicy::of(&settings);
        let each =
            (wanted.runs.div_ceil(turns.len().max(1))).min(job_room(policy.max_concurrency, 0));
        let job = wanted.head.queue.job;
        let select = match policy.is_ordered {
            true => oldest_runs(tx, claimant, job, &turns, each + 1),
            false => first_ready_runs(tx.dialect(), job, &turns, each + 1),
        };
        let first_runs = tx.queue_batch(select).await?;
        Ok(Self {
            wanted,
            settings,
            turns,
            each,
            first_runs,
        })
    }

    fn serve(
        self,
        tx: &Tx,
        claimed: &mut Claimed,
        bytes: &mut usize,
        requeued: &mut Vec<TurnRow>,
        oldest: &mut Vec<OldestRun>,
    ) -> Result<Vec<RunId>> {
        let mut first_runs = HashMap::<String, Vec<FirstRun>>::default();
        for (key, run) in self.first_runs.rows()? {
            first_runs.entry(key).or_default().push(run);
        }
        let mut serving = PartitionClaim {
            policy: PartitionPolicy::of(&self.settings),
            rank: self.wanted.head.queue.rank,
            now: tx.now,
            each: self.each,
            runs_left: (self.wanted.runs).min(job_room(self.settings.max_concurrency, claimed.all)),
            bytes_left: *bytes,
            chosen: Vec::new(),
        };
        for mut turn in self.turns {
            let running = claimed.by_partition.entry(turn.key.clone()).or_default();
            turn.position.load.running = *running;
            let runs = first_runs.remove(&*turn.key).unwrap_or_default();
            // Only if no run is claimed: a claimed run is older, and may yet be queued again.
            if serving.policy.is_ordered && *running == 0 {
                let first = runs.iter().map(|run| run.id.number() as i64).min();
                oldest.extend(first.map(|first| (turn.job, turn.key.clone(), first)));
            }
            let is_requeued = serving.serve(&mut turn.position, runs);
            *running = std::mem::take(&mut turn.position.load.running);
            requeued.extend(is_requeued.then_some(turn));
        }
        (claimed.all, *bytes) = (claimed.all + serving.chosen.len(), serving.bytes_left);
        Ok(serving.chosen)
    }
}

/// Selects each `wanted.key` with the [`FirstRun`]s that the rest of a `SELECT` finds for it.
fn select_first(dialect: &SqlDialect, runs: &str) -> String {
    let tables =
        (dialect.runs_for_each.replace("{outer}", "{rows} AS wanted")).replace("{inner}", runs);
    format!("SELECT wanted.key, head.id, head.state, head.rank, head.size FROM {tables}")
}

/// Selects up to `most` ready runs in each rank of each partition.
fn first_ready_runs(dialect: &SqlDialect, job: i64, turns: &[TurnRow], most: usize) -> Batch {
    let runs = format!(
        "FROM hostling_run WHERE {IN_TURN} AND job_id = $1 AND partition_key = wanted.key
            AND rank BETWEEN wanted.rank AND wanted.rank AND (rank, id) >= (wanted.rank, wanted.first)
        ORDER BY rank, id LIMIT $2"
    );
    let starts = turns
        .iter()
        .flat_map(|turn| turn.starts().map(move |start| (&turn.key, start)));
    rows(&Vec::from_iter(starts))
        .column("key", |(key, _)| key.as_str())
        .column("rank", |(_, start)| start.0)
        .column("first", |(_, start)| start.1)
        .within(sql(select_first(dialect, &runs)).bind(job).bind(most))
}

/// Selects the oldest runs of each ordered partition, up to `most`. The scan starts at the oldest run
/// that the node knows of, or at an earlier one in the part of the log that it has not read.
fn oldest_runs(tx: &Tx, claimant: Claimant<'_>, job: i64, turns: &[TurnRow], most: usize) -> Batch {
    let (dialect, end) = (tx.dialect(), LogPosition::END);
    let position = claimant.position.filter(|it| it.is_current(tx.server()));
    let select = position.unwrap_or(&end).unread(dialect, |unread| {
        let first = format!(
            "{}(wanted.first, (SELECT coalesce(min(first), {OPEN}) FROM {unread}
                WHERE job_id = $3 AND rank >= {} AND bound = {OPEN}))",
            dialect.least,
            QueueKind::RunsInPartitions as i64
        );
        select_first(
            dialect,
            &(turn::runs_in_order("$3", "wanted.key", &first) + " LIMIT $4"),
        )
    });
    let first =
        |turn: &TurnRow| position.map_or(0, |_| claimant.known.oldest_runs.first(job, &turn.key));
    (rows(turns).column("key", |turn| turn.key.as_str()))
        .column("first", first)
        .within(select.bind(job).bind(most))
}

impl FromRow for FirstRun {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self {
            id: RunId::stored(row.get()?),
            is_ready: row.get::<Status>()? == Status::InPartition,
            rank: row.get()?,
            size: row.get::<Option<_>>()?.unwrap_or(0),
        })
    }
}
