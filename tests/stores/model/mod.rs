//! Seeded random calls, endings and crashes, against one model that every store must agree with.
//!
//! `MODEL_SEEDS` says how many sequences to try.

mod expected;

use std::sync::Arc;

use hostling::jiff::Timestamp;
use hostling::retry::{Backoff, Retry};
use hostling::scheduler::{JobContext, Query, RunId, RunRequest, Scope};
use hostling::throttle::{Limits, Priority};
use hostling::{CronService, Result};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use crate::conformance::rig::{HOUR, PATIENCE, Rig, ms};
use crate::fixture::Fixture;
use expected::{JOBS, Limit, Model, Request, Step};

/// Each attempt that has begun, and the way to end it.
type Attempts = Arc<Mutex<Vec<(RunId, u32, Option<oneshot::Sender<bool>>)>>>;

/// A store, and the jobs that run on it. They are built-in services, since stopping one is the
/// nearest that a store in memory comes to a crash.
struct System<'a> {
    fixture: &'a Fixture,
    node: Rig,
    ids: Vec<RunId>,
    attempts: Attempts,
}

async fn start_node(fixture: &Fixture, attempts: &Attempts) -> Result<Rig> {
    let mut node = Rig::new(fixture.store());
    for (key, limit, retries, at_most_once) in JOBS {
        let attempts = attempts.clone();
        let work = move |ctx: JobContext| {
            let (end, succeeds) = oneshot::channel();
            attempts
                .lock()
                .push((ctx.run_id(), ctx.attempt(), Some(end)));
            async move {
                let succeeds = ctx.token().run_until_cancelled(succeeds).await;
                anyhow::ensure!(succeeds == Some(Ok(true)), "no luck");
                Ok(())
            }
        };
        let service = CronService::new(key, "0 0 29 2 *", work)?.job(|job| {
            let job = job.retry(Retry::times(retries).backoff(Backoff::fixed(HOUR)));
            let job = match limit {
                Limit::None => job,
                Limit::OfJob(limit) => job.max_concurrency(limit as u32),
                Limit::OfPartition(limit) => {
                    job.per_partition(Limits::new().max_concurrency(limit as u32))
                }
                Limit::Ordered => job.ordered_per_partition(),
            };
            if at_most_once {
                job.at_most_once()
            } else {
                job
            }
        });
        let never = "2400-01-01T00:00Z".parse::<Timestamp>()?;
        (node.host).add_hosted_service(service.trigger(|it| it.starts_at(never)));
    }
    node.start([]).await?;
    Ok(node)
}

fn real_request(asked: Request, ids: &[RunId]) -> Result<RunRequest> {
    let request = RunRequest::new(JOBS[asked.job].0).priority(Priority::new(asked.priority)?);
    let mut request = request.delay(HOUR * u32::from(asked.is_delayed));
    if let Some(key) = asked.key {
        request = request.idempotency_key(key.to_string());
    }
    if let Some(key) = asked.partition {
        request = request.partition(key);
    }
    if let Some(mode) = asked.unique {
        request = request.unique("key", mode);
    }
    Ok(asked
        .after
        .into_iter()
        .flatten()
        .fold(request, |request, earlier| match earlier {
            (run, true) => request.after([ids[run]]),
            (run, false) => request.after_any_ending([ids[run]]),
        }))
}

