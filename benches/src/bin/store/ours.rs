//! hostling, with its default settings.

use std::time::Duration;

use hostling::Host;
use hostling::scheduler::{JobSpec, Query, RunRequest, Scheduler, Store, Trigger};
use hostling_benches::jobs::{calls, drained, latency_p99, millis, per_second, work};
use tokio::time::sleep;

use crate::RUNS;

fn job(key: &str) -> JobSpec {
    JobSpec::new(key, |_| async {
        work();
        Ok(())
    })
}

async fn host(url: &str, jobs: impl IntoIterator<Item = JobSpec>) -> (Host, Scheduler) {
    let mut host = Host::new();
    host.store(Store::open(url).unwrap()).unwrap();
    let scheduler = host.scheduler();
    for job in jobs {
        scheduler.add_job(job).await.unwrap();
    }
    (host, scheduler)
}

fn request(job: &str, number: usize) -> RunRequest {
    RunRequest::new(job).data([("n", number)])
}

async fn fill(scheduler: &Scheduler, runs: usize) {
    let requests = (0..runs).map(|number| request("noop", number));
    scheduler.enqueue_many(requests).await.unwrap();
}

async fn drain(scheduler: &Scheduler, runs: usize) {
    let unfinished = async || {
        let overview = scheduler.overview().await.unwrap();
        (overview.waiting + overview.running) as i64
    };
    drained(runs, unfinished).await;
}

/// Runs drained a second, counted from before the host starts, and runs enqueued a second.
pub async fn throughput(url: &str) -> [f64; 2] {
    let (mut host, scheduler) = host(url, [job("noop")]).await;
    let enqueued = per_second(RUNS, fill(&scheduler, RUNS)).await;
    let drain = async {
        host.start().await.unwrap();
        drain(&scheduler, RUNS).await;
    };
    [per_second(RUNS, drain).await, enqueued]
}

/// The caller is a client of its own, so that the node has to hear of it through the database.
pub async fn latency(url: &str) -> f64 {
    let (mut host, _) = host(url, [job("noop")]).await;
    host.start().await.unwrap();
    let client = Scheduler::client(Store::open(url).unwrap()).unwrap();
    latency_p99(async |number| _ = client.enqueue(request("noop", number)).await.unwrap()).await
}

/// With a million runs queued: the drain rate, and the times of an overview and a page of jobs.
pub async fn long_queue(url: &str) -> [f64; 3] {
    let runs = 1_000_000;
    let (mut host, scheduler) = host(url, [job("noop")]).await;
    fill(&scheduler, runs).await;
    let overview = millis(async { scheduler.overview().await.unwrap() }).await;
    let page = millis(async { scheduler.jobs(Query::all().limit(50)).await.unwrap() }).await;
    host.start().await.unwrap();
    [
        per_second(runs, drain(&scheduler, runs)).await,
        overview,
        page,
    ]
}

/// With 100,000 jobs whose triggers are not due: the drain rate, the times of a first and a second
/// start, and that of a search which finds only the last job.
pub async fn many_jobs(url: &str) -> [f64; 4] {
    let start = async || {
        let yearly = Trigger::cron("0 0 29 2 *").unwrap();
        let jobs = (0..100_000).map(|number| job(&format!("job-{number}")).trigger(yearly.clone()));
        let (mut host, scheduler) = host(url, jobs.chain([job("noop")])).await;
        host.start().await.unwrap();
        scheduler.job("noop").await.unwrap();
        host
    };
    let mut running = None;
    let first = millis(async { running = Some(start().await) }).await;
    running.take().unwrap().stop().await.unwrap();
    let again = millis(async { running = Some(start().await) }).await;
    let scheduler = running.as_ref().unwrap().scheduler();
    let search = Query::all().search("99999").limit(50);
    let search = millis(async { scheduler.jobs(search).await.unwrap() }).await;
    fill(&scheduler, RUNS).await;
    [
        per_second(RUNS, drain(&scheduler, RUNS)).await,
        first,
        again,
        search,
    ]
}

#[derive(Clone, Copy)]
pub enum Crowd {
    /// Three nodes drain one job.
    Nodes,
    /// The runs are of a thousand jobs.
    Jobs,
    /// 20,000 jobs are due every second.
    Ticks,
    /// Eight callers enqueue one run at a time, while a node runs them.
    Callers,
}

/// Runs a second.
pub async fn crowded(url: &str, crowd: Crowd) -> f64 {
    let key = |number: usize| format!("job-{number}");
    let each_second = Trigger::cron("* * * * * *").unwrap();
    let (nodes, jobs) = match crowd {
        Crowd::Nodes => (3, vec![job(&key(0))]),
        Crowd::Callers => (1, vec![job(&key(0))]),
        Crowd::Jobs => (1, Vec::from_iter((0..1000).map(|n| job(&key(n))))),
        Crowd::Ticks => (
            1,
            Vec::from_iter((0..20_000).map(|n| job(&key(n)).trigger(each_second.clone()))),
        ),
    };
    let mut hosts = Vec::new();
    for _ in 0..nodes {
        let (mut host, _) = host(url, jobs.clone()).await;
        host.start().await.unwrap();
        hosts.push(host);
    }
    let scheduler = hosts[0].scheduler();
    match crowd {
        Crowd::Nodes | Crowd::Jobs => {
            let requests = (0..RUNS).map(|number| request(&key(number % jobs.len()), number));
            scheduler.enqueue_many(requests).await.unwrap();
            per_second(RUNS, drain(&scheduler, RUNS)).await
        }
        Crowd::Ticks => {
            sleep(Duration::from_secs(2)).await;
            let before = calls();
            sleep(Duration::from_secs(5)).await;
            (calls() - before) as f64 / 5.0
        }
        Crowd::Callers => {
            for scheduler in vec![scheduler.clone(); 8] {
                tokio::spawn(async move {
                    for number in 0..1000 {
                        scheduler.enqueue(request("job-0", number)).await.unwrap();
                    }
                });
            }
            per_second(8000, drain(&scheduler, 8000)).await
        }
    }
}
