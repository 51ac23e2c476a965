//! What this node knows of the queues that have runs, so that it can claim without looking first.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::{Range, RangeInclusive};
use std::sync::Arc;

use foldhash::HashMap;

use super::oldest_runs::OldestRuns;
use super::set_aside::SetAside;
use crate::scheduler::model::{JobSettings, Result};
use crate::scheduler::rules::fetch::Rank;
use crate::scheduler::rules::limits::is_held_by_pause;
use crate::scheduler::store::db::answer::Answer;
use crate::scheduler::store::db::change_log::LogEntries;
use crate::scheduler::store::db::ranges::{OPEN, Ranges};
use crate::scheduler::store::sql::local::shared::SharedStore;
use crate::scheduler::store::sql::tables::job::JobRow;
use crate::scheduler::store::sql::tables::queue::{Checked, Head, QueueId, QueueKind};
use crate::throttle::priority::Priority;

/// How many of a queue's first ranges are checked, beyond those that are claimed from.
const RANGES_CHECKED: usize = 64;

pub(super) struct QueueCursor {
    /// The ranges in which the queue may have runs. There is always at least one.
    pub(super) ranges: Ranges,
    /// This node's share of the newly arrived runs. It limits only the next claim from the queue.
    pub(super) share: usize,
    /// Whether this node has claimed from the queue since it was last empty.
    pub(super) has_backlog: bool,
}

impl QueueCursor {
    pub(super) fn first(&self) -> i64 {
        self.ranges.first().unwrap_or_default()
    }
}

/// A queue that this node may claim from.
pub(super) struct KnownQueue {
    pub(super) cursor: QueueCursor,
    pub(super) settings: Arc<JobSettings>,
}

impl KnownQueue {
    pub(super) fn heads(&self, queue: QueueId) -> impl Iterator<Item = Head> {
        Head::all_of(queue, &self.cursor.ranges, self.settings.max_concurrency)
    }
}

fn queues_of(job: i64) -> RangeInclusive<QueueId> {
    let queue = |rank, kind| QueueId { job, rank, kind };
    queue(Rank::Forced, QueueKind::Runs)..=queue(Rank::Priority(Priority::LOWEST), QueueKind::Turns)
}

/// What a job's row said when it was last read.
struct KnownJob {
    /// `None` if this node cannot run the job.
    settings: Option<Arc<JobSettings>>,
    is_paused: bool,
}

#[derive(Default)]
pub(super) struct KnownQueues {
    pub(super) open: BTreeMap<QueueId, KnownQueue>,
    /// The queues of jobs that are paused, unknown or another program's. Planning a claim skips them.
    held: BTreeMap<QueueId, QueueCursor>,
    jobs: HashMap<i64, KnownJob>,
    /// The jobs whose rows are to be read before the next claim.
    pub(super) unknown: BTreeSet<i64>,
    /// For each job with a concurrency limit, how many of its runs other nodes have claimed.
    pub(super) elsewhere: HashMap<i64, usize>,
    pub(super) set_aside: SetAside<i64>,
    pub(super) oldest_runs: OldestRuns,
}

impl KnownQueues {
    /// Records the runs that have become ready, except those for which `is_seen` is true. Returns
    /// whether any is suspected of killing nodes, since the log does not give the newest such run.
    pub(super) fn hear(
        &mut self,
        log: &LogEntries,
        nodes: usize,
        is_seen: impl Fn(QueueId, &Range<i64>) -> bool,
    ) -> bool {
        let mut has_suspects = false;
        for ((job, code), arrival) in log.arrivals() {
            let Some(queue) = QueueId::of_code(job, code) else {
                continue;
            };
            let share = match nodes {
                1 => usize::MAX,
                _ => (arrival.runs as usize).div_ceil(nodes).max(1),
            };
            let unseen = arrival.ranges.iter().filter(|it| !is_seen(queue, it));
            unseen.for_each(|range| self.add(queue, range, share));
            has_suspects |= queue.is_of_suspects();
        }
        has_suspects
    }

    fn cursor(&mut self, id: QueueId) -> Option<&mut QueueCursor> {
        let open = self.open.get_mut(&id).map(|queue| &mut queue.cursor);
        open.or(self.held.get_mut(&id))
    }

    /// Notes that the queue may have runs in that range.
    pub(super) fn add(&mut self, id: QueueId, range: Range<i64>, share: usize) {
        if id.kind == QueueKind::RunsInPartitions {
            if range.end == OPEN {
                self.oldest_runs.hear(id.job, range.start);
            }
            return;
        }
        if let Some(cursor) = self.cursor(id) {
            return cursor.ranges.insert(range);
        }
        let mut ranges = Ranges::default();
        ranges.insert(range);
        self.open_or_hold(
            id,
            QueueCursor {
                ranges,
                share,
                has_backlog: false,
            },
        );
    }

    fn open_or_hold(&mut self, id @ QueueId { job, rank, .. }: QueueId, cursor: QueueCursor) {
        let known = self.jobs.get(&job);
        self.unknown.extend(known.is_none().then_some(job));
        let known = known.filter(|it| !is_held_by_pause(rank == Rank::Forced, it.is_paused));
        match known.and_then(|it| it.settings.clone()) {
            Some(settings) => _ = self.open.insert(id, KnownQueue { cursor, settings }),
            None => _ = self.held.insert(id, cursor),
        }
    }

