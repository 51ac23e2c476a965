//! While the database is away.

use std::sync::Arc;

use hostling::scheduler::{Outcome, Store, Trigger};
use hostling::sqlx::Connection;
use hostling::{HealthStatus, Result};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::conformance::rig::{PATIENCE, Rig, idle, ms, watched};
use crate::fixture::{Fixture, write_lock};
use crate::gates::{Term, node_with_singleton};
use crate::support::{LEASE, Log, eventually};

/// The node stays up, says that it is unwell, stops its work, and carries on afterwards.
async fn ride_out(store: Store, outage: impl AsyncFnOnce(&Rig) -> Result) -> Result {
    let ((job, mut runs), terms) = (watched("long"), Log::new());
    let node = node_with_singleton(store.lease(LEASE)?, &terms).await?;
    node.scheduler.add_job(job).await?;
    node.scheduler
        .add_job(idle("ticks").trigger(Trigger::every(ms(20))))
        .await?;
    let run = node.scheduler.enqueue("long").await?;
    let cut_off = runs.next().await;
    terms.reaches(1).await;

    outage(&node).await?;
    assert_eq!(runs.pass().await.run_id(), run.id());
    assert!(cut_off.ctx.token().is_cancelled());
    assert_eq!(run.outcome().await?, Outcome::Succeeded);
    assert_eq!(
        terms.reaches(3).await[..2],
        [Term::Began(1), Term::Ended(1)]
    );
    let before = node.scheduler.job("ticks").await?.unwrap().counts.succeeded;
    node.until("ticks", |job| job.counts.succeeded > before)
        .await?;
    until_it_is(&node, HealthStatus::Healthy).await?;
    Ok(node.host.stop().await?)
}

async fn until_it_is(node: &Rig, status: HealthStatus) -> Result {
    let health = node.host.context().health();
    eventually(async || Ok(health.readiness().await.status == status)).await?;
    assert!(health.liveness().await.is_ok());
    Ok(())
}

async fn until_the_lease_is_over(node: &Rig) -> Result {
    until_it_is(node, HealthStatus::Unhealthy).await?;
    tokio::time::sleep(LEASE / 2).await;
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_locked_database_is_waited_out() -> Result {
    let fixture = Fixture::sqlite().await;
    let outage = async |node: &Rig| {
        // The only node would keep its lease.
        let _other = fixture.node([]).await?;
        let intruder = write_lock(&fixture.url).await?;
        until_the_lease_is_over(node).await?;
        Ok(intruder.close().await?)
    };
    tokio::time::timeout(PATIENCE, ride_out(fixture.store(), outage)).await?
}

#[derive(Clone, Copy, PartialEq)]
enum Network {
    Up,
    /// Connections are closed.
    Down,
    /// Nothing gets through, and the connections that were open never work again.
    Silent,
    /// Every so many commits reach the server, and the connection breaks before their answer.
    LosesAnswers,
}

/// The fixture's store, reached through a network that the test can break.
async fn through_network(fixture: &Fixture) -> Result<(Store, watch::Sender<Network>)> {
    let server: Arc<str> = fixture
        .url
        .rsplit('@')
        .next()
        .unwrap()
        .split('/')
        .next()
        .unwrap()
        .into();
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let url = fixture
        .url
        .replace(&*server, &listener.local_addr()?.to_string());
    let (switch, network) = watch::channel(Network::Up);
    tokio::spawn(async move {
        while let Ok((client, _)) = listener.accept().await {
            tokio::spawn(relay(client, server.clone(), network.clone()));
        }
    });
    Ok((Store::open(&url)?, switch))
}

async fn relay(
    mut client: TcpStream,
    server: Arc<str>,
    mut network: watch::Receiver<Network>,
) -> Result {
    let mut server = TcpStream::connect(&*server).await?;
    client.set_nodelay(true).and(server.set_nodelay(true))?;
    let (mut up, mut down) = (vec![0; 1 << 16], vec![0; 1 << 16]);
    loop {
        let state = *network.borrow_and_update();
        match state {
            Network::Down => return Ok(()),
            Network::Silent => std::future::pending().await,
            Network::Up | Network::LosesAnswers => {}
        }
        tokio::select! {
            changed = network.changed() => changed?,
            length = client.read(&mut up) => {
                let sent = &up[..length?];
                server.write_all(sent).await?;
                anyhow::ensure!(!sent.is_empty());
                if state == Network::LosesAnswers && sent.ends_with(b"COMMIT\0") && fastrand::u8(..4) == 0 {
                    drop(client);
                    return Ok(server.readable().await?);
                }
            }
            length = server.read(&mut down) => {
                let answer = &down[..length?];
                anyhow::ensure!(!answer.is_empty());
                client.write_all(answer).await?;
            }
        }
    }
}

async fn ride_out_network(state: Network) -> Result {
    let fixture = Fixture::postgres().await;
    let (store, switch) = through_network(&fixture).await?;
    let outage = async |node: &Rig| {
        switch.send(state)?;
        until_the_lease_is_over(node).await?;
        Ok(switch.send(Network::Up)?)
    };
    tokio::time::timeout(PATIENCE, ride_out(store, outage)).await?
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn a_server_that_is_down_is_waited_out() -> Result {
    let _watchdog = crate::watchdog::start();
    ride_out_network(Network::Down).await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn a_network_that_falls_silent_is_waited_out() -> Result {
    let _watchdog = crate::watchdog::start();
    ride_out_network(Network::Silent).await
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn commits_whose_answers_are_lost_neither_lose_nor_repeat_a_run() -> Result {
    let (fixture, ran) = (Fixture::postgres().await, Log::new());
    let log = ran.clone();
    let job = hostling::scheduler::JobSpec::new("a", move |ctx| {
        log.add(ctx.run_id());
        async { Ok(()) }
    });
    let (store, switch) = through_network(&fixture).await?;
    let mut node = Rig::new(store.lease(PATIENCE)?);
    node.start([job.max_concurrency(3).at_most_once()]).await?;
    switch.send(Network::LosesAnswers)?;
    let runs = fixture.client().enqueue_many(["a"; 60]).await?;
    for run in &runs {
        assert!(
            tokio::time::timeout(PATIENCE, run.outcome())
                .await??
                .is_success()
        );
    }
    let mut ran = ran.all();
    ran.sort();
    assert_eq!(ran, Vec::from_iter(runs.iter().map(|run| run.id())));
    assert_eq!(
        fixture.client().job("a").await?.unwrap().counts.succeeded,
        60
    );
    Ok(())
}
