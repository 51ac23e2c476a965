//! What a database keeps of finished runs, and large data.

use std::collections::BTreeSet;

use hostling::Result;
use hostling::scheduler::{
    JobSpec, Outcome, Query, Retention, RunRequest, RunState, SchedulerError, Trigger,
};

use crate::conformance::rig::{HOUR, Rig, idle, ms, watched};
use crate::fixture::Fixture;
use crate::support::{eventually, on_both_databases};

on_both_databases!(
    each_bound_prunes_the_oldest_and_their_outcomes_stay,
    successes_share_a_row_in_whatever_order_they_end,
    a_tick_that_succeeded_leaves_only_its_outcome,
    a_node_holds_only_so_much_data,
    counts_and_queues_outlast_the_log,
    the_log_is_read_whole_on_another_server,
    a_long_run_is_counted_however_many_others_pass,
);

async fn each_bound_prunes_the_oldest_and_their_outcomes_stay(fixture: &Fixture) -> Result {
    let job = JobSpec::new("a", |ctx| async move {
        anyhow::ensure!(ctx.data().require::<String>("text")?.len() > 1, "too short");
        Ok(())
    });
    let (node, mut ids) = (fixture.node([job]).await?, Vec::new());
    for length in [1].into_iter().chain([1000; 10]) {
        let request = RunRequest::new("a").data([("text", "x".repeat(length))]);
        ids.push(node.scheduler.enqueue(request).await?.id());
        node.scheduler.outcome(ids[ids.len() - 1]).await?;
    }
    node.host.stop().await?;

    let client = fixture.client();
    for (retention, kept) in [
        (Retention::new().max_runs(7), 7),
        (Retention::new().max_bytes(3500), 3),
        (Retention::new().max_age(ms(0)), 0),
    ] {
        let mut node = Rig::new(fixture.store());
        node.scheduler.retention(retention);
        node.start([]).await?;
        let newest = Vec::from_iter(ids.iter().rev().take(kept).chain(&ids[..1]).copied());
        let listed = async || -> Result<Vec<_>> {
            Ok(client
                .runs(Query::all())
                .await?
                .iter()
                .map(|it| it.id)
                .collect())
        };
        eventually(async || Ok(listed().await? == newest)).await?;
        let data = fixture.number("SELECT count(*) FROM hostling_data").await;
        assert_eq!(data, kept as i64);
        node.host.stop().await?;
    }
    for &id in &ids[1..] {
        assert_eq!(client.outcome(id).await?, Outcome::Succeeded);
    }
    client.discard_failed(ids[0]).await?;
    assert!(client.outcome(ids[0]).await?.is_failure());
    fixture.execute("DELETE FROM hostling_outcome").await;
    let forgotten = client.outcome(ids[1]).await;
    assert!(matches!(forgotten, Err(SchedulerError::UnknownRun(_))));
    Ok(())
}

async fn successes_share_a_row_in_whatever_order_they_end(fixture: &Fixture) -> Result {
    fixture.node([idle("a")]).await?.host.stop().await?;
    let (client, later) = (fixture.client(), RunRequest::new("a").delay(ms(3_600_000)));
    let runs = client.enqueue_many(vec![later; 5]).await?;
    let rows = async || {
        fixture
            .number("SELECT count(*) FROM hostling_outcome")
            .await
    };
    for (ending, expected_rows) in [([0, 4], 2), ([1, 3], 2), ([2, 2], 1)] {
        let node = fixture.node([idle("a")]).await?;
        for run in BTreeSet::from(ending).into_iter().map(|index| &runs[index]) {
            node.scheduler.force(run.id()).await?;
            node.scheduler.outcome(run.id()).await?;
        }
        node.host.stop().await?;
        let mut pruner = Rig::new(fixture.store());
        pruner.scheduler.retention(Retention::new().max_age(ms(0)));
        pruner.start([]).await?;
        eventually(async || Ok(client.run(runs[ending[1]].id()).await?.is_none())).await?;
        pruner.host.stop().await?;
        assert_eq!(rows().await, expected_rows);
    }
    for run in runs {
        assert_eq!(client.outcome(run.id()).await?, Outcome::Succeeded);
    }
    Ok(())
}

