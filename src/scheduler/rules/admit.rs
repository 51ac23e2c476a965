//! Which ready run starts next in this process.
//!
//! Runs are ordered by priority, then round-robin between jobs, then round-robin between a job's
//! partitions, then oldest first. A run that cannot start takes no slot and is never scanned:
//!
//! 1. A job's queue is *listed* as a candidate only while it has a ready run, and the job is under both
//!    its concurrency limit and its share of the process's slots.
//! 2. Queues are listed in one group per throttle, and a group is scanned only while it is open.
//! 3. A store offers a partition's runs only as its limits allow.
//! 4. A throttle is asked for one permit at a time. A run that is refused gives its slot back.

use std::collections::BTreeSet;
use std::sync::Arc;

use foldhash::HashMap;
use slab::Slab;

use super::limits::{ProcessLimit, job_room};
use crate::scheduler::model::{JobKey, RunId};
use crate::throttle::priority::Priority;

/// The pool of slots that a run counts against. A limit that is set for the process covers both pools.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum SlotKind {
    /// Requested and stored runs.
    Bounded,
    /// Ticks in memory.
    Unbounded,
}

/// The settings of a job that admission needs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct JobLimits<'a> {
    pub(crate) key: &'a JobKey,
    pub(crate) is_stored: bool,
    pub(crate) max_concurrency: Option<u32>,
    pub(crate) throttle: Option<&'a str>,
}

/// A ready run.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Candidate {
    pub(crate) id: RunId,
    pub(crate) priority: Priority,
    pub(crate) pool: SlotKind,
    /// Its partition's position in the job's queue. `None` if the run has no partition, or is stored and
    /// so has already waited its turn in the database.
    pub(crate) turn: Option<u64>,
}

/// What an admitted run holds until it is released.
#[derive(Clone, Copy, Debug)]
pub(crate) struct RunSlot {
    queue: Option<usize>,
    pool: SlotKind,
}

#[derive(Debug)]
pub(crate) struct Admitted {
    pub(crate) run: Candidate,
    pub(crate) slot: RunSlot,
    /// The throttle to ask. Follow with [`Admission::pass`] or [`Admission::refuse`].
    pub(crate) throttle: Option<Arc<str>>,
}

#[derive(Default)]
pub(crate) struct Admission {
    limit: ProcessLimit,
    /// The number of slots in use in each pool.
    taken: [usize; 2],
    /// Jobs that have a run waiting or running.
    queues: Slab<JobQueue>,
    by_job: HashMap<(JobKey, bool), usize>,
    /// The job queues, grouped by throttle. Jobs with no throttle have a group too.
    groups: Vec<ThrottleQueues>,
    by_throttle: HashMap<Option<Arc<str>>, usize>,
    /// The groups that have a listed queue, and whose throttle may be asked now.
    open: BTreeSet<usize>,
    /// The queues that have used up their share of the slots, as (slots held, queue id).
    at_share: BTreeSet<(usize, usize)>,
    turns: u64,
}

/// A queue's sort key: the priority of its first run, its round-robin turn, and its key in the slab.
type Position = (Priority, u64, usize);

struct JobQueue {
    job: (JobKey, bool),
    max_concurrency: Option<u32>,
    group: usize,
    waiting: Waiting,
    running: usize,
    /// How many bounded slots its runs hold. A run that has lent out its slot counts only in `running`.
    slots: usize,
    turn: u64,
}

/// A job's ready runs. At equal priority, requests with and without a partition alternate.
#[derive(Default)]
struct Waiting {
    /// The runs that have no partition `turn`, for each pool.
    plain: [BTreeSet<(Priority, RunId)>; 2],
    partitioned: BTreeSet<(Priority, u64, RunId)>,
    is_partitions_turn: bool,
}

struct ThrottleQueues {
    throttle: Option<Arc<str>>,
    /// The listed queues, for each pool.
    listed: [BTreeSet<Position>; 2],
    state: ThrottleQueuesState,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum ThrottleQueuesState {
    Open,
    Asking,
    /// The throttle has refused this priority, and may still allow a more urgent one.
    Refused(Priority),
}

impl Admission {
    pub(crate) fn set_limit(&mut self, limit: ProcessLimit) {
        self.limit = limit;
    }

