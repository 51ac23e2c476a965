//! Several nodes on one store.

use hostling::Result;
use hostling::jiff::Timestamp;
use hostling::scheduler::{JobSpec, Misfire, Outcome, Overlap, Query, Trigger};
use hostling::throttle::{Limits, Throttle};

use crate::conformance::rig::{Rig, idle, ms, watched, watched_past_its_token};
use crate::fixture::Fixture;
use crate::support::{Gauge, LEASE, Log, on_both_databases};

on_both_databases!(
    each_tick_has_one_run_while_nodes_come_and_go,
    a_long_live_run_is_not_started_again,
    a_dead_nodes_run_is_taken_over,
    a_node_claims_only_the_jobs_it_knows,
    a_node_leaves_a_job_whose_throttle_it_lacks,
    a_jobs_limit_holds_across_nodes,
    ticks_do_not_overlap_across_nodes,
    a_run_is_seen_and_interrupted_from_another_process,
    a_node_that_was_taken_for_dead_cannot_acknowledge,
);

pub async fn each_tick_has_one_run_while_nodes_come_and_go(fixture: &Fixture) -> Result {
    let ticks = Log::<Timestamp>::new();
    let log = ticks.clone();
    let job = JobSpec::new("a", move |ctx| {
        log.add(ctx.scheduled_at());
        async { Ok(()) }
    });
    let job = job
        .overlap(Overlap::Allow)
        .misfire(Misfire::RunAll { cap: 1000 });
    let job = job.trigger(Trigger::every(ms(50)).times(60));
    let mut nodes = Vec::new();
    for round in 0..6 {
        nodes.push(fixture.node([job.clone()]).await?);
        ticks.reaches(round * 8).await;
        if nodes.len() == 3 {
            nodes.remove(0).host.stop().await?;
        }
    }
    nodes[0]
        .until("a", |job| {
            job.triggers == 0 && job.waiting + job.running == 0
        })
        .await?;
    let mut ticks = ticks.all();
    ticks.sort();
    assert_eq!(
        ticks,
        Vec::from_iter((0..60).map(|number| ticks[0] + ms(50) * number))
    );
    Ok(())
}

async fn a_long_live_run_is_not_started_again(fixture: &Fixture) -> Result {
    let (job, mut runs) = watched("a");
    let first = fixture.node([job.clone()]).await?;
    let run = first.scheduler.enqueue("a").await?;
    let running = runs.next().await;
    fixture
        .execute("UPDATE hostling_run SET started_at = 0, scheduled_at = 0")
        .await;
    let _second = fixture.mortal_node([job]).await?;
    // An idle node asks its database once a second.
    tokio::time::sleep(LEASE + ms(2000)).await;
    assert!(runs.none_begins().await && !running.ctx.token().is_cancelled());
    drop(running);
    assert_eq!(run.outcome().await?, Outcome::Succeeded);
    Ok(())
}

async fn a_dead_nodes_run_is_taken_over(fixture: &Fixture) -> Result {
    let (job, mut runs) = watched_past_its_token("a");
    let job = job.trigger(Trigger::fixed_delay(ms(10)));
    let dies = fixture.mortal_node([job.clone()]).await?;
    let first = runs.next().await;
    let survives = fixture.mortal_node([job]).await?;
    drop(dies);
    assert_eq!(runs.pass().await.run_id(), first.ctx.run_id());
    assert_ne!(runs.pass().await.run_id(), first.ctx.run_id());
    let nodes = survives.scheduler.overview().await?.nodes;
    assert!(nodes.len() == 1 && nodes[0].is_this_process);
    Ok(())
}

async fn a_node_claims_only_the_jobs_it_knows(fixture: &Fixture) -> Result {
    fixture.node([idle("theirs")]).await?.host.stop().await?;
    let node = fixture.node([idle("ours")]).await?;
    node.scheduler
        .add_job(JobSpec::for_handler("named", "unknown"))
        .await?;
    let runs = node
        .scheduler
        .enqueue_many(["theirs", "named", "ours"])
        .await?;
    assert_eq!(runs[2].outcome().await?, Outcome::Succeeded);
    let overview = node.scheduler.overview().await?;
    assert_eq!((overview.waiting, overview.failed_runs), (2, 0));

    let _other = fixture.node([idle("theirs")]).await?;
    assert_eq!(runs[0].outcome().await?, Outcome::Succeeded);
    Ok(())
}

