//! A host that is dropped leaves nothing behind.

use std::sync::Arc;

use hostling::{CheckOutcome, ControlError, Host, factory, service_fn};
use tokio::runtime::Handle;
use tokio::time::sleep;

use crate::probe::{Act, Log, secs, steadily};

#[tokio::test(start_paused = true)]
async fn dropping_a_host_at_any_moment_frees_everything_and_leaves_no_task() {
    for moment in 0..8 {
        let log = Log::new();
        log.script("slow.start", [Act::Take(secs(2))])
            .script("crashing.execute", [Act::Fail; 20])
            .script("slow.stop", [Act::Hang]);
        let alive = Arc::new(());
        let mut host = Host::new();
        // Each of these holds the host's own handles.
        let held = (alive.clone(), host.context());
        let (for_check, for_watch) = (held.clone(), held.clone());
        host.add_hosted_service(factory(move || {
            let held = held.clone();
            service_fn("holder", |_| async move {
                let _held = held;
                std::future::pending().await
            })
        }));
        host.health().add_check("holder", move || {
            let _held = &for_check;
            async { Ok(CheckOutcome::healthy()) }
        });
        let _watched = host
            .reloader()
            .watch_with(move |_| Ok(Arc::strong_count(&for_watch.0)));
        host.add_hosted_service(log.workers("crashing"))
            .restart(steadily());
        host.add_hosted_service(log.hosted("slow"));
        let context = host.context();

        let run = host.run_until(sleep(secs(5)));
        assert!(tokio::time::timeout(secs(moment), run).await.is_err());
        context.lifetime().stopped().await;
        sleep(secs(1)).await;
        assert_eq!(Handle::current().metrics().num_alive_tasks(), 0);
        assert_eq!(Arc::strong_count(&alive), 1);
        let refused = context.services().add(log.hosted("late")).await;
        assert!(matches!(refused, Err(ControlError::HostStopping)));
    }
}

#[tokio::test(start_paused = true)]
async fn dropping_a_started_host_fires_the_tokens_that_its_services_passed_on() {
    let mut host = Host::new();
    host.add_hosted_service(service_fn("parent", |token| async move {
        Ok(tokio::spawn(token.cancelled_owned()).await?)
    }));
    host.start().await.unwrap();
    sleep(secs(1)).await;
    drop(host);
    sleep(secs(1)).await;
    assert_eq!(Handle::current().metrics().num_alive_tasks(), 0);
}
