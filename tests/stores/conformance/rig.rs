//! A host on a store, and jobs that a test can watch and steer.

use std::time::Duration;

use hostling::scheduler::{
    JobContext, JobInfo, JobSpec, RunId, RunInfo, RunState, Scheduler, Store,
};
use hostling::{CancellationToken, Cancelled, Host, HostedService, Result, async_trait};
use tokio::sync::{mpsc, oneshot};

pub const PATIENCE: Duration = Duration::from_secs(60);
pub const HOUR: Duration = Duration::from_secs(3600);

pub fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

pub struct Rig {
    pub host: Host,
    pub scheduler: Scheduler,
}

impl Rig {
    pub fn new(store: Store) -> Self {
        let mut host = Host::new();
        host.store(store).unwrap();
        let scheduler = host.scheduler();
        Self { host, scheduler }
    }

    /// Adds the jobs and starts the host.
    pub async fn start(&mut self, jobs: impl IntoIterator<Item = JobSpec>) -> Result {
        for job in jobs {
            self.scheduler.add_job(job).await?;
        }
        Ok(self.host.start().await?)
    }

    pub async fn run(&self, id: RunId) -> Result<RunInfo> {
        Ok(self.scheduler.run(id).await?.expect("the run is kept"))
    }

    pub async fn until_run(&self, id: RunId, state: RunState) -> Result {
        while self.run(id).await?.state != state {
            tokio::time::sleep(ms(10)).await;
        }
        Ok(())
    }

    /// Waits until the job is as `wanted`.
    pub async fn until(&self, job: &str, wanted: impl Fn(&JobInfo) -> bool) -> Result<JobInfo> {
        loop {
            match self.scheduler.job(job).await? {
                Some(job) if wanted(&job) => return Ok(job),
                _ => tokio::time::sleep(ms(10)).await,
            }
        }
    }
}

pub fn idle(key: &str) -> JobSpec {
    JobSpec::new(key, |_| async { Ok(()) })
}

/// A run that has begun. It succeeds when this is dropped, and gives up when its token fires.
pub struct Begun {
    pub ctx: JobContext,
    _hold: oneshot::Sender<()>,
}

pub struct Runs(mpsc::UnboundedReceiver<Begun>);

impl Runs {
    pub async fn next(&mut self) -> Begun {
        self.0.recv().await.unwrap()
    }

    /// Lets the next run succeed, and gives what it saw.
    pub async fn pass(&mut self) -> JobContext {
        self.next().await.ctx
    }

    /// Waits long enough for a node to have asked its database twice, unless it has been idle for 5 s.
    pub async fn none_begins(&self) -> bool {
        tokio::time::sleep(ms(600)).await;
        self.0.is_empty()
    }
}

/// A job that hands each of its runs to the test.
pub fn watched(key: &str) -> (JobSpec, Runs) {
    watched_until(key, |ctx| ctx.token().clone())
}

/// For a node that is dropped as if it crashed, and so must have no time to hand its runs back.
pub fn watched_past_its_token(key: &str) -> (JobSpec, Runs) {
    watched_until(key, |_| CancellationToken::new())
}

fn watched_until(key: &str, stop: fn(&JobContext) -> CancellationToken) -> (JobSpec, Runs) {
    let (sender, runs) = mpsc::unbounded_channel();
    let job = JobSpec::new(key, move |ctx| {
        let (hold, released) = oneshot::channel();
        _ = sender.send(Begun {
            ctx: ctx.clone(),
            _hold: hold,
        });
        async move {
            stop(&ctx)
                .run_until_cancelled(released)
                .await
                .map(drop)
                .ok_or(Cancelled.into())
        }
    });
    (job, Runs(runs))
}

/// A service whose `start` awaits a run of the job `warm-up`.
pub struct Impatient(pub Scheduler);

#[async_trait]
impl HostedService for Impatient {
    async fn start(&mut self, _: CancellationToken) -> Result {
        self.0.enqueue("warm-up").await?.outcome().await?;
        Ok(())
    }

    async fn stop(&mut self, _: CancellationToken) -> Result {
        Ok(())
    }
}
