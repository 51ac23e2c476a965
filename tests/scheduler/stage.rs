//! A host on a simulated clock, and a diary that jobs write in.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_util::future::BoxFuture;
use hostling::clock::SimulatedClock;
use hostling::jiff::Timestamp;
use hostling::scheduler::{JobContext, JobSpec, Scheduler};
use hostling::{Host, Result};
use tokio::time::{Instant, sleep};

/// A Tuesday.
pub const START: &str = "2030-01-01T00:00:00Z";

pub fn secs(count: u64) -> Duration {
    Duration::from_secs(count)
}

pub fn time(text: &str) -> Timestamp {
    text.parse().unwrap()
}

/// Lets that many seconds pass, and what is due at their end happen.
pub async fn pass(seconds: u64) {
    sleep(secs(seconds)).await;
    settle().await;
}

/// Lets every task that can run do so, without moving the clock.
pub async fn settle() {
    for _ in 0..50 {
        tokio::task::yield_now().await;
    }
}

pub struct Stage {
    pub host: Host,
    pub scheduler: Scheduler,
    pub clock: SimulatedClock,
    pub diary: Diary,
}

impl Stage {
    pub fn new() -> Self {
        Self::at(START)
    }

    pub fn at(start: &str) -> Self {
        let host = Host::new();
        Self {
            clock: host.simulate_clock(time(start)),
            scheduler: host.scheduler(),
            diary: Diary {
                opened: Instant::now(),
                lines: Arc::default(),
            },
            host,
        }
    }

    /// A job that writes its name and the second when it begins, and ignores its token for
    /// `seconds`.
    pub fn job(&self, key: &str, seconds: u64) -> JobSpec {
        JobSpec::new(key, self.diary.work(seconds))
    }

    pub async fn start(&mut self, jobs: impl IntoIterator<Item = JobSpec>) -> Result {
        for job in jobs {
            self.scheduler.add_job(job).await?;
        }
        self.host.start().await?;
        settle().await;
        Ok(())
    }

    /// The ticks of a job's attempts, oldest first.
    pub async fn ticks(&self, job: &str) -> Vec<String> {
        let history = self.scheduler.history(job).await.unwrap();
        history
            .iter()
            .rev()
            .map(|run| run.scheduled_at.to_string())
            .collect()
    }
}

#[derive(Clone)]
pub struct Diary {
    opened: Instant,
    lines: Arc<Mutex<Vec<String>>>,
}

impl Diary {
    pub fn write(&self, what: impl std::fmt::Display) {
        let at = self.opened.elapsed().as_secs_f64();
        self.lines.lock().unwrap().push(format!("{what}@{at}"));
    }

    /// What was written since the last call.
    pub fn take(&self) -> String {
        std::mem::take(&mut *self.lines.lock().unwrap()).join(" ")
    }

    pub fn work(&self, seconds: u64) -> impl Fn(JobContext) -> BoxFuture<'static, Result> + use<> {
        let diary = self.clone();
        move |ctx| {
            diary.write(ctx.job());
            Box::pin(async move {
                if seconds > 0 {
                    sleep(secs(seconds)).await;
                }
                Ok(())
            })
        }
    }
}
