//! Two nodes on a fresh database, each with a dashboard.

use std::net::SocketAddr;

use hostling::scheduler::{JobSpec, Query, RunState, Scheduler, Store};
use hostling::sqlx::{self, AssertSqlSafe, Connection, Executor, PgConnection, SqliteConnection};
use hostling::{Host, Result};
use tempfile::TempDir;

use crate::chromium::Browser;
use crate::operator::signed_in;
use crate::support::{eventually, host_with, token};

/// Runs each of these functions on SQLite and on PostgreSQL.
macro_rules! on_both_databases {
    ($($case:ident),* $(,)?) => {
        crate::cluster::on_both_databases!(@ sqlite, "needs Chromium", $($case)*);
        crate::cluster::on_both_databases!(@ postgres, "needs Chromium and PostgreSQL", $($case)*);
    };
    (@ $database:ident, $why:literal, $($case:ident)*) => {
        mod $database {$(
            #[tokio::test(flavor = "multi_thread", worker_threads = 2)]
            #[ignore = $why]
            async fn $case() -> hostling::Result {
                super::$case(&mut crate::cluster::Cluster::$database().await?).await
            }
        )*}
    };
}

pub(crate) use on_both_databases;

pub struct Cluster {
    url: String,
    pub nodes: Vec<(Host, SocketAddr)>,
    _folder: Option<TempDir>,
}

impl Cluster {
    pub async fn sqlite() -> Result<Self> {
        let folder = tempfile::tempdir()?;
        Ok(Self {
            url: format!("sqlite:{}/jobs.db", folder.path().display()),
            nodes: Vec::new(),
            _folder: Some(folder),
        })
    }

    /// A schema of its own, on the server that all tests share.
    pub async fn postgres() -> Result<Self> {
        let server = std::env::var("HOSTLING_TEST_POSTGRES")
            .expect("run scripts/test, or set HOSTLING_TEST_POSTGRES to a throw-away server's URL");
        let schema = format!("browser_{}", getrandom::u64()?);
        let mut cluster = Self {
            url: server,
            nodes: Vec::new(),
            _folder: None,
        };
        cluster.execute(format!("CREATE SCHEMA {schema}")).await?;
        cluster.url += &format!("?options[search_path]={schema}");
        Ok(cluster)
    }

    /// Runs SQL behind the store's back.
    pub async fn execute(&self, statement: String) -> Result {
        let statement = sqlx::raw_sql(AssertSqlSafe(statement));
        match self.url.starts_with("sqlite:") {
            true => {
                _ = SqliteConnection::connect(&self.url)
                    .await?
                    .execute(statement)
                    .await?
            }
            false => {
                _ = PgConnection::connect(&self.url)
                    .await?
                    .execute(statement)
                    .await?
            }
        }
        Ok(())
    }

    pub fn store(&self) -> Result<Store> {
        Ok(Store::open(&self.url)?)
    }

    /// Starts the nodes that are missing, and gives the scheduler of the one that the browser does not look at.
    pub async fn start<Jobs>(&mut self, jobs: impl Fn() -> Jobs) -> Result<Scheduler>
    where
        Jobs: IntoIterator<Item = JobSpec>,
    {
        while self.nodes.len() < 2 {
            let (host, address) = host_with(|dashboard| dashboard.token(token()));
            self.join(host, address, jobs()).await?;
        }
        Ok(self.nodes[1].0.scheduler())
    }

    /// Starts a host as the next node. The browser looks at the first.
    pub async fn join(
        &mut self,
        mut host: Host,
        address: SocketAddr,
        jobs: impl IntoIterator<Item = JobSpec>,
    ) -> Result {
        host.store(self.store()?)?;
        for job in jobs {
            host.scheduler().add_job(job).await?;
        }
        host.start().await?;
        self.nodes.push((host, address));
        Ok(())
    }

    pub fn address(&self, view: &str) -> String {
        format!("http://{}/#{view}", self.nodes[0].1)
    }

    pub async fn browse(&self, view: &str) -> Browser {
        signed_in(self.address(view)).await
    }

    pub async fn until_runs(&self, state: RunState, count: u64) {
        let scheduler = self.nodes[1].0.scheduler();
        eventually(&format!("{count} runs are {state}"), async || {
            let found = scheduler.count_runs(Query::all().state(state)).await;
            found.unwrap() == count
        })
        .await;
    }
}
