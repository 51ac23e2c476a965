//! A fresh, empty store for each test.

use std::sync::atomic::{AtomicU32, Ordering};

use hostling::scheduler::Store;
use hostling::sqlx::{self, AssertSqlSafe, Connection, Executor, PgConnection, SqliteConnection};
use tempfile::TempDir;

pub struct Fixture {
    pub url: String,
    pub folder: TempDir,
    /// A process that the store is reached through.
    pub helper: Option<Process>,
}

/// A child that is killed when this is dropped.
pub struct Process(pub std::process::Child);

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}

impl Fixture {
    pub fn at(url: String) -> Self {
        Self {
            url,
            folder: TempDir::new().unwrap(),
            helper: None,
        }
    }

    pub async fn memory() -> Self {
        Self::at("memory".into())
    }

    pub async fn sqlite() -> Self {
        let mut fixture = Self::at(String::new());
        fixture.url = format!("sqlite:{}/jobs.db", fixture.folder.path().display());
        fixture
    }

    /// A schema of its own, on the server that all tests share.
    pub async fn postgres() -> Self {
        let server = Self::at(shared_server());
        let schema = unique_name();
        server.execute(&format!("CREATE SCHEMA {schema}")).await;
        Self::at(format!("{}?options[search_path]={schema}", server.url))
    }

    pub fn store(&self) -> Store {
        Store::open(&self.url).unwrap()
    }

    pub fn is_sqlite(&self) -> bool {
        self.url.starts_with("sqlite:")
    }

    /// Runs SQL behind the store's back.
    pub async fn execute(&self, script: &str) {
        let script = sqlx::raw_sql(AssertSqlSafe(script));
        if self.is_sqlite() {
            let url = format!("{}?mode=rwc", self.url);
            let mut connection = SqliteConnection::connect(&url).await.unwrap();
            connection.execute(script).await.unwrap();
            connection.close().await.unwrap();
        } else {
            let mut connection = PgConnection::connect(&self.url).await.unwrap();
            connection.execute(script).await.unwrap();
        }
    }

    /// The one number that a query gives.
    pub async fn number(&self, query: &str) -> i64 {
        if self.is_sqlite() {
            let mut connection = SqliteConnection::connect(&self.url).await.unwrap();
            let query = sqlx::query_scalar(AssertSqlSafe(query));
            query.fetch_one(&mut connection).await.unwrap()
        } else {
            let mut connection = PgConnection::connect(&self.url).await.unwrap();
            let query = sqlx::query_scalar(AssertSqlSafe(query));
            query.fetch_one(&mut connection).await.unwrap()
        }
    }
}

/// Holds a SQLite file's one write lock until it is closed.
pub async fn write_lock(url: &str) -> sqlx::Result<SqliteConnection> {
    let mut connection = SqliteConnection::connect(url).await?;
    connection.execute("BEGIN IMMEDIATE").await?;
    Ok(connection)
}

pub fn shared_server() -> String {
    std::env::var("HOSTLING_TEST_POSTGRES")
        .expect("run scripts/test, or set HOSTLING_TEST_POSTGRES to a throw-away server's URL")
}

pub fn unique_name() -> String {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let now = hostling::jiff::Timestamp::now().as_microsecond();
    let count = COUNT.fetch_add(1, Ordering::Relaxed);
    format!("test_{now}_{}_{count}", std::process::id())
}