    /// Queues a job's ready runs. A stored job's new queue starts at the front of the round-robin, since
    /// its runs have already waited their turn in the database.
    pub(crate) fn push(&mut self, job: JobLimits<'_>, runs: impl IntoIterator<Item = Candidate>) {
        let group = self.group_of(job.throttle);
        self.turns += 1;
        let key = (job.key.clone(), job.is_stored);
        let id = *self.by_job.entry(key).or_insert_with_key(|key| {
            self.queues.insert(JobQueue {
                job: key.clone(),
                max_concurrency: None,
                group,
                waiting: Default::default(),
                running: 0,
                slots: 0,
                turn: if job.is_stored { 0 } else { self.turns },
            })
        });
        self.change(id, |queue| {
            (queue.max_concurrency, queue.group) = (job.max_concurrency, group);
            runs.into_iter().for_each(|run| queue.waiting.insert(run));
        });
    }

    /// Removes a run from its queue, unless it has already been admitted.
    pub(crate) fn remove(&mut self, job: &JobKey, run: Candidate) {
        if let Some(&id) = self.by_job.get(&(job.clone(), !run.id.is_in_memory())) {
            self.change(id, |queue| queue.waiting.remove(run));
        }
    }

    /// Takes a slot for a tick that no limit applies to, without queueing the tick.
    pub(crate) fn admit_unlimited(&mut self) -> RunSlot {
        let pool = SlotKind::Unbounded;
        self.taken[pool as usize] += 1;
        RunSlot { queue: None, pool }
    }

    /// Admits the next run, if any can start.
    pub(crate) fn pop(&mut self) -> Option<Admitted> {
        let (id, pool) = self.next_in_turn()?;
        let group = &mut self.groups[self.queues[id].group];
        let throttle = group.throttle.clone();
        if throttle.is_some() {
            group.state = ThrottleQueuesState::Asking;
        }
        let queue = Some(id);
        let slot = RunSlot { queue, pool };
        self.retake(slot);
        self.turns += 1;
        let turn = self.turns;
        let run = self.change(id, |queue| {
            queue.running += 1;
            if throttle.is_none() {
                queue.turn = turn;
            }
            queue.waiting.pop(pool)
        })?;
        Some(Admitted {
            run,
            slot,
            throttle,
        })
    }

    fn next_in_turn(&mut self) -> Option<(usize, SlotKind)> {
        let free = self.free(SlotKind::Bounded);
        while let Some(&(slots, id)) = self.at_share.first()
            && self.limit.share(free, slots) > 0
        {
            self.change(id, |_| ());
        }
        loop {
            let pools = [SlotKind::Bounded, SlotKind::Unbounded].into_iter();
            let heads = pools.filter(|&pool| self.free(pool) > 0).flat_map(|pool| {
                let groups = self.open.iter().map(|&group| &self.groups[group]);
                groups.filter_map(move |group| Some((*group.listed[pool as usize].first()?, pool)))
            });
            let (position @ (.., id), pool) = heads.min_by_key(|&(position, _)| position)?;
            let JobQueue { slots, group, .. } = self.queues[id];
            if pool == SlotKind::Unbounded || self.limit.share(free, slots) > 0 {
                return Some((id, pool));
            }
            self.groups[group].listed[pool as usize].remove(&position);
            self.at_share.insert((slots, id));
            self.review(group);
        }
    }

    /// Records that the throttle has granted the run a permit.
    pub(crate) fn pass(&mut self, admitted: &Admitted) {
        self.turns += 1;
        let turn = self.turns;
        if let Some(id) = admitted.slot.queue {
            self.change(id, |queue| queue.turn = turn);
        }
        self.set_state(admitted.throttle.as_deref(), ThrottleQueuesState::Open);
    }

    /// Records that the throttle has refused the run, which gives up its slot and is queued again.
    pub(crate) fn refuse(&mut self, admitted: &Admitted) {
        let Admitted { run, slot, .. } = *admitted;
        if let Some(id) = slot.queue {
            self.change(id, |queue| queue.waiting.put_back(run));
        }
        self.release(slot);
        let refused = ThrottleQueuesState::Refused(run.priority);
        self.set_state(admitted.throttle.as_deref(), refused);
    }

    /// Lets a throttle that has refused a run be asked again.
    pub(crate) fn reopen(&mut self, throttle: &str) {
        if self.refuses(throttle, Priority::LOWEST) {
            self.set_state(Some(throttle), ThrottleQueuesState::Open);
        }
    }

