//! Serving the partitions whose turns have come.
//!
//! It takes three round trips under the jobs' locks: for the turns, for the first runs of each
//! partition, and to claim those that the rule lets start.

use std::collections::BTreeSet;

use foldhash::HashMap;
use jiff::Timestamp;

use crate::scheduler::model::{PartitionKey, Result};
use crate::scheduler::rules::fetch::Rank;
use crate::scheduler::rules::limits::{is_held_by_pause, job_room};
use crate::scheduler::rules::partition::{PartitionPolicy, Turn};
use crate::scheduler::store::db::answer::Answer;
use crate::scheduler::store::db::link::Dialect;
use crate::scheduler::store::db::pool::Tx;
use crate::scheduler::store::db::statement::{Statement, sql};
use crate::scheduler::store::sql::tables::epoch;
use crate::scheduler::store::sql::tables::job::{self, Jobs};
use crate::scheduler::store::sql::tables::queue::Head;
use crate::scheduler::store::sql::tables::run::{RunRow, Status};
use crate::scheduler::store::sql::tables::turn::{self, TurnRow};

/// What a node asks of one line of partitions.
pub(super) struct Wanted {
    pub(super) head: Head,
    pub(super) runs: usize,
    pub(super) status: Status,
}

/// A run's id, status, rank and size.
type FirstRun = (i64, Status, Rank, Option<usize>);

/// The runs that are taken from one line.
struct Choice {
    policy: PartitionPolicy,
    rank: Rank,
    now: Timestamp,
    /// How many more runs there may be, and how much data.
    room: (usize, usize),
    chosen: Vec<i64>,
}

impl Choice {
    /// Takes up to `most` of the partition's first runs, and moves its turn on. Says whether it has one.
    fn serve(&mut self, turn: &mut TurnRow, mut runs: Vec<FirstRun>, most: usize) -> bool {
        runs.sort_by_key(|&(id, _, rank, _)| (Some(rank).filter(|_| !self.policy.is_ordered), id));
        let (policy, now) = (self.policy, self.now);
        for (taken, &(id, status, rank, size)) in runs.iter().enumerate() {
            turn.rank = rank;
            match policy.turn(&mut turn.load, status == Status::InPartition, now) {
                Turn::Now
                    if taken < most && rank == self.rank && self.room.0.min(self.room.1) > 0 =>
                {
                    policy.start(&mut turn.load, now);
                    self.room = (
                        self.room.0 - 1,
                        self.room.1.saturating_sub(size.unwrap_or(0)),
                    );
                    self.chosen.push(id);
                    turn.at = Some(now);
                    continue;
                }
                // If it has had nothing, it keeps its place.
                Turn::Now => {}
                Turn::At(time) => turn.at = Some(time),
                Turn::AfterAnother => {
                    // In an ordered partition, the next but one may be what has to pass a pause.
                    turn.rank = runs[taken..].iter().fold(rank, |rank, run| rank.min(run.2));
                    turn.at = None;
                }
            }
            return true;
        }
        turn.at = turn.load.matters_until(now);
        turn.at.is_some()
    }
}

/// What is left for this claim.
struct Room {
    /// For each job, how many runs its nodes have, and for each of its partitions.
    claimed: HashMap<i64, (usize, HashMap<PartitionKey, usize>)>,
    bytes: usize,
    is_node_live: bool,
}

