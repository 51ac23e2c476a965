//! hostling, with its default settings.

use hostling::Host;
use hostling::scheduler::{JobSpec, RunRequest, Scheduler, Store};
use hostling_benches::queue::{Load, PLACES, Queue, Route, job};

pub const JOB: &str = "job";

pub struct Ours {
    _nodes: Vec<Host>,
    pub client: Scheduler,
    onlooker: Scheduler,
    has_other_jobs: bool,
}

impl Ours {
    pub async fn with_nodes(route: &Route, mut nodes: Vec<Host>) -> Self {
        for node in &mut nodes {
            node.start().await.unwrap();
        }
        let client = client(&route.url);
        let ours = Self {
            _nodes: nodes,
            // A client connects at its first call.
            has_other_jobs: client.overview().await.unwrap().jobs > 1,
            client,
            onlooker: self::client(&route.direct),
        };
        ours.unfinished().await;
        ours
    }
}

impl Queue for Ours {
    async fn start(route: &Route, load: Load) -> Self {
        let node = node(&route.url, [spec(JOB)]).await;
        if load == Load::Busy {
            node.scheduler().max_concurrency(PLACES as u32).unwrap();
        }
        Self::with_nodes(route, vec![node]).await
    }

    async fn enqueue(&self, number: usize) {
        self.client.enqueue(request(JOB, number)).await.unwrap();
    }

    async fn enqueue_many(&self, runs: usize) {
        let requests = (0..runs).map(|number| request(JOB, number));
        self.client.enqueue_many(requests).await.unwrap();
    }

    async fn unfinished(&self) -> i64 {
        // The overview reads other programs' jobs too. `job` also looks for its oldest ready run,
        // which an old snapshot makes slow.
        if self.has_other_jobs {
            let job = self.onlooker.job(JOB).await.unwrap().unwrap();
            return (job.waiting + job.running) as i64;
        }
        let all = self.onlooker.overview().await.unwrap();
        (all.waiting + all.running) as i64
    }
}

pub fn spec(key: &str) -> JobSpec {
    JobSpec::new(key, |_| async {
        job().await;
        Ok(())
    })
}

/// A host that has not started.
pub async fn node(url: &str, jobs: impl IntoIterator<Item = JobSpec>) -> Host {
    let mut host = Host::new();
    host.store(Store::open(url).unwrap()).unwrap();
    for job in jobs {
        host.scheduler().add_job(job).await.unwrap();
    }
    host
}

pub fn client(url: &str) -> Scheduler {
    Scheduler::client(Store::open(url).unwrap()).unwrap()
}

pub fn request(job: &str, number: usize) -> RunRequest {
    RunRequest::new(job).data([("n", number)])
}