    /// Whether the throttle is known to refuse runs of that priority.
    pub(crate) fn refuses(&self, throttle: &str, priority: Priority) -> bool {
        let group = self.by_throttle.get(&Some(throttle.into()));
        let state = group.map(|&group| self.groups[group].state);
        matches!(state, Some(ThrottleQueuesState::Refused(refused)) if priority >= refused)
    }

    pub(crate) fn release(&mut self, slot: RunSlot) {
        self.lend(slot);
        if let Some(id) = slot.queue {
            self.change(id, |queue| queue.running -= 1);
        }
    }

    /// Frees the run's slot under the process's limit. The run still counts against its job's limit.
    pub(crate) fn lend(&mut self, slot: RunSlot) {
        self.taken[slot.pool as usize] -= 1;
        if let (Some(id), SlotKind::Bounded) = (slot.queue, slot.pool) {
            self.change(id, |queue| queue.slots -= 1);
        }
    }

    /// Undoes [`lend`](Self::lend), whether or not a slot is free.
    pub(crate) fn retake(&mut self, slot: RunSlot) {
        self.taken[slot.pool as usize] += 1;
        if let (Some(id), SlotKind::Bounded) = (slot.queue, slot.pool) {
            self.change(id, |queue| queue.slots += 1);
        }
    }

    pub(crate) fn has_room_for(&self, slot: RunSlot) -> bool {
        self.free(slot.pool) > 0
    }

    fn free(&self, pool: SlotKind) -> usize {
        let taken = match (self.limit.0, pool) {
            (Some(_), _) => self.taken.iter().sum(),
            (None, SlotKind::Bounded) => self.taken[pool as usize],
            (None, SlotKind::Unbounded) => 0,
        };
        self.limit.slots().saturating_sub(taken)
    }

    /// Every change to a queue goes through here, which keeps it listed in the right place.
    fn change<T>(&mut self, id: usize, change: impl FnOnce(&mut JobQueue) -> T) -> T {
        let queue = &mut self.queues[id];
        let old_group = queue.group;
        self.at_share.remove(&(queue.slots, id));
        for (pool, position) in queue.positions(id) {
            self.groups[old_group].listed[pool].remove(&position);
        }
        let result = change(queue);
        let group = queue.group;
        for (pool, position) in queue.positions(id) {
            self.groups[group].listed[pool].insert(position);
        }
        if queue.running == 0 && queue.waiting.is_empty() {
            self.by_job.remove(&self.queues.remove(id).job);
        }
        self.review(group);
        if old_group != group {
            self.review(old_group);
        }
        result
    }

    fn review(&mut self, id: usize) {
        let group = &self.groups[id];
        let first = group.listed.iter().filter_map(BTreeSet::first).min();
        let is_open = first.is_some_and(|&(priority, ..)| match group.state {
            ThrottleQueuesState::Open => true,
            ThrottleQueuesState::Asking => false,
            ThrottleQueuesState::Refused(refused) => priority < refused,
        });
        _ = match is_open {
            true => self.open.insert(id),
            false => self.open.remove(&id),
        };
    }

    fn set_state(&mut self, throttle: Option<&str>, state: ThrottleQueuesState) {
        let group = self.group_of(throttle);
        self.groups[group].state = state;
        self.review(group);
    }

    fn group_of(&mut self, throttle: Option<&str>) -> usize {
        let known = self.by_throttle.entry(throttle.map(Into::into));
        *known.or_insert_with_key(|throttle| {
            self.groups.push(ThrottleQueues {
                throttle: throttle.clone(),
                listed: Default::default(),
                state: ThrottleQueuesState::Open,
            });
            self.groups.len() - 1
        })
    }
}

impl JobQueue {
    /// The queue's position in each pool that it has a ready run for. Empty if the job is at its limit.
    fn positions(&self, id: usize) -> impl Iterator<Item = (usize, Position)> {
        let has_room = job_room(self.max_concurrency, self.running) > 0;
        let pools = [SlotKind::Bounded, SlotKind::Unbounded].into_iter();
        (pools.filter(move |_| has_room)).filter_map(move |pool| {
            let priority = self.waiting.first(pool)?.priority;
            Some((pool as usize, (priority, self.turn, id)))
        })
    }
}

impl Waiting {
    fn is_empty(&self) -> bool {
        self.partitioned.is_empty() && self.plain.iter().all(BTreeSet::is_empty)
    }

    fn insert(&mut self, run: Candidate) {
        _ = match run.turn {
            Some(turn) => self.partitioned.insert((run.priority, turn, run.id)),
            None => self.plain[run.pool as usize].insert((run.priority, run.id)),
        };
    }

