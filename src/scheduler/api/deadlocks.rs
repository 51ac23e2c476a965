//! Ends the waits of jobs that await each other's runs in a circle, on any nodes.

use std::any::Any;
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
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// How far the runs that an awaited one comes after are followed.
const MAX_DEPTH: usize = 16;
const MAX_EARLIER_RUNS: usize = 1_000;

/// Looks for deadlocks for as long as any job of this process waits.
pub(super) async fn watch(engine: Weak<dyn Any + Send + Sync>) {
    let (process, mut pause) = (fastrand::u64(..), SHORTEST_PAUSE);
    let mut suspects = HashSet::default();
    loop {
        sleep(pause).await;
        let Some(engine) = engine.upgrade().and_then(|it| it.downcast::<Engine>().ok()) else {
            return;
        };
        let waiting = engine.executor.waits_to_watch();
        if waiting.is_empty() {
            return;
        }
        let (engine, began) = (&*engine, Instant::now());
        let found = Search { engine, process }.run(&waiting, pause).await;
        let found = found.unwrap_or_default();
        // Twice in a row, since another node may be just about to take a run that has become ready.
        for &(waiter, awaited) in found.intersection(&suspects) {
            engine.executor.break_wait(waiter, awaited);
        }
        suspects = found;
        pause = (began.elapsed() * 10).clamp(SHORTEST_PAUSE, LONGEST_PAUSE);
    }
}

struct Search<'a> {
    engine: &'a Engine,
    /// Marks the names of limits that other nodes do not share.
    process: u64,
}

impl Search<'_> {
    /// The waits that are part of a deadlock.
    async fn run(&self, waiting: &[Awaiting], pause: Duration) -> Result<HashSet<(RunId, RunId)>> {
        let mut awaited = HashMap::<_, (_, HashSet<_>)>::default();
        for (run, scheduler) in waiting.iter().flat_map(|it| &it.runs) {
            let own = awaited.entry(Arc::as_ptr(scheduler).addr());
            own.or_insert((scheduler, HashSet::default()))
                .1
                .insert(*run);
        }
        let mut waiters = Vec::from_iter(waiting.iter().map(|it| self.of_running(it)));
        let mut lack_places = HashSet::default();
        for (scheduler, runs) in awaited.into_values() {
            let engine = scheduler.downcast_ref().unwrap_or(self.engine);
            let runs = unstarted(engine, runs).await?;
            let placeless = runs
                .iter()
                .filter(|it| it.waiting_for == Some(WaitReason::FreePlace));
            lack_places.extend(placeless.map(|it| it.id));
            waiters.extend(self.of_unstarted(engine, &runs).await?);
        }
        for (waiter, _) in waits(waiting).filter(|(_, run)| lack_places.contains(run)) {
            self.engine.executor.lend_now(waiter);
        }
        if let Some(store) = self.engine.durable() {
            waiters.extend(store.share_waiters(&waiters, pause * 3 / 2).await?);
        }
        let stuck = waiters.iter().zip(deadlock::find(&waiters));
        let stuck = stuck.filter_map(|(waiter, is_stuck)| is_stuck.then_some(&waiter.holds));
        let held = HashSet::from_iter(stuck.flatten().map(|(name, _)| name));
        let is_stuck = |run| held.contains(&self.run_name(run));
        Ok(waits(waiting)
            .filter(|&(waiter, run)| is_stuck(waiter) && is_stuck(run))
            .collect())
    }

    fn of_running(&self, waiter: &Awaiting) -> Waiter {
        let (run, job) = (&waiter.attempt.run, &waiter.attempt.job);
        let throttles = &self.engine.executor.registrations.throttles;
        let throttle = job.settings.throttle.as_deref().and_then(|name| {
            Some((
                self.throttle_name(name),
                throttles.get(name)?.limits().max_concurrency?,
            ))
        });
        let limit = |partition, size: Option<u32>| {
            Some((self.limit_name(run.id, &job.key, partition), size?))
        };
        let each_partition = PartitionPolicy::of(&job.settings).max_concurrency;
        let holds = [
            Some((self.run_name(run.id), 1)),
            limit(None, job.settings.max_concurrency),
            run.partition()
                .and_then(|key| limit(Some(key), each_partition)),
            throttle,
        ];
        Waiter {
            holds: holds.into_iter().flatten().collect(),
            needs: waiter
                .runs
                .iter()
                .map(|&(id, _)| self.run_name(id))
                .collect(),
        }
    }

    async fn of_unstarted(&self, engine: &Engine, runs: &[RunInfo]) -> Result<Vec<Waiter>> {
        let (mut waiters, mut throttles) = (Vec::new(), HashMap::default());
        for run in runs {
            if !throttles.contains_key(&run.job) {
                let job = engine.store_of_run(run.id).job(&run.job).await?;
                throttles.insert(&run.job, job.and_then(|job| job.throttle));
            }
            let limit = |partition| self.limit_name(run.id, &run.job, partition);
            let mut needs = vec![limit(None)];
            needs.extend(run.partition.as_deref().map(|key| limit(Some(key))));
            needs.extend(
                throttles[&run.job]
                    .as_deref()
                    .map(|name| self.throttle_name(name)),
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

    fn throttle_name(&self, name: &str) -> String {
        let is_local = self.engine.executor.registrations.gates.get(name).is_none();
        self.name(is_local, format_args!("throttle {name}"))
    }

    fn name(&self, is_local: bool, name: std::fmt::Arguments<'_>) -> String {
        format!("{:x} {name}", if is_local { self.process } else { 0 })
    }
}

/// Each as the waiter and the run that it awaits.
fn waits(waiting: &[Awaiting]) -> impl Iterator<Item = (RunId, RunId)> {
    (waiting.iter()).flat_map(|it| it.runs.iter().map(|(run, _)| (it.attempt.run.id, *run)))
}

/// Those of `runs` that wait for more than their time, and the same of the runs that they come
/// after.
async fn unstarted(engine: &Engine, mut runs: HashSet<RunId>) -> Result<Vec<RunInfo>> {
    let (mut found, mut seen) = (Vec::new(), runs.clone());
    let most = seen.len() + MAX_EARLIER_RUNS;
    for _ in 0..MAX_DEPTH {
        let (in_memory, stored): (Vec<_>, _) = runs.drain().partition(|it| it.is_in_memory());
        for ids in [in_memory, stored].iter().filter(|ids| !ids.is_empty()) {
            let store = engine.store_of_run(ids[0]);
            let mut infos = store.runs(ids, Detail::Summary).await?;
            infos.retain(|it| it.waiting_for.is_some_and(|it| it != WaitReason::Time));
            let earlier = infos.iter().flat_map(|it| &it.after);
            runs.extend(earlier.filter(|&&id| seen.len() < most && seen.insert(id)));
            found.extend(infos);
        }
    }
    Ok(found)
}