/// As in a rolling deploy that gives a job a throttle.
async fn a_node_leaves_a_job_whose_throttle_it_lacks(fixture: &Fixture) -> Result {
    let old = fixture.node([idle("a"), idle("b")]).await?;
    let mut new = Rig::new(fixture.store());
    let throttle = Throttle::new(Limits::new().max_concurrency(1))?;
    new.scheduler.register_throttle("api", throttle)?;
    new.scheduler.add_job(idle("a").throttle("api")).await?;
    let runs = old.scheduler.enqueue_many(["a", "b"]).await?;
    assert_eq!(runs[1].outcome().await?, Outcome::Succeeded);
    new.start([]).await?;
    assert_eq!(runs[0].outcome().await?, Outcome::Succeeded);
    Ok(())
}

pub async fn a_jobs_limit_holds_across_nodes(fixture: &Fixture) -> Result {
    let gauge = Gauge::default();
    let job = || [gauge.job("a", ms(5)).max_concurrency(2)];
    let nodes = tokio::try_join!(
        fixture.node(job()),
        fixture.node(job()),
        fixture.node(job())
    )?;
    for node in [&nodes.0, &nodes.1, &nodes.2] {
        node.scheduler.enqueue_many(["a"; 50]).await?;
    }
    nodes
        .0
        .until("a", |job| job.counts.succeeded == 150)
        .await?;
    assert_eq!(gauge.peak(), 2);
    Ok(())
}

async fn ticks_do_not_overlap_across_nodes(fixture: &Fixture) -> Result {
    let policies =
        [Overlap::Skip, Overlap::Queue, Overlap::Replace].map(|it| (it, Gauge::default()));
    let jobs = policies.clone().map(|(overlap, gauge)| {
        let job = gauge.job(&format!("{overlap:?}"), ms(60)).overlap(overlap);
        job.trigger(Trigger::every(ms(20)))
    });
    let nodes = tokio::try_join!(fixture.node(jobs.clone()), fixture.node(jobs))?;
    for (overlap, gauge) in policies {
        nodes
            .0
            .until(&format!("{overlap:?}"), |job| job.recent.len() == 10)
            .await?;
        assert_eq!(gauge.peak(), 1, "{overlap:?}");
    }
    Ok(())
}

pub async fn a_run_is_seen_and_interrupted_from_another_process(fixture: &Fixture) -> Result {
    let ((job, mut runs), client) = (watched("a"), fixture.client());
    let _node = fixture.node([job]).await?;
    let handles = client.enqueue_many(["a", "a"]).await?;
    let _running = (runs.next().await, runs.next().await);
    let seen = client.running_runs(Query::all()).await?;
    assert_eq!((seen.len(), seen[0].id), (2, handles[0].id()));
    assert_eq!(
        seen[0].node,
        Some(client.overview().await?.nodes[0].name.clone())
    );

    assert!(client.interrupt_run(handles[0].id()).await?);
    assert_eq!(handles[0].outcome().await?, Outcome::Interrupted);
    assert_eq!(client.interrupt_job("a").await?, 1);
    assert_eq!(handles[1].outcome().await?, Outcome::Interrupted);
    Ok(())
}

async fn a_node_that_was_taken_for_dead_cannot_acknowledge(fixture: &Fixture) -> Result {
    let ((job, mut stale_runs), (same_job, mut fresh_runs)) = (watched("a"), watched("a"));
    // Its next heartbeat is minutes away, so it does not notice.
    let mut stale = Rig::new(fixture.store().lease(ms(3_600_000))?);
    stale.start([job]).await?;
    let run = stale.scheduler.enqueue("a").await?;
    let stale_run = stale_runs.next().await;
    fixture.execute("DELETE FROM hostling_node").await;
    stale.scheduler.max_concurrency(1)?;
    let fresh = fixture.node([same_job]).await?;
    let fresh_run = fresh_runs.next().await;

    stale_run.ctx.save("by", "stale")?;
    drop(stale_run);
    stale.host.stop().await?;
    let job = fresh.scheduler.job("a").await?.unwrap();
    assert_eq!(
        (job.running, job.recent.len(), job.data.is_empty()),
        (1, 0, true)
    );
    drop(fresh_run);
    assert_eq!(run.outcome().await?, Outcome::Succeeded);
    Ok(())
}
