//! Which of a stored partition's runs a node claims, and when the partition's next turn is.

use std::collections::BTreeMap;
use std::time::Duration;

use jiff::Timestamp;

use super::fetch::Rank;
use super::partition::{PartitionLoad, PartitionPolicy, PartitionReadiness};
use crate::clock::wall::later;
use crate::scheduler::model::RunId;

/// A partition that waits for one of its runs gets a turn when that run ends. As a fallback, it also gets
/// a turn after this multiple of the time that it has already waited, clamped to `WAITS`.
const PATIENCE: u32 = 4;
const WAITS: (Duration, Duration) = (Duration::from_secs(1), Duration::from_hours(1));

/// An unclaimed run at the front of a partition. An ordered partition gives its first runs by id, ready
/// or not. Any other partition gives only ready runs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FirstRun {
    pub(crate) id: RunId,
    pub(crate) rank: Rank,
    pub(crate) is_ready: bool,
    pub(crate) size: usize,
}

/// A partition's position in its job's queue.
#[derive(Debug)]
pub(crate) struct PartitionPosition {
    /// The rank of the partition's next run.
    pub(crate) rank: Rank,
    /// For each rank in which the partition may have ready runs, a lower bound on their ids.
    pub(crate) starts: BTreeMap<Rank, RunId>,
    pub(crate) at: Timestamp,
    /// Since when the partition has been waiting for one of its runs to end or change state.
    pub(crate) waiting_since: Option<Timestamp>,
    pub(crate) load: PartitionLoad,
}

impl PartitionPosition {
    /// A position for a partition that has used none of its limits.
    pub(crate) fn new(rank: Rank, first: RunId, at: Timestamp) -> Self {
        Self {
            rank,
            starts: [(rank, first)].into(),
            at,
            waiting_since: None,
            load: PartitionLoad::default(),
        }
    }

    /// Merges in another position of the same partition. `other.at` must not be earlier than `self.at`.
    pub(crate) fn merge(&mut self, other: Self) {
        for (rank, first) in other.starts {
            let own = self.starts.entry(rank).or_insert(first);
            *own = first.min(*own);
        }
        self.waiting_since = self.waiting_since.or(other.waiting_since);
        self.rank = self.rank.min(other.rank);
        self.load.full_at = self.load.full_at.max(other.load.full_at);
        self.load.held_until = self.load.held_until.max(other.load.held_until);
    }
}

/// One claim from the queue of one rank.
pub(crate) struct PartitionClaim {
    pub(crate) policy: PartitionPolicy,
    pub(crate) rank: Rank,
    pub(crate) now: Timestamp,
    /// The most runs that one partition gets.
    pub(crate) each: usize,
    pub(crate) runs_left: usize,
    pub(crate) bytes_left: usize,
    pub(crate) chosen: Vec<RunId>,
}

impl PartitionClaim {
    /// Chooses which of a partition's first `runs` to claim, and updates its position. Returns whether the
    /// partition still needs a position in the queue.
    ///
    /// `runs` must hold one more run than the partition may be given, or else all that it has. Unless the
    /// partition is ordered, that applies to each rank separately.
    pub(crate) fn serve(
        &mut self,
        position: &mut PartitionPosition,
        mut runs: Vec<FirstRun>,
    ) -> bool {
        runs.sort_by_key(|run| (Some(run.rank).filter(|_| !self.policy.is_ordered), run.id));
        let mut waiting_since = position.waiting_since.take();
        for (taken, run) in runs.iter().enumerate() {
            let has_room = taken < self.each && self.runs_left > 0 && self.bytes_left > 0;
            position.rank = run.rank;
            match self.policy.turn(&mut position.load, run.is_ready, self.now) {
                PartitionReadiness::Now if has_room && run.rank == self.rank => {
                    self.policy.start(&mut position.load, self.now);
                    self.runs_left -= 1;
                    self.bytes_left = self.bytes_left.saturating_sub(run.size);
                    self.chosen.push(run.id);
                    (position.at, waiting_since) = (self.now, None);
                    continue;
                }
                // If no run was claimed from the partition, it keeps its time in the queue.
                PartitionReadiness::Now => {}
                PartitionReadiness::At(time) => position.at = time,
                PartitionReadiness::AfterAnother => {
                    // In an ordered partition, a later run of a more urgent rank may be the next to start.
                    position.rank = runs[taken..]
                        .iter()
                        .fold(run.rank, |rank, it| rank.min(it.rank));
                    let since = waiting_since.unwrap_or(self.now);
                    let waited = since.duration_until(self.now).unsigned_abs();
                    position.at = later(self.now, (waited * PATIENCE).clamp(WAITS.0, WAITS.1));
                    position.waiting_since = Some(since);
                }
            }
            if !self.policy.is_ordered {
                let ranks = runs[taken..].chunk_by(|a, b| a.rank == b.rank);
                position.starts = ranks.map(|runs| (runs[0].rank, runs[0].id)).collect();
            }
            return true;
        }
        position.starts.clear();
        let paid_at = position.load.matters_until(self.now);
        paid_at.inspect(|&time| position.at = time).is_some()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::throttle::limits::Limits;
    use crate::throttle::rate::Rate;

    #[test]
    fn a_partition_goes_back_for_the_time_when_it_can_go_on() {
        let at = |second| Timestamp::constant(second, 0);
        let (one, slow) = (
            Limits::new().max_concurrency(1),
            Limits::new().rate(Rate::per_minute(6)),
        );
        let usual = Rank::Priority(Default::default());
        // Each character is a run: `r` is ready, `f` is forced, and `-` is not ready.
        for (limits, is_ordered, runs, runs_left, expected) in [
            (Limits::new(), false, "rr", 9, (2, None)),
            (Limits::new(), false, "rrr", 9, (2, Some(Some(100)))),
            (Limits::new(), false, "rr", 0, (0, Some(Some(50)))),
            (Limits::new(), false, "rf", 9, (0, Some(Some(50)))),
            (one, false, "rr", 9, (1, Some(None))),
            (slow.clone(), false, "rr", 9, (1, Some(Some(110)))),
            (slow, false, "r", 9, (1, Some(Some(110)))),
            (Limits::new(), true, "rf", 9, (1, Some(None))),
            (Limits::new(), true, "-r", 9, (0, Some(None))),
        ] {
            let mut serving = PartitionClaim {
                policy: PartitionPolicy::new(Some(&limits), is_ordered),
                rank: usual,
                now: at(100),
                each: 2,
                runs_left,
                bytes_left: 1,
                chosen: Vec::new(),
            };
            let run = |(number, kind)| FirstRun {
                id: RunId::stored(number),
                rank: if kind == 'f' { Rank::Forced } else { usual },
                is_ready: kind != '-',
                size: 0,
            };
            let mut position = PartitionPosition::new(usual, RunId::stored(0), at(50));
            let goes_back =
                serving.serve(&mut position, (0..).zip(runs.chars()).map(run).collect());
            let next = goes_back.then(|| {
                position
                    .waiting_since
                    .is_none()
                    .then(|| position.at.as_second())
            });
            assert_eq!((serving.chosen.len(), next), expected, "{limits} {runs}");
        }
    }
}
