//! What may keep a ready run from starting.

use jiff::Timestamp;

use super::partition::{PartitionLoad, PartitionPolicy, PartitionReadiness};
use crate::scheduler::model::{JobInfo, Run, RunId, RunInfo, RunState, WaitReason};

/// How many requested or stored runs a process runs at once, unless it is given a limit.
const DEFAULT_SLOTS: usize = 512;

/// The concurrency limit of a process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct ProcessLimit(pub(crate) Option<u32>);

impl ProcessLimit {
    pub(crate) fn slots(self) -> usize {
        self.0.map_or(DEFAULT_SLOTS, |limit| limit as usize)
    }

    /// How many of the `free` slots go to a job that already holds `taken`. With no limit set, a job gets
    /// half of what other jobs leave, so that one job's backlog cannot fill the process.
    pub(crate) fn share(self, free: usize, taken: usize) -> usize {
        match self.0 {
            Some(_) => free,
            None => free.min(free.midpoint(taken).max(1).saturating_sub(taken)),
        }
    }
}

/// How many more runs a job's own limit allows.
pub(crate) fn job_room(max_concurrency: Option<u32>, running: usize) -> usize {
    max_concurrency.map_or(usize::MAX, |limit| (limit as usize).saturating_sub(running))
}

pub(crate) fn is_held_by_pause(is_forced: bool, is_job_paused: bool) -> bool {
    is_job_paused && !is_forced
}

/// Records in `info` why the run is waiting, if it is. `partition` is the state of the run's partition.
pub(crate) fn explain_wait(
    info: &mut RunInfo,
    run: &Run,
    job: &JobInfo,
    partition: Option<&PartitionView>,
) {
    let policy = PartitionPolicy::new(job.per_partition.as_ref(), job.ordered_per_partition);
    let before = partition.and_then(|it| it.oldest);
    let before = before.filter(|&(oldest, _)| policy.is_ordered && oldest < run.id);
    if let (RunState::Ready, Some((oldest, state))) = (run.state, before) {
        info.after = vec![oldest];
        info.held_by = (state == RunState::Failed).then_some(oldest);
    }
    let is_limited =
        |it: &PartitionView| policy.turn(&mut { it.load }, true, it.now) != PartitionReadiness::Now;
    info.waiting_for = Some(match run.state {
        RunState::Scheduled => WaitReason::Time,
        RunState::Blocked | RunState::Ready if info.held_by.is_some() => WaitReason::FailedRun,
        RunState::Blocked => WaitReason::OtherRuns,
        RunState::Ready if before.is_some() => WaitReason::OtherRuns,
        RunState::Ready if is_held_by_pause(run.is_forced, job.paused) => WaitReason::Pause,
        RunState::Ready if job.orphaned => WaitReason::NoNode,
        RunState::Ready if job_room(job.max_concurrency, job.running as usize) == 0 => {
            WaitReason::JobLimit
        }
        RunState::Ready if partition.is_some_and(is_limited) => WaitReason::PartitionLimit,
        RunState::Ready if job.throttle.is_some() => WaitReason::Throttle,
        RunState::Ready => WaitReason::FreeSlot,
        _ => return,
    });
}

/// A snapshot of a partition, for listings.
pub(crate) struct PartitionView {
    pub(crate) load: PartitionLoad,
    /// Its first run that has not succeeded or been cancelled.
    pub(crate) oldest: Option<(RunId, RunState)>,
    /// The current time, on the clock that `load` uses.
    pub(crate) now: Timestamp,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_gets_half_of_what_others_leave_unless_there_is_a_limit() {
        for (limit, free, taken, expected) in [
            (None, 512, 0, 256),
            (None, 256, 256, 0),
            (None, 256, 0, 128),
            (None, 1, 0, 1),
            (None, 0, 0, 0),
            (Some(10), 4, 6, 4),
        ] {
            assert_eq!(ProcessLimit(limit).share(free, taken), expected);
        }
    }
}
