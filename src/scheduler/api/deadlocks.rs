//! Ends the waits of jobs that await each other's runs in a circle, on any nodes.

use std::any::Any;
use std::collections::hash_map::Entry;
use std::sync::{Arc, Weak};
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use tokio::time::{Instant, sleep};

use crate::scheduler::engine::Engine;
use crate::scheduler::executor::lending::Awaiting;
use crate::scheduler::model::{JobKey, Result, RunId, RunInfo, WaitReason};
use crate::scheduler::rules::deadlock::{self, Waiter};
use crate::scheduler::rules::partition::PartitionPolicy;
use crate::scheduler::store::backend::Detail;

const SHORTEST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(20);
const PAUSE_PER_WAITER: Duration = Duration::from_millis(2);
/// Scales the pause to the time spent reading, since a long dependency chain takes a call per link.
const PAUSE_PER_READING_TIME: u32 = 10;
/// How many searches in a row must find a deadlock. Another node may be just about to claim a run that
/// has become ready, and the waiters that it last reported may be two searches old.
const CONFIRMATIONS: u32 = 3;
/// The most dependencies of awaited runs that a search follows.
const MAX_EARLIER_RUNS: usize = 1_000;

/// Looks for deadlocks for as long as any job of this process waits.
pub(super) async fn watch(engine: Weak<dyn Any + Send + Sync>) {
    let (process, mut findings) = (fastrand::u64(..), HashMap::default());
    let mut next_search = Instant::now();
    loop {
        sleep(SHORTEST_PAUSE).await;
        let Some(engine) = engine.upgrade().and_then(|it| it.downcast::<Engine>().ok()) else {
            return;
        };
        // Between deadlock searches, a pass only lends slots.
        let (engine, is_due) = (&*engine, Instant::now() >= next_search);
        let Some(mut waiting) = engine.executor.waits_to_watch(is_due) else {
            return;
        };
        let (search, began) = (DeadlockSearch { engine, process }, Instant::now());
        let (Ok(runs), true) = (search.lend_slots(&mut waiting).await, is_due) else {
            continue;
        };
        for Awaiting { runs, in_tasks, .. } in &mut waiting {
            // Ignore runs that only spawned tasks await, since the job may end without waiting for them.
            runs.retain(|(run, _)| !in_tasks.contains(run));
        }
        let pause = (PAUSE_PER_WAITER * waiting.len() as u32)
            .max(began.elapsed() * PAUSE_PER_READING_TIME)
            .clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
        let found = search.find(&waiting, &runs, pause).await;
        let count = |wait| (wait, findings.get(&wait).unwrap_or(&0) + 1);
        findings = found.into_iter().flatten().map(count).collect();
        for (&(waiter, awaited), _) in findings.iter().filter(|it| *it.1 >= CONFIRMATIONS) {
            engine.executor.break_wait(waiter, awaited);
        }
        next_search = Instant::now() + pause;
    }
}

struct DeadlockSearch<'a> {
    engine: &'a Engine,
    /// A random id for this process, which prefixes the names of limits that other nodes do not share.
    process: u64,
}

