//! Services that block their thread, in real time.

use std::sync::mpsc;

use futures_util::FutureExt;
use hostling::FailureKind::Aborted;
use hostling::{CancellationToken, Host, HostedService, Phase, Result, async_trait, service_fn};

use crate::probe::{Log, failures, ms, secs};

/// Blocks in `stop` until the test drops the sender.
struct BlockedStop(mpsc::Receiver<()>);

#[async_trait]
impl HostedService for BlockedStop {
    async fn start(&mut self, _: CancellationToken) -> Result<()> {
        Ok(())
    }

    async fn stop(&mut self, _: CancellationToken) -> Result<()> {
        Ok(self.0.recv()?)
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_blocked_stop_is_left_behind_and_the_rest_still_stop() {
    let _watchdog = crate::watchdog::start();
    for concurrent in [false, true] {
        let (_release, blocked) = mpsc::channel();
        let log = Log::new();
        let mut host = Host::new();
        host.shutdown_timeout(ms(1000)).concurrent_stop(concurrent);
        host.add_hosted_service(log.hosted("a"));
        host.add_hosted_service(BlockedStop(blocked));
        host.start().await.unwrap();
        let error = host.stop().await.unwrap_err();
        assert_eq!(failures(&error), [("BlockedStop", Phase::Stop, Aborted)]);
        assert_eq!(log.take(), "a.start a.stop");
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn run_returns_even_if_every_worker_is_blocked() {
    let _watchdog = crate::watchdog::start();
    let (_release, blocked) = mpsc::channel::<()>();
    let log = Log::new();
    let mut host = Host::new();
    host.shutdown_timeout(ms(100));
    let notes = log.clone();
    host.add_hosted_service(service_fn("stuck", |_| async move {
        notes.note("blocking");
        Ok(blocked.recv()?)
    }));
    let error = host.run_until(log.seen("blocking")).await.unwrap_err();
    assert_eq!(failures(&error), [("stuck", Phase::Stop, Aborted)]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn run_returns_even_if_every_worker_is_blocked_during_a_request() {
    let _watchdog = crate::watchdog::start();
    let (_release, blocked) = mpsc::channel::<()>();
    let log = Log::new();
    let mut host = Host::new();
    host.shutdown_timeout(ms(100));
    host.add_hosted_service(log.hosted("a"));
    let (lifetime, services, notes) = (host.lifetime(), host.services(), log.clone());
    host.add_hosted_service(service_fn("stuck", |_| async move {
        lifetime.started().await;
        // Polled once, the request goes ahead.
        assert!(services.stop("a").now_or_never().is_none());
        notes.note("blocking");
        Ok(blocked.recv_timeout(secs(30))?)
    }));
    let error = host.run_until(log.seen("blocking")).await.unwrap_err();
    let failures = failures(&error);
    assert!(
        failures.contains(&("stuck", Phase::Stop, Aborted)),
        "{error}"
    );
}

#[tokio::test]
async fn run_blocking_inside_a_runtime_is_refused() {
    let error = Host::new().run_blocking().unwrap_err();
    assert!(error.to_string().contains("use `run().await`"), "{error}");
}
