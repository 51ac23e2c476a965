//! A primary that crashes, or gives way to its standby.

use hostling::scheduler::{JobSpec, Outcome, Store};
use hostling::sqlx::postgres::PgConnectOptions;
use hostling::{HealthStatus, Result};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::conformance::rig::{PATIENCE, Rig, idle};
use crate::server::Server;
use crate::support::{LEASE, eventually, message};

fn port(server: &Server) -> Result<u16> {
    Ok(server.url()?.parse::<PgConnectOptions>()?.get_port())
}

/// A URL that can be pointed at another port. As with DNS, open connections stay where they are.
async fn movable_address(server: &Server) -> Result<(String, watch::Sender<u16>)> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = format!("{}?port={}", server.url()?, listener.local_addr()?.port());
    let (address, target) = watch::channel(port(server)?);
    tokio::spawn(async move {
        while let Ok((mut client, _)) = listener.accept().await {
            let port = *target.borrow();
            tokio::spawn(async move {
                let mut server = TcpStream::connect(("127.0.0.1", port)).await?;
                client.set_nodelay(true).and(server.set_nodelay(true))?;
                tokio::io::copy_bidirectional(&mut client, &mut server).await
            });
        }
    });
    Ok((url, address))
}

/// Promotes a standby, and has `retire` deal with the old primary before the address moves.
async fn fail_over(retire: impl AsyncFnOnce(&Server, &Rig) -> Result) -> Result {
    let primary = Server::start()?;
    let standby = primary.standby()?;
    let (url, address) = movable_address(&primary).await?;
    let (old, new) = (primary.fixture()?, standby.fixture()?);
    let mut node = Rig::new(Store::open(&url)?.lease(LEASE)?);
    let recovery = async {
        node.start([idle("a")]).await?;
        let written = old
            .number("SELECT (pg_current_wal_lsn() - '0/0')::bigint")
            .await;
        new.until(&format!("pg_last_wal_replay_lsn() - '0/0' >= {written}"))
            .await?;
        standby.tell("promote")?;
        retire(&primary, &node).await?;
        let health = node.host.context().health();
        let is = async |status| Ok(health.readiness().await.status == status);
        eventually(async || is(HealthStatus::Unhealthy).await).await?;

        address.send(port(&standby)?)?;
        let run = new.client().enqueue("a").await?;
        assert_eq!(run.outcome().await?, Outcome::Succeeded);
        eventually(async || is(HealthStatus::Healthy).await).await?;
        assert!(
            node.scheduler
                .enqueue("a")
                .await?
                .outcome()
                .await?
                .is_success()
        );
        new.until("EXISTS (SELECT FROM pg_stat_activity WHERE query LIKE 'LISTEN%')")
            .await
    };
    tokio::time::timeout(PATIENCE, recovery).await??;
    Ok(node.host.stop().await?)
}

async fn until_writes_are_refused(node: &Rig) -> Result {
    let is_refusal = |error| message(error).contains("read-only");
    eventually(async || Ok(node.scheduler.enqueue("a").await.is_err_and(is_refusal))).await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn a_node_leaves_a_primary_that_came_back_as_a_standby() -> Result {
    let _watchdog = crate::watchdog::start();
    fail_over(async |old, node| {
        old.tell("demote")?;
        until_writes_are_refused(node).await
    })
    .await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn a_node_leaves_a_primary_that_was_made_read_only() -> Result {
    let _watchdog = crate::watchdog::start();
    fail_over(async |old, node| {
        old.set("default_transaction_read_only", "on").await?;
        until_writes_are_refused(node).await
    })
    .await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn a_node_leaves_a_primary_that_waits_for_the_standby_that_replaced_it() -> Result {
    let _watchdog = crate::watchdog::start();
    fail_over(async |old, _| old.set("synchronous_standby_names", "gone").await).await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn a_crash_loses_no_commit_though_the_database_commits_asynchronously() -> Result {
    let _watchdog = crate::watchdog::start();
    let server = Server::start()?;
    let client = server.fixture()?.client();
    client.add_job(JobSpec::for_handler("a", "a")).await?;
    server.set("synchronous_commit", "off").await?;
    server.set("wal_writer_delay", "10s").await?;
    let mut ids = Vec::new();
    for _ in 0..3 {
        for _ in 0..5 {
            ids.push(client.enqueue("a").await?.id());
        }
        server.tell("crash")?;
        server.tell("resume")?;
        assert_eq!(client.overview().await?.waiting, ids.len() as u64);
    }
    assert!(ids.is_sorted_by(|a, b| a < b), "{ids:?}");
    Ok(())
}