/// Gives the jobs, which it has locked, and the answers that have the claimed runs with their data.
pub(super) async fn serve(
    tx: &mut Tx,
    wanted: &[Wanted],
    node: i64,
    bytes: usize,
) -> Result<(Jobs, Vec<Answer>)> {
    let ids = || wanted.iter().map(|it| it.head.queue.job);
    let locks = job::queue_lock(tx, ids().collect()).await?;
    let mut turns = Vec::new();
    for Wanted { head, runs, .. } in wanted {
        let line = (head.queue.job, head.queue.rank);
        let take = turn::take(tx.dialect(), line, (head.first, tx.now), *runs);
        turns.push(tx.queue(take).await?);
    }
    let mut room = Room::find(tx, ids().collect(), node, bytes).await?;
    let jobs = job::of(locks)?;

    let mut lines = Vec::new();
    for (wanted, turns) in wanted.iter().zip(turns) {
        let served = merge(turns.rows()?);
        let Some((job, settings)) = jobs
            .get(&wanted.head.queue.job)
            .map(|it| (it, it.settings()))
        else {
            continue;
        };
        let is_held = is_held_by_pause(wanted.head.queue.rank == Rank::Forced, job.pause.is_on());
        let settings = settings.ok().filter(|_| room.is_node_live && !is_held);
        let policy = settings.as_ref().map(PartitionPolicy::of);
        let each = wanted.runs.div_ceil(served.len().max(1));
        let each = each.min(job_room(policy.and_then(|it| it.max_concurrency), 0));
        let select = first_runs(tx.dialect(), policy.is_some_and(|it| it.is_ordered)).bind(job.id);
        let select = select.list(served.iter().map(|it| it.key.as_str()));
        // One more says what the partition waits for afterwards.
        let runs = tx.queue(select.bind(each + 1)).await?;
        lines.push((wanted, settings, served, runs, each));
    }
    // The rate is charged by a time that is after the wait for the locks.
    tx.read_clock().await?;

    let (mut turns, mut answers) = (Vec::new(), Vec::new());
    for (wanted, settings, served, runs, each) in lines {
        let Some(settings) = settings else {
            turns.extend(served);
            continue;
        };
        let claimed = room.claimed.entry(wanted.head.queue.job).or_default();
        let most = wanted
            .runs
            .min(job_room(settings.max_concurrency, claimed.0));
        let mut choice = Choice {
            policy: PartitionPolicy::of(&settings),
            rank: wanted.head.queue.rank,
            now: tx.now,
            room: (most, room.bytes),
            chosen: Vec::new(),
        };
        let mut runs_of = HashMap::<String, Vec<FirstRun>>::default();
        for (key, run) in runs.rows()? {
            runs_of.entry(key).or_default().push(run);
        }
        for mut turn in served {
            let (runs, running) = (
                runs_of.remove(&*turn.key),
                claimed.1.entry(turn.key.clone()).or_default(),
            );
            turn.load.running = *running;
            let goes_back = choice.serve(&mut turn, runs.unwrap_or_default(), each);
            *running = std::mem::take(&mut turn.load.running);
            turns.extend(goes_back.then_some(turn));
        }
        (claimed.0, room.bytes) = (claimed.0 + choice.chosen.len(), choice.room.1);
        let claim = sql(format!(
            "UPDATE hostling_run SET node_id = $2, state = $3, started_at = $4, epoch = {}
            WHERE id IN $1 RETURNING {}, data",
            epoch::of("$5"),
            RunRow::COLUMNS
        ));
        let claim = claim
            .list(choice.chosen)
            .bind(node)
            .bind(wanted.status as i64);
        answers.push(
            tx.queue(claim.bind(choice.now).bind(wanted.head.queue.job))
                .await?,
        );
    }
    turns.iter().for_each(|turn| turn.announce(&mut tx.news));
    turn::add(&mut **tx, turns).await?;
    Ok((jobs, answers))
}

impl Room {
    async fn find(tx: &mut Tx, jobs: Vec<i64>, node: i64, bytes: usize) -> Result<Self> {
        let claimed = sql(format!(
            "{} GROUP BY job_id, partition_key",
            epoch::select_claimed(tx, "job_id, partition_key, count(*)", epoch::LISTED)
        ));
        let claimed = tx.queue(claimed.list(BTreeSet::from_iter(jobs))).await?;
        let keep = tx.dialect().for_key_share;
        let own = sql(format!("SELECT id FROM hostling_node WHERE id = $1 {keep}"));
        let mut room = Self {
            is_node_live: tx.one::<i64>(own.bind(node)).await?.is_some(),
            claimed: HashMap::default(),
            bytes,
        };
        for (job, key, runs) in claimed.rows::<(i64, Option<String>, usize)>()? {
            let (all, by_partition) = room.claimed.entry(job).or_default();
            *all += runs;
            by_partition.extend(key.map(|key| (key.into(), runs)));
        }
        Ok(room)
    }
}

/// One row for each partition, in the order of their turns.
fn merge(mut turns: Vec<TurnRow>) -> Vec<TurnRow> {
    turns.sort_by_key(|turn| (turn.at.is_none(), turn.at));
    let (mut merged, mut places) = (Vec::<TurnRow>::new(), HashMap::default());
    for turn in turns {
        let place = *places.entry(turn.key.clone()).or_insert(merged.len());
        match merged.get_mut(place) {
            Some(first) => {
                first.rank = first.rank.min(turn.rank);
                first.load.full_at = first.load.full_at.max(turn.load.full_at);
                first.load.held_until = first.load.held_until.max(turn.load.held_until);
            }
            None => merged.push(turn),
        }
    }
    merged
}

/// For job `$1` and each partition in `$2`, the first `$3` runs: in order of id if the
/// partitions are ordered, and otherwise the most urgent of those that are ready.
fn first_runs(dialect: &Dialect, is_ordered: bool) -> Statement {
    // No other index could give a range of keys.
    let own = "job_id = $1 AND partition_key BETWEEN wanted.value AND wanted.value";
    let inner = match is_ordered {
        true => format!("{own} ORDER BY partition_key, job_id, id"),
        false => format!(
            "state = {} AND {own} ORDER BY partition_key, rank, id",
            Status::InPartition as i64
        ),
    };
    let inner = format!("FROM hostling_run WHERE {inner} LIMIT $3");
    let runs = (dialect
        .runs_for_each
        .replace("{outer}", "EACH $2 AS wanted"))
    .replace("{inner}", &inner);
    sql(format!(
        "SELECT wanted.value, head.id, head.state, head.rank, head.size FROM {runs}"
    ))
}
