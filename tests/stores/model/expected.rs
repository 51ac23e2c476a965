//! What every store should do, written as plainly as it can be.

use std::collections::BTreeSet;

use hostling::scheduler::RunState::{
    self, Blocked, Cancelled, Failed, Ready, Running, Scheduled, Succeeded,
};
use hostling::scheduler::Unique;

#[derive(Clone, Copy, PartialEq)]
pub enum Limit {
    None,
    OfJob(usize),
    OfPartition(usize),
    Ordered,
}

/// Each job's key, limit and retries, and whether it runs at most once.
pub const JOBS: [(&str, Limit, u32, bool); 6] = [
    ("g/a", Limit::OfJob(1), 1, false),
    ("g/b", Limit::OfJob(2), 0, true),
    ("c", Limit::OfJob(3), 0, false),
    ("g/d", Limit::OfPartition(2), 1, false),
    ("e", Limit::Ordered, 1, false),
    ("f", Limit::None, 0, false),
];
/// The switches that come after those of the jobs.
const GROUP: usize = JOBS.len();
const ALL: usize = JOBS.len() + 1;

#[derive(Clone, Copy, Debug)]
pub struct Request {
    pub job: usize,
    pub priority: u8,
    pub is_delayed: bool,
    pub key: Option<u8>,
    pub partition: Option<u8>,
    pub unique: Option<Unique>,
    /// Runs, each with whether it has to succeed.
    pub after: [Option<(usize, bool)>; 2],
}

#[derive(Clone, Copy, Debug)]
pub enum Step {
    Enqueue(Request),
    End(usize, bool),
    Cancel(usize),
    Reschedule(usize, bool),
    Force(usize),
    Retry(usize),
    Discard(usize),
    /// A job, the group or everything, by number.
    Pause(usize, bool),
    Crash,
}

pub struct Run {
    request: Request,
    /// `None` once it is discarded.
    pub state: Option<RunState>,
    pub attempt: u32,
    crashes: u32,
    is_forced: bool,
    has_begun: bool,
    waits_for: Vec<(usize, bool)>,
}

#[derive(Default)]
pub struct Model {
    pub runs: Vec<Run>,
    /// Each job and idempotency key that has been used.
    keys: BTreeSet<(usize, u8)>,
    paused: BTreeSet<usize>,
    /// Each run and attempt that has begun.
    pub starts: Vec<(usize, u32)>,
}

impl Model {
    pub fn draw(&self, random: &mut fastrand::Rng) -> Step {
        let (run, kind) = (self.draw_recent(random), random.u8(..22));
        let running = (0..self.runs.len()).filter(|&it| self.runs[it].state == Some(Running));
        match (kind, random.choice(Vec::from_iter(running))) {
            (7..=11, Some(run)) => Step::End(run, random.bool()),
            // A third crash would make it a suspect, which only a database has.
            (12, _) if self.runs.iter().all(|run| run.crashes < 2) => Step::Crash,
            (13..=15, _) => Step::Pause(random.usize(..=ALL), random.u8(..4) == 0),
            (16.., _) if !self.runs.is_empty() => [
                Step::Cancel(run),
                Step::Reschedule(run, random.bool()),
                Step::Force(run),
                Step::Retry(run),
                Step::Retry(run),
                Step::Discard(run),
            ][usize::from(kind) - 16],
            _ => Step::Enqueue(self.draw_request(random)),
        }
    }

    fn draw_recent(&self, random: &mut fastrand::Rng) -> usize {
        random.usize(self.runs.len().saturating_sub(12)..self.runs.len().max(1))
    }

    fn draw_request(&self, random: &mut fastrand::Rng) -> Request {
        let job = random.usize(..JOBS.len() + 3);
        let job = if job < JOBS.len() { job } else { job - 3 };
        // A database unblocks a run just after the place is free, so under a limit another may get it.
        let may_block = matches!(JOBS[job].1, Limit::None | Limit::Ordered);
        let mut earlier = || {
            let is_wanted = may_block && !self.runs.is_empty() && random.u8(..3) == 0;
            is_wanted.then(|| (self.draw_recent(random), random.bool()))
        };
        Request {
            job,
            after: [earlier(), earlier()],
            priority: random.u8(3..6),
            is_delayed: random.u8(..4) == 0,
            key: Some(random.u8(..18)).filter(|&key| key < 3),
            partition: Some(random.u8(..3)).filter(|&it| it < 2 && job >= 3),
            unique: [Unique::Skip, Unique::Replace]
                .get(random.usize(..5))
                .copied()
                .filter(|_| may_block),
        }
    }

    /// Says whether the step changes anything, or for a request, whether it makes a run.
    pub fn apply(&mut self, step: Step) -> bool {
        let is_allowed = match step {
            Step::Enqueue(request) => self.enqueue(request),
            Step::Pause(switch, true) => self.paused.insert(switch) | true,
            Step::Pause(switch, false) => self.paused.remove(&switch) | true,
            Step::Crash => {
                for run in (self.runs.iter_mut()).filter(|run| run.state == Some(Running)) {
                    run.state = Some(if JOBS[run.request.job].3 {
                        Failed
                    } else {
                        Ready
                    });
                    run.crashes += 1;
                }
                true
            }
            Step::Retry(run) if self.could_overlap(run) => false,
            Step::End(run, _)
            | Step::Cancel(run)
            | Step::Reschedule(run, _)
            | Step::Force(run)
            | Step::Retry(run)
            | Step::Discard(run) => self.runs[run].apply(step),
        };
        self.unblock();
        self.admit();
        is_allowed
    }

