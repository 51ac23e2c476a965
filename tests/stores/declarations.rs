//! Jobs that programs declare at each start, across restarts and deploys.

use hostling::scheduler::{JobSpec, Query, SchedulerError, Trigger};
use hostling::{CancellationToken, HostedService, Result, async_trait};

use crate::conformance::rig::{HOUR, Rig, idle, ms, watched};
use crate::fixture::Fixture;
use crate::support::{eventually, on_both_databases};

on_both_databases!(
    a_restart_undoes_nothing_that_was_done_at_run_time,
    a_trigger_that_has_ended_does_not_fire_after_a_restart,
    a_rolling_deploy_and_its_rollback_both_work,
    a_trigger_that_no_node_declares_is_orphaned_and_keeps_its_time,
    a_withdrawn_job_keeps_its_triggers_and_waiting_runs,
    what_was_removed_comes_back_only_when_it_is_declared_again,
    many_declarations_behave_as_a_few_do,
    delays_count_from_the_hosts_start,
    a_delay_that_ran_out_before_the_start_does_not_fire_at_it,
);

fn version(hours: u32) -> JobSpec {
    (idle("a").description(format!("v{hours}"))).trigger(Trigger::every(HOUR * hours))
}

async fn a_restart_undoes_nothing_that_was_done_at_run_time(fixture: &Fixture) -> Result {
    let first = fixture.node([version(1)]).await?;
    first
        .scheduler
        .replace_trigger("a", Trigger::every(HOUR * 7))
        .await?;
    first
        .scheduler
        .add_trigger("a", Trigger::after(HOUR).name("extra"))
        .await?;
    first.scheduler.pause("a").await?;
    let before = first.scheduler.triggers("a", Query::all()).await?;
    first.host.stop().await?;

    let second = fixture
        .node([version(1).description("other words")])
        .await?;
    assert_eq!(second.scheduler.triggers("a", Query::all()).await?, before);
    second.host.stop().await?;

    let third = fixture.node([version(2)]).await?;
    let after = third.scheduler.triggers("a", Query::all()).await?;
    assert_eq!(
        (after[0].schedule.as_str(), after[0].paused),
        ("Every 2h", true)
    );
    assert_eq!(after[1], before[1]);
    Ok(())
}

async fn a_trigger_that_has_ended_does_not_fire_after_a_restart(fixture: &Fixture) -> Result {
    let job = || {
        idle("a")
            .trigger(Trigger::now())
            .trigger(Trigger::every(ms(5)).times(2).name("twice"))
    };
    let first = fixture.node([job()]).await?;
    first.until("a", |job| job.counts.succeeded == 3).await?;
    first.host.stop().await?;

    let second = fixture.node([job()]).await?;
    let job = second.scheduler.job("a").await?.unwrap();
    assert_eq!(
        (
            job.triggers,
            job.waiting + job.running,
            job.counts.succeeded
        ),
        (0, 0, 3)
    );
    Ok(())
}

async fn a_rolling_deploy_and_its_rollback_both_work(fixture: &Fixture) -> Result {
    let client = fixture.client();
    let in_force = async || -> Result<_> {
        let job = client.job("a").await?.unwrap();
        Ok(format!(
            "{} {}",
            job.description.unwrap(),
            job.next_trigger.unwrap().schedule
        ))
    };
    let _old = fixture.node([version(1)]).await?;
    let new = fixture.node([version(2)]).await?;
    assert_eq!(in_force().await?, "v2 Every 2h");
    let _restarted_old = fixture.node([version(1)]).await?;
    assert_eq!(in_force().await?, "v2 Every 2h");

    new.host.stop().await?;
    eventually(async || Ok(in_force().await? == "v1 Every 1h")).await
}

async fn a_trigger_that_no_node_declares_is_orphaned_and_keeps_its_time(
    fixture: &Fixture,
) -> Result {
    let with = |name| idle("a").trigger(Trigger::every(ms(20)).name(name));
    fixture.node([with("old")]).await?.host.stop().await?;
    let client = fixture.client();
    assert!(client.job("a").await?.unwrap().orphaned);
    let before = client.trigger("a", "old").await?.unwrap();

    let node = fixture.node([with("new")]).await?;
    let earlier = client.job("a").await?.unwrap().counts.succeeded;
    node.until("a", |job| job.counts.succeeded > earlier + 5)
        .await?;
    let after = client.triggers("a", Query::all()).await?;
    assert_eq!((after[0].orphaned, after[1].orphaned), (false, true));
    assert_eq!(after[1], before);
    let next = client.job("a").await?.unwrap().next_trigger;
    assert_eq!(next.unwrap().name, "new");
    Ok(())
}