impl System<'_> {
    async fn apply(&mut self, step: Step) -> Result<bool> {
        let (scheduler, ids) = (self.node.scheduler.clone(), &mut self.ids);
        Ok(match step {
            Step::Enqueue(request) => {
                let run = scheduler.enqueue(real_request(request, ids)?).await?;
                ids.extend((!run.is_duplicate()).then_some(run.id()));
                !run.is_duplicate()
            }
            Step::End(run, succeeds) => {
                let mut attempts = self.attempts.lock();
                let last = attempts.iter_mut().rfind(|it| it.0 == ids[run]).unwrap();
                last.2.take().unwrap().send(succeeds).is_ok()
            }
            Step::Cancel(run) => scheduler.cancel(ids[run]).await.unwrap_or(false),
            Step::Reschedule(run, is_later) => {
                let time = Timestamp::now() - HOUR + 2 * HOUR * u32::from(is_later);
                scheduler.reschedule(ids[run], time).await.is_ok()
            }
            Step::Force(run) => scheduler.force(ids[run]).await.is_ok(),
            Step::Retry(run) => scheduler.retry_failed(ids[run]).await.is_ok(),
            Step::Discard(run) => scheduler.discard_failed(ids[run]).await.is_ok(),
            Step::Pause(switch, paused) => {
                let wider = [Scope::group("g"), Scope::All];
                let mut scopes = JOBS.iter().map(|job| job.0.into()).chain(wider);
                let scope = scopes.nth(switch).unwrap();
                match paused {
                    true => scheduler.pause(scope).await.is_ok(),
                    false => scheduler.resume(scope).await.is_ok(),
                }
            }
            Step::Crash => self.crash().await.map(|()| true)?,
        })
    }

    async fn crash(&mut self) -> Result {
        if !self.fixture.store().is_durable() {
            for (key, ..) in JOBS {
                self.node.host.services().restart(key).await?;
            }
            return Ok(());
        }
        self.node = Rig::new(self.fixture.store());
        self.fixture.execute("DELETE FROM hostling_node").await;
        self.node = start_node(self.fixture, &self.attempts).await?;
        Ok(())
    }

    async fn agrees_with(&self, model: &Model) -> Result {
        let runs = model.runs.iter().enumerate().rev();
        let runs = runs.filter_map(|(number, run)| Some((number, run.state?, run.attempt)));
        let expected = (Vec::from_iter(runs), model.starts.clone());
        let number = |id| self.ids.iter().position(|&it| it == id).unwrap();
        let give_up = Instant::now() + PATIENCE / 2;
        loop {
            let runs = self.node.scheduler.runs(Query::all()).await?;
            let runs = runs
                .iter()
                .map(|run| (number(run.id), run.state, run.attempt));
            let mut starts =
                Vec::from_iter(self.attempts.lock().iter().map(|it| (number(it.0), it.1)));
            starts.sort();
            let seen = (Vec::from_iter(runs), starts);
            if seen == expected {
                let (overview, runs) = (self.node.scheduler.overview().await?, seen.0.iter());
                let unfinished = runs.filter(|run| !run.1.is_finished()).count() as u64;
                assert_eq!(overview.waiting + overview.running, unfinished);
                return Ok(());
            }
            anyhow::ensure!(Instant::now() < give_up, "{seen:?}\nis not\n{expected:?}");
            sleep(ms(2)).await;
        }
    }
}

async fn agrees(fixture: impl AsyncFn() -> Fixture) -> Result {
    let seeds = std::env::var("MODEL_SEEDS").map_or(Ok(4), |it| it.parse())?;
    for seed in 0..seeds {
        let (fixture, attempts) = (&fixture().await, Attempts::default());
        let mut system = System {
            node: start_node(fixture, &attempts).await?,
            ids: Vec::new(),
            fixture,
            attempts,
        };
        let (mut random, mut model) = (fastrand::Rng::with_seed(seed), Model::default());
        for number in 0..200 {
            let step = model.draw(&mut random);
            let place = format!("seed {seed}, step {number}: {step:?}");
            assert_eq!(system.apply(step).await?, model.apply(step), "{place}");
            (system.agrees_with(&model).await).map_err(|error| error.context(place))?;
        }
        assert!(model.starts.len() > 10, "seed {seed} ran too little");
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn memory_agrees() -> Result {
    agrees(Fixture::memory).await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn sqlite_agrees() -> Result {
    agrees(Fixture::sqlite).await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn postgres_agrees() -> Result {
    agrees(Fixture::postgres).await
}
