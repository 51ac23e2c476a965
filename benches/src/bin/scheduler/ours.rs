//! hostling as a program has it: under `Host::run`, so with a log subscriber, spans and history.

use std::time::{Duration, Instant};

use hostling::Host;
use hostling::jiff::Timestamp;
use hostling::scheduler::{JobSpec, Query, Scheduler, Trigger, with_state};
use hostling_benches::{cpu_time, percentile};

use crate::probe::{EVERY_SECOND, Herd, PERIOD, SINGLE_FIRES, registration};

async fn running() -> Scheduler {
    let host = Host::new();
    let (scheduler, lifetime) = (host.scheduler(), host.lifetime());
    tokio::spawn(host.run());
    assert!(lifetime.started().await);
    scheduler
}

async fn add_idle_jobs(scheduler: &Scheduler, expressions: impl Iterator<Item = &str>) {
    for (number, expression) in expressions.enumerate() {
        let job = JobSpec::new(format!("job-{number}"), |_| async { Ok(()) });
        scheduler
            .add_job(job.trigger(Trigger::cron(expression).unwrap()))
            .await
            .unwrap();
    }
}

pub async fn register(expressions: Vec<String>) -> [f64; 2] {
    let scheduler = running().await;
    registration(
        expressions.len(),
        add_idle_jobs(&scheduler, expressions.iter().map(String::as_str)),
    )
    .await
}

/// When each run of a short interval began, and how late that was in ms.
async fn interval_runs() -> Vec<(Instant, f64)> {
    let (sender, mut receiver) = tokio::sync::mpsc::unbounded_channel();
    let job = with_state(sender, |sender, ctx| async move {
        let late = ctx.scheduled_at().duration_until(Timestamp::now());
        Ok(sender.send((Instant::now(), late.as_secs_f64() * 1e3))?)
    });
    let trigger = Trigger::every(PERIOD).times(SINGLE_FIRES as u32);
    running()
        .await
        .add_job(JobSpec::new("single", job).trigger(trigger))
        .await
        .unwrap();
    let mut runs = Vec::new();
    while runs.len() < SINGLE_FIRES {
        runs.extend(receiver.recv().await);
    }
    runs
}

pub async fn single() -> f64 {
    let mut late: Vec<_> = interval_runs()
        .await
        .into_iter()
        .map(|(_, late)| late)
        .collect();
    percentile(&mut late, 99.0)
}

/// How far the last run is from where the first run and the period put it.
pub async fn drift() -> f64 {
    let runs = interval_runs().await;
    let took = runs[SINGLE_FIRES - 1].0 - runs[0].0;
    took.abs_diff(PERIOD * (SINGLE_FIRES as u32 - 1))
        .as_secs_f64()
        * 1e3
}

pub async fn herd(herd: &'static Herd) -> [f64; 2] {
    let scheduler = running().await;
    for number in 0..herd.count {
        let job = JobSpec::new(format!("job-{number}"), move |ctx| async move {
            herd.fire(number, ctx.scheduled_at().as_second()).await;
            Ok(())
        });
        scheduler
            .add_job(job.trigger(Trigger::cron(EVERY_SECOND).unwrap()))
            .await
            .unwrap();
    }
    herd.figures().await
}

/// The share of a core, in percent, that a host uses while none of its schedules is due.
pub async fn idle(count: usize) -> f64 {
    let scheduler = running().await;
    add_idle_jobs(&scheduler, std::iter::repeat_n("0 3 29 2 *", count)).await;
    let (before, wait) = (cpu_time(), Duration::from_secs(4));
    tokio::time::sleep(wait).await;
    (cpu_time() - before).as_secs_f64() / wait.as_secs_f64() * 100.0
}

/// A year of five-minutely, hourly, daily and monthly jobs: 114,257 runs.
pub fn simulated_year() -> f64 {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_time()
        .start_paused(true)
        .build();
    runtime.unwrap().block_on(async {
        let (host, start) = (Host::new(), Instant::now());
        host.simulate_clock("2030-01-01T00:00Z".parse().unwrap());
        let scheduler = host.scheduler();
        add_idle_jobs(
            &scheduler,
            ["*/5 * * * *", "@hourly", "@daily", "@monthly"].into_iter(),
        )
        .await;
        host.run_until(tokio::time::sleep(Duration::from_secs(365 * 86_400 + 1)))
            .await
            .unwrap();
        assert_eq!(
            scheduler
                .job("job-0")
                .await
                .unwrap()
                .unwrap()
                .counts
                .succeeded,
            105_120
        );
        start.elapsed().as_secs_f64() * 1e3
    })
}

/// The time in ms for a page of 50 jobs, a search that finds nothing, every job, and a history.
pub async fn look_up(count: usize) -> [f64; 4] {
    async fn timed<T>(call: impl Future<Output = Result<T, impl std::fmt::Debug>>) -> f64 {
        let start = Instant::now();
        let _found = call.await.unwrap();
        start.elapsed().as_secs_f64() * 1e3
    }
    let scheduler = running().await;
    add_idle_jobs(&scheduler, std::iter::repeat_n("0 3 29 2 *", count)).await;
    for run in scheduler.enqueue_many(["job-7"; 100]).await.unwrap() {
        run.outcome().await.unwrap();
    }
    [
        timed(scheduler.jobs(Query::all().after("job-5").limit(50))).await,
        timed(scheduler.jobs(Query::all().search("missing").limit(50))).await,
        timed(scheduler.jobs(Query::all())).await,
        timed(scheduler.history("job-7")).await,
    ]
}