async fn a_withdrawn_job_keeps_its_triggers_and_waiting_runs(fixture: &Fixture) -> Result {
    let (node, client) = (fixture.node([version(1)]).await?, fixture.client());
    let before = node.scheduler.trigger("a", "default").await?;
    node.scheduler.withdraw_job("a");
    let run = client.enqueue("a").await?;
    eventually(async || Ok(client.job("a").await?.unwrap().orphaned)).await?;
    assert_eq!(client.job("a").await?.unwrap().waiting, 1);

    node.scheduler.add_job(version(1)).await?;
    assert!(run.outcome().await?.is_success());
    assert_eq!(client.trigger("a", "default").await?, before);
    Ok(())
}

async fn what_was_removed_comes_back_only_when_it_is_declared_again(fixture: &Fixture) -> Result {
    let jobs = || [version(1), idle("b"), idle("marker").description("old")];
    let (node, client) = (fixture.node(jobs()).await?, fixture.client());
    client.remove_trigger("a", "default").await?;
    client.remove_job("b").await?;
    // A node that leaves has the others review what they declare.
    let passer = fixture.node([idle("marker").description("new")]).await?;
    passer.host.stop().await?;
    node.until("marker", |job| job.description.as_deref() == Some("old"))
        .await?;
    assert_eq!(client.job("a").await?.unwrap().triggers, 0);
    assert_eq!(client.job("b").await?, None);

    node.scheduler.add_job(idle("b")).await?;
    let _restarted = fixture.node(jobs()).await?;
    assert_eq!(client.job("a").await?.unwrap().triggers, 1);
    Ok(())
}

async fn many_declarations_behave_as_a_few_do(fixture: &Fixture) -> Result {
    let job = |number: u32| idle(&format!("job-{number}")).trigger(Trigger::after(ms(1)));
    let mut node = Rig::new(fixture.store());
    for number in 0..1200 {
        node.scheduler.add_job(job(number)).await?;
    }
    let twice = node.scheduler.add_job(job(1199)).await;
    assert!(matches!(twice, Err(SchedulerError::DuplicateJob(_))));
    node.scheduler.enqueue("job-1199").await?;
    node.start((1200..1300).map(job)).await?;

    let client = fixture.client();
    assert_eq!(client.overview().await?.jobs, 1300);
    eventually(async || {
        let minutes = client.overview().await?.activity;
        Ok(minutes.iter().map(|it| it.counts.succeeded).sum::<u64>() == 1301)
    })
    .await?;
    let jobs = client.jobs(Query::all()).await?;
    assert_eq!(jobs.iter().filter(|job| !job.orphaned).count(), 1300);
    Ok(())
}

async fn delays_count_from_the_hosts_start(fixture: &Fixture) -> Result {
    let mut node = Rig::new(fixture.store());
    node.scheduler
        .add_job(idle("a").trigger(Trigger::after(HOUR)))
        .await?;
    tokio::time::sleep(ms(50)).await;
    let before = hostling::jiff::Timestamp::now();
    node.start([]).await?;
    assert!(node.scheduler.job("a").await?.unwrap().next_run() > Some(before + HOUR));
    Ok(())
}

struct SlowStart(u64);

#[async_trait]
impl HostedService for SlowStart {
    async fn start(&mut self, _: CancellationToken) -> Result {
        tokio::time::sleep(ms(self.0)).await;
        Ok(())
    }

    async fn stop(&mut self, _: CancellationToken) -> Result {
        Ok(())
    }
}

async fn a_delay_that_ran_out_before_the_start_does_not_fire_at_it(fixture: &Fixture) -> Result {
    // The start has to land while the node is looking for due triggers, so try many moments.
    for round in 0..30 {
        let (job, mut runs) = watched(&format!("job-{round}"));
        let mut node = Rig::new(fixture.store());
        node.host.add_hosted_service(SlowStart(round));
        (node.scheduler.add_job(job.trigger(Trigger::after(ms(50))))).await?;
        tokio::time::sleep(ms(50)).await;
        let before = hostling::jiff::Timestamp::now();
        node.start([]).await?;
        assert!(runs.pass().await.scheduled_at() >= before + ms(50));
        node.host.stop().await?;
    }
    Ok(())
}
