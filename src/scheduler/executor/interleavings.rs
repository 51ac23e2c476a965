//! Checks that no interleaving of threads leaves a run without a worker, or loses a waiter's wake-up.

use std::collections::BTreeMap;
use std::future::pending;
use std::sync::Arc;

use jiff::Timestamp;
use parking_lot::Mutex;
use shuttle::future::block_on;
use shuttle::rand::{Rng, thread_rng};

use super::attempt::{Attempt, AttemptPhase};
use super::context::erase;
use super::shared::Executor;
use super::source::{RunSource, Settlement, Start};
use crate::Host;
use crate::scheduler::model::{Input, JobDefinition, Run, RunId, StopReason};
use crate::scheduler::rules::admit::{Candidate, JobLimits, SlotKind};
use crate::sync::{explore, join_all, spawn_thread};
use crate::throttle::Priority;

/// Replaces a real store, whose lock shuttle cannot see.
#[derive(Default)]
struct FakeStore {
    ready: Mutex<BTreeMap<RunId, Start>>,
    settled: Mutex<Vec<RunId>>,
}

impl RunSource for FakeStore {
    fn start(&self, run: RunId) -> Option<Start> {
        self.ready.lock().remove(&run)
    }

    fn settle(
        &self,
        results: &mut dyn Iterator<Item = Settlement<'_>>,
        _: Option<&mut Vec<Start>>,
    ) {
        (self.settled.lock()).extend(results.map(|(attempt, _)| attempt.run.id));
    }
}

#[derive(Clone)]
struct Rig {
    executor: Arc<Executor>,
    store: Arc<FakeStore>,
    attempts: Vec<Arc<Attempt>>,
}

impl Rig {
    fn new(runs: u64) -> Self {
        std::thread_local!(static HOST: Host = Host::new());
        let host = HOST.with(Host::context);
        let store = Arc::new(FakeStore::default());
        let weak = Arc::downgrade(&store);
        let executor = Executor::new(host.clock(), host.lifetime(), weak.clone());
        executor.add_source(true, weak);
        let job = Arc::new(JobDefinition::plain("job".into()));
        let attempt = |number| {
            let (id, at) = (RunId::in_memory(number), Timestamp::UNIX_EPOCH);
            let run = Run::new(id, Priority::default(), at);
            Arc::new(Attempt::new(run, job.clone(), Input::default()))
        };
        Self {
            executor,
            store,
            attempts: (0..runs).map(attempt).collect(),
        }
    }

    /// `code` is given the run's number.
    fn starts<F: Future<Output = ()> + Send + 'static>(
        &self,
        code: impl Fn(Self, usize) -> F + Copy + Send + Sync + 'static,
    ) -> impl Iterator<Item = Start> {
        (self.attempts.iter().enumerate()).map(move |(number, attempt)| {
            let rig = self.clone();
            Start {
                attempt: attempt.clone(),
                handler: erase(move |_| {
                    let work = code(rig.clone(), number);
                    async {
                        work.await;
                        Ok(())
                    }
                }),
            }
        })
    }

    fn fire(&self, ticks: impl Iterator<Item = Start>) {
        (self.executor).change(|state| ticks.for_each(|tick| state.start_unlimited(tick)));
    }

    async fn wait_for(&self, is_awaited: impl Fn(usize) -> bool) {
        let awaited = (0..self.attempts.len()).filter(|&number| is_awaited(number));
        let mut attempts = awaited.map(|it| self.attempts[it].clone()).collect();
        self.executor.wait_for(&mut attempts).await;
    }

    async fn all_are_settled_once(&self) {
        self.wait_for(|_| true).await;
        join_all();
        assert_eq!(self.executor.state.lock().spare_workers, 0);
        let mut settled = self.store.settled.lock().clone();
        settled.sort();
        let all = self.attempts.iter().map(|it| it.run.id);
        assert_eq!(settled, Vec::from_iter(all));
    }
}

#[test]
fn everyone_who_waits_for_a_run_hears_of_its_end() {
    explore(async || {
        let rig = Rig::new(1);
        let other = rig.clone();
        spawn_thread(async move { other.wait_for(|_| true).await });
        rig.fire(rig.starts(|_, _| async {}));
        rig.all_are_settled_once().await;
    });
}

#[test]
fn ticks_that_come_as_workers_leave_are_run() {
    explore(async || {
        let rig = Rig::new(4);
        for (number, tick) in rig.starts(|_, _| async {}).enumerate() {
            rig.fire([tick].into_iter());
            rig.wait_for(|it| it == number && number > 0).await;
        }
        rig.all_are_settled_once().await;
    });
}

#[test]
fn more_runs_than_spare_workers_can_all_wait_at_once() {
    explore(async || {
        let rig = Rig::new(10);
        rig.fire(rig.starts(|rig, number| async move { rig.wait_for(|it| it > number).await }));
        rig.all_are_settled_once().await;
    });
}

#[test]
fn a_run_that_blocks_its_thread_holds_up_no_run_or_ending_of_its_batch() {
    explore(async || {
        let rig = Rig::new(3);
        let blocker = thread_rng().gen_range(1..3);
        rig.fire(rig.starts(move |rig, number| async move {
            if number == blocker {
                block_on(rig.wait_for(|it| it != number));
            }
        }));
        rig.all_are_settled_once().await;
    });
}

#[test]
fn a_blocked_batch_is_taken_over_though_new_runs_use_up_the_spare_workers() {
    explore(async || {
        let rig = Rig::new(12);
        let ticks = rig.starts(|rig, number| async move {
            if number == 1 {
                let waiters = rig.starts(|rig, _| async move { rig.wait_for(|it| it == 2).await });
                rig.fire(waiters.skip(3));
                block_on(rig.wait_for(|it| it == 2));
            }
        });
        rig.fire(ticks.take(3));
        rig.all_are_settled_once().await;
    });
}

#[test]
fn a_slot_that_is_given_back_starts_the_next_run() {
    explore(async || {
        let rig = Rig::new(3);
        let starts = rig.starts(|rig, number| async move {
            assert!(
                rig.attempts[..number]
                    .iter()
                    .all(|it| it.has(AttemptPhase::Ended))
            );
        });
        for start in starts {
            let (id, job) = (start.attempt.run.id, start.attempt.job.clone());
            rig.store.ready.lock().insert(id, start);
            let limits = JobLimits {
                key: &job.key,
                is_stored: false,
                max_concurrency: Some(1),
                throttle: None,
            };
            let run = Candidate {
                id,
                priority: Priority::default(),
                pool: SlotKind::Bounded,
                turn: None,
            };
            (rig.executor).change(|state| state.admission.push(limits, [run]));
        }
        rig.all_are_settled_once().await;
    });
}

#[test]
fn an_abort_reaches_a_run_that_nothing_else_wakes() {
    explore(async || {
        let rig = Rig::new(1);
        rig.fire(rig.starts(|_, _| pending()));
        rig.attempts[0].abort();
        rig.all_are_settled_once().await;
    });
}

#[test]
fn an_interrupt_is_heard_even_during_shutdown() {
    explore(async || {
        let attempt = Rig::new(1).attempts.remove(0);
        for reason in [StopReason::Shutdown, StopReason::Timeout] {
            let attempt = attempt.clone();
            spawn_thread(async move { attempt.interrupt(reason) });
        }
        attempt.interrupted().await;
    });
}