    /// Records a job's row, or that it has no row. Returns its settings, if this node may run it.
    pub(super) fn learn(
        &mut self,
        shared: &SharedStore,
        id: i64,
        row: Option<&JobRow>,
    ) -> Option<Arc<JobSettings>> {
        let ours = row.filter(|row| shared.has_code(row) && !self.set_aside.has(id));
        let settings = ours.and_then(|row| {
            let settings = runnable(shared, row);
            settings
                .map_err(|error| self.set_aside.note(id, row.key.as_str(), None, &error))
                .ok()
        });
        if !settings.as_ref().is_some_and(|it| it.ordered_per_partition) {
            self.oldest_runs.forget(id);
        }
        let known = KnownJob {
            settings: settings.map(Arc::new),
            is_paused: row.is_some_and(|row| row.pause.is_on()),
        };
        let settings = known.settings.clone();
        self.jobs.insert(id, known);
        self.unknown.remove(&id);
        let ranks = queues_of(id);
        let open = self.open.extract_if(ranks.clone(), |_, _| true);
        let mut queues = Vec::from_iter(open.map(|(id, queue)| (id, queue.cursor)));
        queues.extend(self.held.extract_if(ranks, |_, _| true));
        for (queue, cursor) in queues {
            self.open_or_hold(queue, cursor);
        }
        settings
    }

    /// Forgets all jobs, and marks those with a queue or an ordered partition to be read again.
    pub(super) fn forget_jobs(&mut self) {
        self.jobs.clear();
        (self.elsewhere).retain(|&job, _| self.open.range(queues_of(job)).next().is_some());
        let queues = self.open.keys().chain(self.held.keys());
        self.unknown.extend(queues.map(|queue| queue.job));
        self.unknown.extend(self.oldest_runs.jobs());
    }

    pub(super) fn clear_queues(&mut self) {
        self.open.clear();
        self.held.clear();
        self.oldest_runs = OldestRuns::default();
    }

    /// The first ranges of the queues in `claimed`, and of those whose job's limit is partly used by
    /// other nodes. `claimed` lists a queue once for each range that is claimed from.
    pub(super) fn heads_to_check(&self, claimed: impl Iterator<Item = QueueId>) -> Vec<Head> {
        let limited = self.elsewhere.keys();
        let limited = limited.flat_map(|&job| self.open.range(queues_of(job)));
        let mut counts = BTreeMap::from_iter(limited.map(|(&id, _)| (id, RANGES_CHECKED)));
        claimed.for_each(|id| *counts.entry(id).or_insert(RANGES_CHECKED) += 1);
        let heads = |(id, count)| Some(self.open.get(&id)?.heads(id).take(count));
        let mut heads = Vec::from_iter(counts.into_iter().filter_map(heads).flatten());
        // A job's runs need counting only once.
        for same_job in heads.chunk_by_mut(|a, b| a.queue.job == b.queue.job) {
            same_job[1..].iter_mut().for_each(|head| head.limit = None);
        }
        heads
    }

    /// The time of the first turn in each of the job's partition queues.
    pub(super) fn turns_of(&self, job: i64) -> impl Iterator<Item = i64> {
        let open = self.open.range(queues_of(job));
        let cursors =
            (open.map(|(id, queue)| (id, &queue.cursor))).chain(self.held.range(queues_of(job)));
        (cursors.filter(|(id, _)| id.kind == QueueKind::Turns)).map(|(_, cursor)| cursor.first())
    }

    pub(super) fn held_heads(&self) -> Vec<Head> {
        let held = self.held.iter();
        Vec::from_iter(held.flat_map(|(&id, cursor)| Head::all_of(id, &cursor.ranges, None)))
    }

    /// Applies what [`check`](crate::scheduler::store::sql::tables::queue::check) found. Returns
    /// whether another claim may get more: other nodes now hold fewer runs, or a range is empty.
    pub(super) fn move_on(&mut self, checked: Answer) -> Result<bool> {
        let mut has_room = false;
        for (id, first, bound, next, elsewhere) in checked.rows::<Checked>()? {
            if let Some(elsewhere) = elsewhere {
                let before = match elsewhere {
                    0 => self.elsewhere.remove(&id.job),
                    _ => self.elsewhere.insert(id.job, elsewhere),
                };
                has_room |= before > Some(elsewhere);
            }
            has_room |= next.is_none();
            let is_empty = self.cursor(id).is_none_or(|cursor| {
                cursor.ranges.remove(first..bound);
                cursor.ranges.extend(next.map(|next| next..bound));
                cursor.ranges.first().is_none()
            });
            if is_empty {
                _ = (self.open.remove(&id), self.held.remove(&id));
                // With no queue to check, the count would go stale.
                self.elsewhere.remove(&id.job);
            }
        }
        Ok(has_room)
    }
}

/// A newer program may have given the job a throttle that this one does not register.
fn runnable(shared: &SharedStore, row: &JobRow) -> Result<JobSettings, String> {
    let settings = row.settings()?;
    if let Some(name) = &settings.throttle {
        (shared.executor.registrations.throttles).require("throttle", name)?;
    }
    Ok(settings)
}
