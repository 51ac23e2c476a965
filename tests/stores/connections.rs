//! How many connections a node takes, and what it makes them with.

use std::os::unix::fs::PermissionsExt;

use futures_util::future::join_all;
use hostling::Result;
use hostling::scheduler::Store;
use hostling::sqlx::{Connection, Executor, PgConnection};
use tokio::time::timeout;

use crate::conformance::rig::{PATIENCE, Rig, idle, ms};
use crate::fixture::{Fixture, shared_server, unique_name};
use crate::server::Server;
use crate::support::{LEASE, eventually, run_alone};

const LOCK_EVERY_TABLE: &str = "BEGIN; DO $$ BEGIN EXECUTE (
    SELECT 'LOCK ' || string_agg(tablename, ', ') FROM pg_tables WHERE schemaname = current_schema()
); END $$";

/// A node whose connections can be told from others by `name`.
async fn named_node(fixture: &Fixture, name: &str) -> Result<Rig> {
    let separator = if fixture.url.contains('?') { '&' } else { '?' };
    let url = format!("{}{separator}application_name={name}", fixture.url);
    let mut node = Rig::new(Store::open(&url)?.lease(LEASE)?);
    node.start([idle("a")]).await?;
    Ok(node)
}

/// Makes calls and gives them up, for several times as long as the node waits for an answer.
async fn stays_within_its_number(node: &Rig, server: &Fixture, name: &str) -> Result {
    let all = format!("SELECT count(*) FROM pg_stat_activity WHERE application_name = '{name}'");
    let stuck = format!("{all} AND (wait_event_type = 'Lock' OR wait_event = 'SyncRep')");
    eventually(async || Ok(server.number(&stuck).await > 0)).await?;
    for _ in 0..25 {
        join_all([0; 4].map(|_| timeout(ms(400), node.scheduler.enqueue("a")))).await;
        let stuck = server.number(&stuck).await;
        assert!(stuck <= 6, "{stuck} connections are waiting");
    }
    // One that has been closed may take a moment to go.
    eventually(async || Ok(server.number(&all).await <= 7)).await
}

async fn carries_on(node: Rig) -> Result {
    assert!(
        node.scheduler
            .enqueue("a")
            .await?
            .outcome()
            .await?
            .is_success()
    );
    Ok(node.host.stop().await?)
}

async fn hold_a_lock(fixture: Fixture) -> Result {
    let name = unique_name();
    let node = named_node(&fixture, &name).await?;
    let mut holder = PgConnection::connect(&fixture.url).await?;
    // It may lose a deadlock with the node.
    while holder.execute(LOCK_EVERY_TABLE).await.is_err() {
        holder.execute("ROLLBACK").await?;
    }
    stays_within_its_number(&node, &Fixture::at(shared_server()), &name).await?;
    holder.execute("ROLLBACK").await?;
    carries_on(node).await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn none_leak_while_a_lock_is_held() -> Result {
    timeout(PATIENCE, hold_a_lock(Fixture::postgres().await)).await?
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL and PgBouncer: run scripts/test"]
async fn none_leak_behind_pgbouncer() -> Result {
    timeout(PATIENCE, hold_a_lock(crate::pgbouncer::fixture().await)).await?
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn none_leak_while_a_synchronous_standby_is_away() -> Result {
    let server = Server::start()?;
    let fixture = server.fixture()?;
    let outage = async {
        let node = named_node(&fixture, "node").await?;
        server.set("synchronous_standby_names", "away").await?;
        stays_within_its_number(&node, &fixture, "node").await?;
        server.set("synchronous_standby_names", "").await?;
        carries_on(node).await
    };
    timeout(PATIENCE, outage).await?
}

/// In a process of its own, for the variable and the log.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn a_rotated_password_is_read_again_and_each_cause_of_the_outage_is_logged() -> Result {
    if let Ok(file) = std::env::var("ROTATION_TEST_FILE") {
        return timeout(PATIENCE, rotate_password(&file)).await?;
    }
    let file = tempfile::NamedTempFile::new()?;
    std::fs::set_permissions(&file, PermissionsExt::from_mode(0o600))?;
    let file = file.path().to_str().unwrap();
    run_alone(
        "connections::a_rotated_password_is_read_again_and_each_cause_of_the_outage_is_logged",
        &[("ROTATION_TEST_FILE", file), ("PGPASSFILE", file)],
    )
}

async fn rotate_password(file: &str) -> Result {
    let log = tempfile::NamedTempFile::new()?;
    tracing_subscriber::fmt().with_writer(log.reopen()?).init();
    let read_log = || std::fs::read_to_string(&log);
    let is_logged = async |text| eventually(async || Ok(read_log()?.contains(text))).await;
    let server = Server::start()?;
    let admin = server.fixture()?;
    admin
        .execute("CREATE ROLE app LOGIN SUPERUSER PASSWORD 'hunter1'")
        .await;
    std::fs::write(file, "*:*:*:app:hunter1\n")?;
    let address = admin.url.rsplit('@').next().unwrap();
    let node = named_node(&Fixture::at(format!("postgres://app@{address}")), "node").await?;

    admin.execute("ALTER ROLE app PASSWORD 'hunter2'").await;
    server.tell("crash")?;
    is_logged("Connection refused").await?;
    server.tell("resume")?;
    is_logged("password authentication failed").await?;
    std::fs::write(file, "*:*:*:app:hunter2\n")?;
    is_logged("the job store works again").await?;
    assert!(!read_log()?.contains("hunter"));
    carries_on(node).await
}