    /// Whether an unfinished run has that run's unique key, and is not waiting for it.
    fn could_overlap(&self, failed: usize) -> bool {
        let request = self.runs[failed].request;
        let is_ordered = matches!(JOBS[request.job].1, Limit::Ordered);
        self.runs.iter().any(|run| {
            let other = run.request;
            let has_key = request.unique.and(other.unique).is_some() && other.job == request.job;
            let is_apart =
                is_ordered && other.partition.is_some() && other.partition == request.partition;
            has_key
                && !is_apart
                && !run.waits_for.contains(&(failed, true))
                && !run.state.is_none_or(RunState::is_finished)
        })
    }

    fn enqueue(&mut self, request: Request) -> bool {
        if request
            .key
            .is_some_and(|key| !self.keys.insert((request.job, key)))
        {
            return false;
        }
        let mut waits_for = Vec::from_iter(request.after.into_iter().flatten());
        for (number, run) in self.runs.iter_mut().enumerate().rev() {
            let has_key =
                request.unique.and(run.request.unique).is_some() && run.request.job == request.job;
            if !has_key || run.state.is_none_or(RunState::is_finished) {
                continue;
            } else if run.has_begun {
                waits_for.push((number, false));
                continue;
            } else if request.unique == Some(Unique::Replace) {
                run.request.is_delayed = request.is_delayed;
                if run.state != Some(Blocked) && !run.is_forced {
                    run.state = Some(if request.is_delayed { Scheduled } else { Ready });
                }
            }
            return false;
        }
        self.runs.push(Run {
            request,
            state: Some(Blocked),
            attempt: 1,
            crashes: 0,
            is_forced: false,
            has_begun: false,
            waits_for,
        });
        true
    }

    /// One pass is enough, since a run waits only for older ones.
    fn unblock(&mut self) {
        for number in 0..self.runs.len() {
            let (older, run) = self.runs.split_at_mut(number);
            let (run, mut is_broken) = (&mut run[0], false);
            run.waits_for
                .retain(|&(earlier, needs_success)| match older[earlier].state {
                    Some(Succeeded) => false,
                    Some(Failed) => needs_success,
                    Some(Cancelled) | None => {
                        is_broken |= needs_success;
                        false
                    }
                    Some(_) => true,
                });
            run.state = match run.state {
                Some(Blocked) if is_broken => Some(Cancelled),
                Some(Blocked) if !run.waits_for.is_empty() => Some(Blocked),
                Some(Blocked) if run.request.is_delayed => Some(Scheduled),
                Some(Blocked) => Some(Ready),
                other => other,
            };
        }
    }

    fn admit(&mut self) {
        let urgency = |run: &Run| run.request.priority * u8::from(!run.is_forced);
        let by_urgency = self
            .runs
            .iter()
            .enumerate()
            .map(|(number, run)| (urgency(run), number));
        for (_, number) in BTreeSet::from_iter(by_urgency) {
            if self.may_start(number) {
                let run = &mut self.runs[number];
                (run.state, run.is_forced, run.has_begun) = (Some(Running), false, true);
                self.starts.push((number, run.attempt));
            }
        }
        self.starts.sort();
    }

    fn may_start(&self, number: usize) -> bool {
        let Run {
            request,
            state,
            is_forced,
            ..
        } = self.runs[number];
        let (key, limit, ..) = JOBS[request.job];
        let switches = [
            request.job,
            if key.starts_with("g/") { GROUP } else { ALL },
            ALL,
        ];
        let is_paused = switches.iter().any(|switch| self.paused.contains(switch));
        let of_job = |run: &&Run| run.request.job == request.job;
        let of_partition = |run: &&Run| {
            of_job(run) && request.partition.is_some() && run.request.partition == request.partition
        };
        let running = self.runs.iter().filter(|run| run.state == Some(Running));
        let has_room = match limit {
            Limit::None => true,
            Limit::OfJob(limit) => running.filter(of_job).count() < limit,
            Limit::OfPartition(limit) => running.filter(of_partition).count() < limit,
            Limit::Ordered => (self.runs[..number].iter().filter(of_partition))
                .all(|run| matches!(run.state, None | Some(Succeeded | Cancelled))),
        };
        state == Some(Ready) && has_room && (is_forced || !is_paused)
    }
}

impl Run {
    fn apply(&mut self, step: Step) -> bool {
        self.state = match (step, self.state) {
            (Step::End(_, true), _) => Some(Succeeded),
            (Step::End(..), _) if self.attempt > JOBS[self.request.job].2 => Some(Failed),
            (Step::End(..), _) => {
                self.attempt += 1;
                Some(Scheduled)
            }
            (Step::Cancel(_), Some(Scheduled | Blocked | Ready | Running)) => Some(Cancelled),
            (Step::Reschedule(_, true), Some(Scheduled | Ready)) => Some(Scheduled),
            (Step::Reschedule(..) | Step::Force(_), Some(Scheduled | Ready)) => Some(Ready),
            (Step::Retry(_), Some(Failed)) => {
                self.attempt = 1;
                Some(Ready)
            }
            (Step::Discard(_), Some(Failed)) => None,
            _ => return false,
        };
        self.is_forced = matches!(step, Step::Force(_));
        if !matches!(step, Step::Force(_) | Step::Reschedule(..)) {
            self.crashes = 0;
        }
        true
    }
}
