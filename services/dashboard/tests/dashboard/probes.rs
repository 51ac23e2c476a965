//! `/healthz` and `/readyz`.

use std::net::SocketAddr;
use std::time::Duration;

use hostling::{CheckOutcome, ReadySignal, service_fn};

use crate::client::Client;
use crate::support::{host_with, started_host};

/// Liveness and readiness, having checked that they say nothing else.
async fn probe(address: SocketAddr) -> [u16; 2] {
    let client = Client::stranger(address);
    [client.get("/healthz").await, client.get("/readyz").await].map(|answer| {
        assert!(["ok\n", "unavailable\n"].contains(&answer.body.as_str()));
        answer.status
    })
}

#[tokio::test]
async fn probes_are_open_and_follow_the_checks() {
    let (host, address) = started_host([]).await;
    assert_eq!(probe(address).await, [200, 200]);
    let health = host.health();
    health.add_check("disk", || async { Ok(CheckOutcome::degraded("full")) });
    assert_eq!(probe(address).await, [200, 200]);
    health.add_check("disk", || async { anyhow::bail!("gone") });
    assert_eq!(probe(address).await, [200, 503]);
    let check = health.add_check("disk", || async { anyhow::bail!("gone") });
    check.liveness();
    assert_eq!(probe(address).await, [503, 503]);
}

#[tokio::test]
async fn a_host_that_is_starting_or_stopping_is_alive_and_not_ready() {
    let (mut host, address) = host_with(|dashboard| dashboard);
    let ready = ReadySignal::new();
    let slow = service_fn("slow", |token| async move {
        token.cancelled().await;
        Ok(())
    });
    host.add_hosted_service(slow).ready_when(ready.clone());
    host.shutdown_timeout(Duration::from_secs(600));
    host.unready_delay(Duration::from_secs(60));

    let (started, ()) = tokio::join!(host.start(), async {
        assert_eq!(probe(address).await, [200, 503]);
        ready.ready();
    });
    started.unwrap();
    assert_eq!(probe(address).await, [200, 200]);
    host.lifetime().stop();
    assert_eq!(probe(address).await, [200, 503]);
}