async fn a_tick_that_succeeded_leaves_only_its_outcome(fixture: &Fixture) -> Result {
    let node = fixture.node([idle("a").trigger(Trigger::now())]).await?;
    node.until("a", |job| job.counts.succeeded == 1).await?;
    let id = node.scheduler.history("a").await?[0].id;
    assert_eq!(node.scheduler.run(id).await?, None);
    assert_eq!(node.scheduler.outcome(id).await?, Outcome::Succeeded);
    Ok(())
}

async fn counts_and_queues_outlast_the_log(fixture: &Fixture) -> Result {
    let (client, request) = (fixture.client(), RunRequest::new("a"));
    let node = fixture.node([idle("a")]).await?;
    node.scheduler.enqueue("a").await?.outcome().await?;
    node.host.stop().await?;
    let requests = [
        request.clone().partition("p"),
        request.clone(),
        request.delay(HOUR),
    ];
    let runs = client.enqueue_many(requests).await?;
    // A node that starts takes in what the log has, but for its last transaction.
    client.resume("a").await?;
    let other = fixture.node([idle("other")]).await?;
    let moved = "(SELECT count(*) FROM hostling_total WHERE kind = -1 AND total = 3)
        + (SELECT count(*) FROM hostling_queue) = 4";
    fixture.until(moved).await?;
    other.host.stop().await?;
    fixture.execute("DELETE FROM hostling_change_log").await;

    let (job, first) = (
        client.job("a").await?.unwrap(),
        client.run(runs[0].id()).await?,
    );
    assert_eq!(
        (job.waiting, job.ready_since),
        (3, first.map(|it| it.scheduled_at))
    );
    let minutes = client.overview().await?.activity;
    assert_eq!(minutes.iter().map(|it| it.counts.succeeded).sum::<u64>(), 1);
    let node = fixture.node([idle("a")]).await?;
    node.until("a", |job| job.counts.succeeded == 3).await?;
    Ok(())
}

async fn the_log_is_read_whole_on_another_server(fixture: &Fixture) -> Result {
    let client = fixture.client();
    fixture.node([idle("a")]).await?.host.stop().await?;
    let restore = "DELETE FROM hostling_unread; INSERT INTO hostling_unread VALUES (9000000000, 9000000000, 7), (9000000002, 9000000009, 7)";
    fixture.execute(restore).await;
    let runs = client.enqueue_many(["a"; 2]).await?;
    assert_eq!(client.overview().await?.waiting, 2);
    let _node = fixture.node([idle("a")]).await?;
    assert_eq!(runs[1].outcome().await?, Outcome::Succeeded);
    Ok(())
}

async fn a_node_holds_only_so_much_data(fixture: &Fixture) -> Result {
    let (job, mut runs) = watched("large");
    let node = fixture.node([job, idle("other")]).await?;
    let large = RunRequest::new("large").data([("text", "x".repeat(1_040_000))]);
    for _ in 0..7 {
        node.scheduler.enqueue_many(vec![large.clone(); 10]).await?;
    }
    let mut running = Vec::new();
    for _ in 0..64 {
        running.push(runs.next().await);
    }
    let other = RunRequest::new("other").data([("text", "x".repeat(500_000))]);
    node.scheduler.enqueue(other).await?.outcome().await?;
    let ready = Query::all().job("large").state(RunState::Ready);
    assert!((2..=6).contains(&node.scheduler.runs(ready).await?.len()));
    drop((running, runs));
    node.until("large", |job| job.counts.succeeded == 70)
        .await?;
    Ok(())
}

async fn a_long_run_is_counted_however_many_others_pass(fixture: &Fixture) -> Result {
    let job = JobSpec::new("a", |ctx| async move {
        if ctx.data().get("is_long")? == Some(true) {
            ctx.token().cancelled().await;
        }
        Ok(())
    });
    let node = fixture.node([job]).await?;
    let long = RunRequest::new("a").data([("is_long", true)]);
    node.scheduler.enqueue(long).await?;
    while fixture
        .number("SELECT coalesce(max(epoch), 0) FROM hostling_job_state")
        .await
        < 3
    {
        node.scheduler.enqueue_many(["a"; 512]).await?;
        node.until("a", |job| job.waiting + job.running == 1)
            .await?;
    }
    assert_eq!(fixture.client().job("a").await?.unwrap().running, 1);
    assert_eq!(fixture.client().overview().await?.running, 1);
    Ok(())
}