impl DeadlockSearch<'_> {
    /// The waits that are part of a deadlock.
    async fn find(
        &self,
        waiting: &[Awaiting],
        runs: &[RunInfo],
        pause: Duration,
    ) -> Result<Vec<(RunId, RunId)>> {
        let mut waiters = Vec::from_iter(waiting.iter().map(|it| self.of_running(it)));
        waiters.extend(self.of_unstarted(runs).await?);
        if let Some(store) = self.engine.durable() {
            waiters.extend(store.share_waiters(&waiters, pause * 2).await?);
        }
        let stuck = waiters.iter().zip(deadlock::find(&waiters));
        let stuck = stuck.filter_map(|(waiter, is_stuck)| is_stuck.then_some(&waiter.holds));
        let held = HashSet::from_iter(stuck.flatten().map(|(name, _)| name));
        let is_stuck = |run| held.contains(&self.run_name(run));
        Ok(waits(waiting)
            .filter(|&(waiter, run)| is_stuck(waiter) && is_stuck(run))
            .collect())
    }

    /// Makes a waiting run lend its slot if the run that it awaits needs a slot, or is itself waiting
    /// in this process. Of the waiters whose awaited runs may need a slot indirectly, one lends in
    /// each pass. Returns the [`unstarted`] runs.
    async fn lend_slots(&self, waiting: &mut [Awaiting]) -> Result<Vec<RunInfo>> {
        leave_out_other_stores(self.engine, waiting).await?;
        let runs = unstarted(self.engine, waits(waiting).map(|it| it.1).collect()).await?;
        let reasons =
            HashMap::from_iter(runs.iter().filter_map(|it| Some((it.id, it.waiting_for?))));
        let mut has_spare = true;
        for waiter in waiting.iter().filter(|it| !it.has_lent) {
            if waiter.runs.iter().any(|&(run, _)| match reasons.get(&run) {
                Some(WaitReason::FreeSlot) => true,
                None if self.engine.executor.is_waiting(run) => true,
                None | Some(WaitReason::Throttle | WaitReason::OtherRuns) => {
                    std::mem::take(&mut has_spare)
                }
                Some(_) => false,
            }) {
                self.engine.executor.lend_now(waiter.attempt.run.id);
            }
        }
        Ok(runs)
    }

    fn of_running(&self, waiter: &Awaiting) -> Waiter {
        let (run, job) = (&waiter.attempt.run, &waiter.attempt.job);
        let throttle =
            (job.settings.throttle.as_deref()).filter(|_| !waiter.attempt.has_left_throttle());
        let limit = |partition, size: Option<u32>| {
            Some((self.limit_name(run.id, &job.key, partition), size?))
        };
        let each_partition = PartitionPolicy::of(&job.settings).max_concurrency;
        let holds = [
            Some((self.run_name(run.id), 1)),
            limit(None, job.settings.max_concurrency),
            run.partition()
                .and_then(|key| limit(Some(key), each_partition)),
        ];
        Waiter {
            holds: holds
                .into_iter()
                .flatten()
                .chain(self.limits_of(throttle))
                .collect(),
            needs: waiter
                .runs
                .iter()
                .map(|&(id, _)| self.run_name(id))
                .collect(),
        }
    }

    async fn of_unstarted(&self, runs: &[RunInfo]) -> Result<Vec<Waiter>> {
        let (mut waiters, mut throttles) = (Vec::new(), HashMap::default());
        for run in runs.iter().filter(|it| !waits_for_time(it)) {
            if !throttles.contains_key(&run.job) {
                let job = self.engine.store_of_run(run.id).job(&run.job).await?;
                throttles.insert(&run.job, job.and_then(|job| job.throttle));
            }
            let limit = |partition| self.limit_name(run.id, &run.job, partition);
            let mut needs = vec![limit(None)];
            needs.extend(run.partition.as_deref().map(|key| limit(Some(key))));
            needs.extend(
                self.limits_of(throttles[&run.job].as_deref())
                    .into_iter()
                    .map(|it| it.0),
            );
            needs.extend(run.after.iter().map(|&id| self.run_name(id)));
            let holds = vec![(self.run_name(run.id), 1)];
            waiters.push(Waiter { holds, needs });
        }
        Ok(waiters)
    }

    fn run_name(&self, run: RunId) -> String {
        self.name(run.is_in_memory(), format_args!("run {run}"))
    }

    fn limit_name(&self, run: RunId, job: &JobKey, partition: Option<&str>) -> String {
        self.name(
            run.is_in_memory(),
            format_args!("job {job}\t{}", partition.unwrap_or_default()),
        )
    }

    /// The concurrency limits of a throttle and its parents.
    fn limits_of(&self, throttle: Option<&str>) -> Vec<(String, u32)> {
        let registered = &self.engine.executor.registrations;
        let Some((name, throttle)) =
            throttle.and_then(|it| Some((it, registered.throttles.get(it)?)))
        else {
            return Vec::new();
        };
        let named = |(address, size)| match registered.gates.get(name) {
            Some(_) => (self.name(false, format_args!("throttle {name}")), size),
            None => (self.name(true, format_args!("throttle {address}")), size),
        };
        throttle.concurrency_limits().map(named).collect()
    }

    fn name(&self, is_local: bool, name: std::fmt::Arguments<'_>) -> String {
        format!("{:x} {name}", if is_local { self.process } else { 0 })
    }
}

/// Every wait, as a pair of the waiting run and the awaited run.
fn waits(waiting: &[Awaiting]) -> impl Iterator<Item = (RunId, RunId)> {
    (waiting.iter()).flat_map(|it| it.runs.iter().map(|(run, _)| (it.attempt.run.id, *run)))
}

/// Drops waits for runs in other databases. A run may be awaited through a client of any database, and
/// that database is this engine's if it contains the waiting run.
async fn leave_out_other_stores(engine: &Engine, waiting: &mut [Awaiting]) -> Result {
    let mut is_own = HashMap::from_iter([(std::ptr::from_ref(engine).addr(), true)]);
    for Awaiting { attempt, runs, .. } in waiting {
        let (run, job) = (&attempt.run, &attempt.job.key);
        for (_, client) in runs.iter().filter(|_| !run.id.is_in_memory()) {
            if let Entry::Vacant(unknown) = is_own.entry(Arc::as_ptr(client).addr())
                && let Some(client) = client.downcast_ref::<Engine>()
            {
                let found = client
                    .store_of_run(run.id)
                    .runs(&[run.id], Detail::Summary)
                    .await?;
                let is_waiter =
                    |it: &RunInfo| (&it.job, it.scheduled_at) == (job, run.scheduled_at);
                unknown.insert(found.iter().any(is_waiter));
            }
        }
        runs.retain(|(_, client)| is_own.get(&Arc::as_ptr(client).addr()) == Some(&true));
    }
    Ok(())
}

fn waits_for_time(run: &RunInfo) -> bool {
    run.waiting_for == Some(WaitReason::Time)
}

/// Those of `runs` that have yet to start, and their unstarted dependencies, transitively.
async fn unstarted(engine: &Engine, mut runs: HashSet<RunId>) -> Result<Vec<RunInfo>> {
    let (mut found, mut seen) = (Vec::new(), runs.clone());
    let most = seen.len() + MAX_EARLIER_RUNS;
    while !runs.is_empty() {
        let (in_memory, stored): (Vec<_>, _) = runs.drain().partition(|it| it.is_in_memory());
        for ids in [in_memory, stored].iter().filter(|ids| !ids.is_empty()) {
            let store = engine.store_of_run(ids[0]);
            let mut infos = store.runs(ids, Detail::Summary).await?;
            infos.retain(|it| it.waiting_for.is_some());
            let earlier = (infos.iter().filter(|it| !waits_for_time(it))).flat_map(|it| &it.after);
            runs.extend(earlier.filter(|&&id| seen.len() < most && seen.insert(id)));
            found.extend(infos);
        }
    }
    Ok(found)
}
