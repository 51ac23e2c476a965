//! Partitions, dependencies, unique keys and steps, each beside plainer runs.

use std::time::{Duration, Instant};

use hostling::scheduler::{JobSpec, RunRequest, Unique};
use hostling::throttle::Limits;
use hostling_benches::jobs::{millis, work};
use hostling_benches::percentile;
use hostling_benches::queue::{Route, finish};
use tokio::sync::mpsc;
use tokio::time::sleep;

use crate::ours::{JOB, Ours, client, node, request, spec};

const BACKLOG: usize = 200_000;

fn two_at_once(job: JobSpec) -> JobSpec {
    job.per_partition(Limits::new().max_concurrency(2))
}

/// Runs a second, from the start of a node until it has finished what was enqueued before.
async fn drain(route: &Route, job: JobSpec, requests: Vec<RunRequest>) -> f64 {
    let (node, runs) = (node(&route.url, [job]).await, requests.len());
    client(&route.direct).enqueue_many(requests).await.unwrap();
    let began = Instant::now();
    let ours = Ours::with_nodes(route, vec![node]).await;
    runs as f64 / (finish(&ours, runs).await - began).as_secs_f64()
}

/// The drain rate of a backlog that is spread over that many partitions, or is in none.
pub async fn partitioned_backlog(route: &Route, partitions: Option<usize>) -> f64 {
    let requests = (0..BACKLOG).map(|number| match partitions {
        Some(count) => request(JOB, number).partition(number % count),
        None => request(JOB, number),
    });
    drain(route, two_at_once(spec(JOB)), requests.collect()).await
}

/// The drain rate of runs that each keep three steps.
pub async fn three_steps(route: &Route) -> f64 {
    let job = JobSpec::new(JOB, |ctx| async move {
        for step in ["a", "b", "c"] {
            ctx.step(step, async { Ok(1) }).await?;
        }
        work();
        Ok(())
    });
    let requests = (0..20_000).map(|number| request(JOB, number));
    drain(route, job, requests.collect()).await
}

/// The median milliseconds from enqueue to start in one partition, while another works through that
/// many runs of 20 ms.
pub async fn quiet_partition(route: &Route, backlog: usize) -> f64 {
    let (tell, mut starts) = mpsc::unbounded_channel();
    let job = JobSpec::new(JOB, move |ctx| {
        if ctx.partition() == Some("quiet") {
            _ = tell.send(Instant::now());
        }
        async {
            sleep(Duration::from_millis(20)).await;
            Ok(())
        }
    });
    let node = node(&route.url, [two_at_once(job)]).await;
    let busy = (0..backlog).map(|number| request(JOB, number).partition("busy"));
    client(&route.direct).enqueue_many(busy).await.unwrap();
    let (ours, mut waits) = (Ours::with_nodes(route, vec![node]).await, Vec::new());
    for number in 0..100 {
        sleep(Duration::from_millis(50 + number as u64 % 17)).await;
        let (began, quiet) = (Instant::now(), request(JOB, number).partition("quiet"));
        ours.client.enqueue(quiet).await.unwrap();
        waits.push((starts.recv().await.unwrap() - began).as_secs_f64() * 1e3);
    }
    percentile(&mut waits, 50.0)
}

/// The microseconds for each of that many runs, to enqueue them and one that comes after them all,
/// and to finish that one. The node starts last, so that it has to wait for each.
pub async fn fan_in(route: &Route, runs: usize) -> f64 {
    let (mut node, client) = (node(&route.url, [spec(JOB)]).await, client(&route.url));
    let all = async {
        let requests = (0..runs).map(|number| request(JOB, number));
        let earlier = client.enqueue_many(requests).await.unwrap();
        let last = request(JOB, runs).after(earlier.iter().map(|run| run.id()));
        let last = client.enqueue(last).await.unwrap();
        node.start().await.unwrap();
        last.outcome().await.unwrap();
    };
    millis(all).await * 1e3 / runs as f64
}

/// Requests a second from 64 callers, each of which replaces the waiting run of one of 1,000 keys.
pub async fn debounce(route: &Route) -> f64 {
    let ours = Ours::with_nodes(route, vec![node(&route.url, [spec(JOB)]).await]).await;
    let (began, mut callers) = (Instant::now(), tokio::task::JoinSet::new());
    for (caller, client) in vec![ours.client.clone(); 64].into_iter().enumerate() {
        callers.spawn(async move {
            for number in 0..100 {
                let key = (caller * 100 + number) % 1000;
                let request = request(JOB, number).unique(key, Unique::Replace);
                let request = request.delay(Duration::from_secs(60));
                client.enqueue(request).await.unwrap();
            }
        });
    }
    callers.join_all().await;
    6400.0 / began.elapsed().as_secs_f64()
}
