//! Seeded random calls, endings and crashes, against one model that every store must agree with.
//!
//! `MODEL_SEEDS` says how many sequences to try.

use std::collections::BTreeSet;
use std::sync::Arc;

use hostling::jiff::Timestamp;
use hostling::retry::{Backoff, Retry};
use hostling::scheduler::RunState::{
    self, Cancelled, Failed, Ready, Running, Scheduled, Succeeded,
};
use hostling::scheduler::{JobContext, Query, RunId, RunRequest, Scope};
use hostling::throttle::Priority;
use hostling::{CronService, Result};
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep};

use crate::conformance::rig::{HOUR, PATIENCE, Rig, ms};
use crate::fixture::Fixture;

/// Each job's key, concurrency limit and retries, and whether it runs at most once.
const JOBS: [(&str, usize, u32, bool); 3] = [
    ("g/a", 1, 1, false),
    ("g/b", 2, 0, true),
    ("c", 3, 0, false),
];

#[derive(Clone, Copy, Debug)]
enum Step {
    Enqueue {
        job: usize,
        priority: u8,
        is_delayed: bool,
        key: Option<u8>,
    },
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

struct Run {
    job: usize,
    priority: u8,
    key: Option<u8>,
    /// `None` once it is discarded.
    state: Option<RunState>,
    attempt: u32,
    crashes: u32,
    is_forced: bool,
}

#[derive(Default)]
struct Model {
    runs: Vec<Run>,
    paused: BTreeSet<usize>,
    /// Each run and attempt that has begun.
    starts: Vec<(usize, u32)>,
}

impl Model {
    fn draw(&self, random: &mut fastrand::Rng) -> Step {
        let recent = self.runs.len().saturating_sub(12)..self.runs.len().max(1);
        let (run, kind) = (random.usize(recent), random.u8(..20));
        let running = (0..self.runs.len()).filter(|&it| self.runs[it].state == Some(Running));
        match (kind, random.choice(Vec::from_iter(running))) {
            (6..=9, Some(run)) => Step::End(run, random.bool()),
            // A third crash would make it a suspect, which only a database has.
            (10, _) if self.runs.iter().all(|run| run.crashes < 2) => Step::Crash,
            (11..=13, _) => Step::Pause(random.usize(..5), random.u8(..3) == 0),
            (14.., _) if !self.runs.is_empty() => [
                Step::Cancel(run),
                Step::Reschedule(run, random.bool()),
                Step::Force(run),
                Step::Retry(run),
                Step::Retry(run),
                Step::Discard(run),
            ][usize::from(kind) - 14],
            _ => Step::Enqueue {
                job: random.usize(..JOBS.len()),
                priority: random.u8(3..6),
                is_delayed: random.u8(..4) == 0,
                key: Some(random.u8(..12)).filter(|&key| key < 3),
            },
        }
    }

    /// Says whether the step changes anything.
    fn apply(&mut self, step: Step) -> bool {
        let is_allowed = match step {
            Step::Enqueue {
                job,
                priority,
                is_delayed,
                key,
            } => {
                let is_known = |run: &Run| key.is_some() && (run.job, run.key) == (job, key);
                let is_new = !self.runs.iter().any(is_known);
                self.runs.extend(is_new.then_some(Run {
                    job,
                    priority,
                    key,
                    state: Some(if is_delayed { Scheduled } else { Ready }),
                    attempt: 1,
                    crashes: 0,
                    is_forced: false,
                }));
                is_new
            }
            Step::Pause(switch, true) => self.paused.insert(switch) | true,
            Step::Pause(switch, false) => self.paused.remove(&switch) | true,
            Step::Crash => {
                for run in (self.runs.iter_mut()).filter(|run| run.state == Some(Running)) {
                    run.state = Some(if JOBS[run.job].3 { Failed } else { Ready });
                    run.crashes += 1;
                }
                true
            }
            Step::End(run, _)
            | Step::Cancel(run)
            | Step::Reschedule(run, _)
            | Step::Force(run)
            | Step::Retry(run)
            | Step::Discard(run) => self.runs[run].apply(step),
        };
        self.admit();
        is_allowed
    }

    fn admit(&mut self) {
        for (job, (key, limit, ..)) in JOBS.into_iter().enumerate() {
            let switches = [job, if key.starts_with("g/") { 3 } else { 4 }, 4];
            let is_paused = switches.iter().any(|switch| self.paused.contains(switch));
            let of = |state| {
                let runs = self.runs.iter().enumerate();
                runs.filter(move |(_, run)| (run.job, run.state) == (job, Some(state)))
            };
            let ready = of(Ready).filter(|(_, run)| run.is_forced || !is_paused);
            let ready =
                ready.map(|(number, run)| (run.priority * u8::from(!run.is_forced), number));
            let room = limit - of(Running).count();
            for (_, number) in BTreeSet::from_iter(ready).into_iter().take(room) {
                let run = &mut self.runs[number];
                (run.state, run.is_forced) = (Some(Running), false);
                self.starts.push((number, run.attempt));
            }
        }
        self.starts.sort();
    }
}

impl Run {
    fn apply(&mut self, step: Step) -> bool {
        self.state = match (step, self.state) {
            (Step::End(_, true), _) => Some(Succeeded),
            (Step::End(..), _) if self.attempt > JOBS[self.job].2 => Some(Failed),
            (Step::End(..), _) => {
                self.attempt += 1;
                Some(Scheduled)
            }
            (Step::Cancel(_), Some(Scheduled | Ready | Running)) => Some(Cancelled),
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
            let job = job.max_concurrency(limit as u32);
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

impl System<'_> {
    async fn apply(&mut self, step: Step) -> Result<bool> {
        let (scheduler, ids) = (self.node.scheduler.clone(), &mut self.ids);
        Ok(match step {
            Step::Enqueue {
                job,
                priority,
                is_delayed,
                key,
            } => {
                let request = RunRequest::new(JOBS[job].0).priority(Priority::new(priority)?);
                let request = request.delay(HOUR * u32::from(is_delayed));
                let keyed = key.map(|key| request.clone().idempotency_key(key.to_string()));
                let run = scheduler.enqueue(keyed.unwrap_or(request)).await?;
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
        for number in 0..150 {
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
