//! Services that crash, and nodes that die.

use hostling::retry::Backoff;
use hostling::{
    CancellationToken, Host, HostedService, Restart, Result, ServiceState, async_trait, factory,
    service_fn,
};
use hostling_dashboard::ServiceOutput;

use crate::cluster::{Cluster, on_both_databases};
use crate::operator::{confirm, refresh};
use crate::support::{HOUR, eventually, host_with, token};

on_both_databases!(
    a_node_that_dies_is_marked_and_stays_listed,
    a_service_that_has_crashed_stands_out_even_while_it_runs,
);

async fn a_node_that_dies_is_marked_and_stays_listed(cluster: &mut Cluster) -> Result {
    let scheduler = cluster.start(|| []).await?;
    let mut browser = cluster.browse("overview").await;
    let mut doomed = Host::new();
    doomed.store(cluster.store()?)?;
    doomed.start().await?;
    drop(doomed);
    // This saves waiting for its lease. A short one would be too short for a busy machine.
    let expire = "UPDATE hostling_lease SET expires_at = renewed_at
        WHERE node_id = (SELECT max(id) FROM hostling_node)";
    cluster.execute(expire.into()).await?;
    eventually("its lease has ended", async || {
        !scheduler.overview().await.unwrap().dead_nodes.is_empty()
    })
    .await;
    refresh(&mut browser).await;
    browser.see(".notice", "stopped answering").await;
    browser.click("a", "See nodes").await;
    browser.see(".card + .card td", "Dead").await;

    // As a node with a lease of an hour leaves its row, half an hour after it died.
    let now = hostling::jiff::Timestamp::now().as_microsecond();
    let (seen, expiry) = (now - 1_800_000_000, now + 1_800_000_000);
    for row in [
        format!("hostling_lease VALUES (9999, 0, {seen}, {expiry})"),
        format!("hostling_node VALUES (9999, 'lost:1', {seen}, '[]')"),
    ] {
        cluster.execute(format!("INSERT INTO {row}")).await?;
    }
    refresh(&mut browser).await;
    browser.see("td", "lost:1\nNot answering").await;
    Ok(())
}

/// Stops when it is told that it may.
struct SlowToStop(CancellationToken);

#[async_trait]
impl HostedService for SlowToStop {
    async fn start(&mut self, _: CancellationToken) -> Result {
        Ok(())
    }

    async fn stop(&mut self, _: CancellationToken) -> Result {
        self.0.cancelled().await;
        Ok(())
    }
}

async fn a_service_that_has_crashed_stands_out_even_while_it_runs(cluster: &mut Cluster) -> Result {
    let (output, may_stop) = (ServiceOutput::default(), CancellationToken::new());
    output.write_line("feed", "connection reset");
    let (mut host, address) = host_with(|it| it.token(token()).service_output(output));
    let mut starts = 0;
    let feed = factory(move || {
        starts += 1;
        let is_first = starts == 1;
        service_fn("feed", move |token| async move {
            anyhow::ensure!(!is_first, "the stream closed");
            token.cancelled().await;
            Ok(())
        })
    });
    host.add_hosted_service(feed)
        .restart(Restart::on_failure().backoff(Backoff::fixed(HOUR * 2)));
    host.add_hosted_service(SlowToStop(may_stop.clone()))
        .name("slow");
    host.shutdown_timeout(HOUR);
    let health = host.health();
    cluster.join(host, address, []).await?;
    cluster.start(|| []).await?;

    let mut browser = cluster.browse("overview").await;
    browser.see("td", "Restarting\nin 2 h").await;
    browser.click("td a", "feed").await;
    browser.see(".output", "connection reset").await;
    browser.see(".facts div", "Next restart\nin 2 h").await;
    browser.click("button", "Restart").await;
    confirm(&mut browser, "Restart feed?", "Restarted feed").await;
    assert_eq!(health.service("feed").unwrap().state, ServiceState::Running);

    browser.click("nav a", "Overview").await;
    browser.see(".tile", "3 of 3\nrunning; 1 in trouble").await;
    browser.see("tr", "the stream closed").await;

    browser.click("nav a", "Services").await;
    browser.click("[aria-label='Restart: slow']", "").await;
    browser.see("dialog h2", "Restart slow?").await;
    browser.click("dialog .primary", "").await;
    browser.see_toast("busy", "Working").await;
    browser.see("dialog .primary", "Working").await;
    may_stop.cancel();
    browser.see_toast("good", "Restarted slow").await;
    assert_eq!(browser.errors, [""; 0]);
    Ok(())
}
