//! What the tests of the two databases share.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use hostling::Result;
use hostling::scheduler::{JobSpec, Scheduler};
use parking_lot::Mutex;

use crate::conformance::rig::{Rig, ms};
use crate::fixture::Fixture;

/// Short enough to wait out. A node keeps it through a stall of three fifths as long.
pub const LEASE: Duration = Duration::from_secs(5);

/// Runs each `async fn(&Fixture) -> Result` on SQLite and on PostgreSQL.
macro_rules! on_both_databases {
    ($($case:ident),* $(,)?) => {
        mod sqlite {
            $(crate::support::on_both_databases!(@one sqlite $case);)*
        }
        mod postgres {
            $(crate::support::on_both_databases! {
                @one #[ignore = "needs PostgreSQL: run scripts/test"] postgres $case
            })*
        }
    };
    (@one $(#[$attribute:meta])* $store:ident $case:ident) => {
        #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
        $(#[$attribute])*
        async fn $case() {
            let fixture = crate::fixture::Fixture::$store().await;
            let patience = crate::conformance::rig::PATIENCE;
            tokio::time::timeout(patience, super::$case(&fixture)).await.unwrap().unwrap();
        }
    };
}

pub(crate) use on_both_databases;

impl Fixture {
    /// A started node that declares these jobs.
    pub async fn node(&self, jobs: impl IntoIterator<Item = JobSpec>) -> Result<Rig> {
        let mut rig = Rig::new(self.store());
        rig.start(jobs).await?;
        Ok(rig)
    }

    /// One with a short lease. Dropping it is a crash: it writes nothing more.
    pub async fn mortal_node(&self, jobs: impl IntoIterator<Item = JobSpec>) -> Result<Rig> {
        let mut rig = Rig::new(self.store().lease(LEASE)?);
        rig.start(jobs).await?;
        Ok(rig)
    }

    /// Waits until a condition in PostgreSQL's SQL holds.
    pub async fn until(&self, condition: &str) -> Result {
        let query = format!("SELECT count(*) WHERE {condition}");
        eventually(async || Ok(self.number(&query).await > 0)).await
    }

    pub fn client(&self) -> Scheduler {
        Scheduler::client(self.store()).unwrap()
    }
}

/// Runs a test of this program again, alone and with these variables set.
pub fn run_alone(test: &str, variables: &[(&str, &str)]) -> Result {
    let mut command = std::process::Command::new(std::env::current_exe()?);
    command.args([test, "--exact", "--include-ignored"]);
    let output = command.envs(variables.iter().copied()).output()?;
    let report = String::from_utf8_lossy(&output.stdout);
    anyhow::ensure!(report.contains("ok. 1 passed"), "{report}");
    Ok(())
}

pub async fn eventually(mut is_so: impl AsyncFnMut() -> Result<bool>) -> Result {
    while !is_so().await? {
        tokio::time::sleep(ms(20)).await;
    }
    Ok(())
}

/// A list that jobs and services add to.
pub struct Log<T>(Arc<Mutex<Vec<T>>>);

impl<T: Clone> Log<T> {
    pub fn new() -> Self {
        Self(Arc::default())
    }

    pub fn add(&self, entry: T) {
        self.0.lock().push(entry);
    }

    pub fn all(&self) -> Vec<T> {
        self.0.lock().clone()
    }

    /// Waits until it has at least that many.
    pub async fn reaches(&self, count: usize) -> Vec<T> {
        while self.0.lock().len() < count {
            tokio::time::sleep(ms(10)).await;
        }
        self.all()
    }
}

impl<T> Clone for Log<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

/// Measures how many do something at once.
#[derive(Clone, Default)]
pub struct Gauge(Arc<[AtomicUsize; 2]>);

impl Gauge {
    pub async fn occupy(&self, time: Duration) {
        let now = self.0[0].fetch_add(1, Ordering::SeqCst) + 1;
        self.0[1].fetch_max(now, Ordering::SeqCst);
        tokio::time::sleep(time).await;
        self.0[0].fetch_sub(1, Ordering::SeqCst);
    }

    pub fn peak(&self) -> usize {
        self.0[1].load(Ordering::SeqCst)
    }

    /// A job whose runs each occupy it for `time`.
    pub fn job(&self, key: &str, time: Duration) -> JobSpec {
        let gauge = self.clone();
        JobSpec::new(key, move |_| {
            let gauge = gauge.clone();
            async move {
                gauge.occupy(time).await;
                Ok(())
            }
        })
    }
}

pub fn message(error: impl Into<anyhow::Error>) -> String {
    format!("{:#}", error.into())
}