    fn remove(&mut self, run: Candidate) {
        _ = match run.turn {
            Some(turn) => self.partitioned.remove(&(run.priority, turn, run.id)),
            None => self.plain[run.pool as usize].remove(&(run.priority, run.id)),
        };
    }

    fn first(&self, pool: SlotKind) -> Option<Candidate> {
        let candidate = |priority, turn, id| Candidate {
            id,
            priority,
            pool,
            turn,
        };
        let plain = self.plain[pool as usize].first();
        let plain = plain.map(|&(priority, id)| candidate(priority, None, id));
        let partitioned = self
            .partitioned
            .first()
            .filter(|_| pool == SlotKind::Bounded);
        let partitioned =
            partitioned.map(|&(priority, turn, id)| candidate(priority, Some(turn), id));
        let order = |run: &Candidate| (run.priority, run.turn.is_some() != self.is_partitions_turn);
        plain.into_iter().chain(partitioned).min_by_key(order)
    }

    fn pop(&mut self, pool: SlotKind) -> Option<Candidate> {
        let run = self.first(pool)?;
        self.remove(run);
        self.is_partitions_turn = run.turn.is_none();
        Some(run)
    }

    /// Undoes [`pop`](Self::pop).
    fn put_back(&mut self, run: Candidate) {
        self.insert(run);
        self.is_partitions_turn = run.turn.is_some();
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each run is its job's letter and a priority. `l` has a limit of 1, and `t` and `u` a throttle.
    fn admission(limit: Option<u32>, runs: &str) -> Admission {
        let mut admission = Admission::default();
        admission.set_limit(ProcessLimit(limit));
        for (number, run) in runs.split(' ').enumerate() {
            let (name, priority) = run.split_at(1);
            let job = JobLimits {
                key: &name.into(),
                is_stored: false,
                max_concurrency: (name == "l").then_some(1),
                throttle: matches!(name, "t" | "u").then_some("api"),
            };
            let run = Candidate {
                id: RunId::in_memory(number as u64),
                priority: Priority::new(priority.parse().unwrap()).unwrap(),
                pool: SlotKind::Bounded,
                turn: None,
            };
            admission.push(job, [run]);
        }
        admission
    }

    /// The indexes of the runs that start, if the throttle grants `allowance` permits.
    fn starts(admission: &mut Admission, mut allowance: u32) -> Vec<u64> {
        let mut started = Vec::new();
        while let Some(admitted) = admission.pop() {
            if admitted.throttle.is_some() {
                if allowance == 0 {
                    admission.refuse(&admitted);
                    continue;
                }
                allowance -= 1;
                admission.pass(&admitted);
            }
            started.push(admitted.run.id.number());
        }
        started
    }

    #[test]
    fn runs_go_by_priority_then_turn_then_age_around_those_that_cannot_start() {
        for (limit, runs, allowance, expected) in [
            (9, "a5 a5 b5 a0 b9", 0, &[3, 2, 0, 1, 4][..]),
            (3, "a5 a5 a5 b5 b5", 0, &[0, 3, 1]),
            (3, "l0 l0 l0 a9 a9", 0, &[0, 3, 4]),
            (2, "t0 u0 t0 a9 a9", 0, &[3, 4]),
            (9, "t5 t5 u5 u5 a9", 2, &[0, 2, 4]),
        ] {
            let mut admission = admission(Some(limit), runs);
            assert_eq!(starts(&mut admission, allowance), expected, "{runs}");
        }
    }

    #[test]
    fn a_throttle_that_refused_is_not_asked_again_until_it_reopens() {
        let mut admission = admission(None, "t5 u5");
        assert_eq!(starts(&mut admission, 0), [0; 0]);
        assert_eq!(starts(&mut admission, 9), [0; 0]);
        admission.reopen("api");
        assert_eq!(starts(&mut admission, 9), [0, 1]);
    }

    #[test]
    fn a_jobs_share_grows_as_other_jobs_give_slots_back() {
        let runs = [vec!["a0"; 200], vec!["b5"; 600]].concat().join(" ");
        let mut admission = admission(None, &runs);
        let first = Vec::from_iter((0..200).map(|_| admission.pop().unwrap().slot));
        assert_eq!(starts(&mut admission, 0).len(), 156);
        first.into_iter().for_each(|slot| admission.release(slot));
        assert_eq!(starts(&mut admission, 0).len(), 100);
    }
}
