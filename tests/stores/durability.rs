//! What outlives a process.

use anyhow::bail;
use hostling::Result;
use hostling::retry::{Backoff, Retry};
use hostling::scheduler::{
    EventKind, JobSpec, Outcome, Overlap, Query, RunRequest, Scope, Trigger,
};

use crate::conformance::rig::{HOUR, Rig, idle, ms, watched, watched_past_its_token};
use crate::fixture::Fixture;
use crate::support::{LEASE, eventually, on_both_databases};

on_both_databases!(
    everything_survives_a_crash,
    a_long_outage_makes_one_run,
    a_job_that_names_a_handler_works_after_a_restart,
    a_run_cut_off_by_shutdown_runs_again_with_no_attempt_charged,
    an_at_most_once_run_that_was_cut_off_is_kept_as_failed,
    an_outcome_outlasts_its_history,
    what_has_expired_is_pruned,
    pruning_goes_on_until_nothing_expired_is_left,
);

async fn everything_survives_a_crash(fixture: &Fixture) -> Result {
    let jobs = || {
        let fails = |key| JobSpec::new(key, |_| async { bail!("no luck") });
        let saves = JobSpec::new(
            "saves",
            |ctx| async move { Ok(ctx.save("sum", 0.1 + 0.2)?) },
        );
        let later = Retry::times(1).backoff(Backoff::fixed(HOUR));
        [
            saves.trigger(Trigger::every(HOUR)),
            fails("fails"),
            fails("group/retries").retry(later),
        ]
    };
    let first = fixture.node(jobs()).await?;
    let keyed = || RunRequest::new("saves").idempotency_key("once");
    let run = first.scheduler.enqueue(keyed()).await?;
    run.outcome().await?;
    first.scheduler.enqueue("fails").await?.outcome().await?;
    first.scheduler.enqueue("group/retries").await?;
    first
        .until("group/retries", |job| job.counts.failed == 1)
        .await?;
    first.scheduler.pause(("saves", "default")).await?;
    first.scheduler.pause(Scope::group("group")).await?;
    let look = async |rig: &Rig| -> Result<_> {
        let (scheduler, all) = (&rig.scheduler, Query::all);
        let (jobs, failed) = (
            scheduler.jobs(all()).await?,
            scheduler.failed_runs(all()).await?,
        );
        Ok((jobs, failed, scheduler.history("saves").await?))
    };
    let before = look(&first).await?;
    drop(first);

    let second = fixture.node(jobs()).await?;
    let (jobs, failed, history) = look(&second).await?;
    assert_eq!((jobs[1].waiting, jobs[1].paused), (1, true));
    assert_eq!(jobs[2].data.require::<f64>("sum")?, 0.1 + 0.2);
    assert_eq!((failed.len(), history.len()), (1, 1));
    assert_eq!((jobs, failed, history), before);
    assert_eq!(second.scheduler.enqueue(keyed()).await?.id(), run.id());
    Ok(())
}

async fn a_long_outage_makes_one_run(fixture: &Fixture) -> Result {
    let job = || idle("a").trigger(Trigger::every(HOUR));
    fixture.node([job()]).await?.host.stop().await?;
    let hours = 1000 * HOUR.as_micros() + HOUR.as_micros() / 2;
    let turn_back = format!("anchor = anchor - {hours}, next_at = next_at - {hours}");
    fixture
        .execute(&format!("UPDATE hostling_trigger SET {turn_back}"))
        .await;

    let node = fixture.node([job()]).await?;
    let job = node.until("a", |job| job.counts.succeeded > 0).await?;
    assert_eq!((job.counts.succeeded, job.waiting + job.running), (1, 0));
    assert!(job.next_run() > Some(hostling::jiff::Timestamp::now()));
    Ok(())
}

async fn a_job_that_names_a_handler_works_after_a_restart(fixture: &Fixture) -> Result {
    let client = fixture.client();
    client
        .add_job(JobSpec::for_handler("a", "mail").trigger(Trigger::now()))
        .await?;
    let run = client.enqueue("a").await?;
    assert!(client.job("a").await?.unwrap().orphaned);
    assert!(client.overview().await?.nodes.is_empty());

    let mut node = Rig::new(fixture.store());
    node.scheduler
        .register_handler("mail", |_| async { Ok(()) })?;
    node.start([]).await?;
    assert_eq!(run.outcome().await?, Outcome::Succeeded);
    node.until("a", |job| job.counts.succeeded == 2).await?;
    assert!(!client.job("a").await?.unwrap().orphaned);
    Ok(())
}

async fn a_run_cut_off_by_shutdown_runs_again_with_no_attempt_charged(fixture: &Fixture) -> Result {
    let (job, mut runs) = watched("a");
    let mut first = Rig::new(fixture.store().lease(HOUR)?);
    first.start([job.clone()]).await?;
    let run = fixture.client().enqueue("a").await?;
    let _cut_off = runs.next().await;
    let _second = fixture.node([job]).await?;
    first.host.stop().await?;

    // With that lease, only a hand-over brings it here in time.
    let again = runs.pass().await;
    assert_eq!((again.run_id(), again.attempt()), (run.id(), 1));
    assert_eq!(run.outcome().await?, Outcome::Succeeded);
    Ok(())
}

async fn an_at_most_once_run_that_was_cut_off_is_kept_as_failed(fixture: &Fixture) -> Result {
    let (job, mut runs) = watched("a");
    let (job, client) = (job.at_most_once(), fixture.client());
    let stops = fixture.node([job.clone()]).await?;
    let by_shutdown = client.enqueue("a").await?;
    let _running = runs.next().await;
    stops.host.stop().await?;
    assert_eq!(by_shutdown.outcome().await?, Outcome::Cancelled);

    let (doomed, mut doomed_runs) = watched_past_its_token("a");
    let crashes = fixture.mortal_node([doomed.at_most_once()]).await?;
    let by_crash = client.enqueue("a").await?;
    let _running = doomed_runs.next().await;
    drop(crashes);
    let mut node = Rig::new(fixture.store().lease(LEASE)?);
    let mut events = node.scheduler.events();
    node.start([job]).await?;
    let EventKind::Failed { record, .. } = events.recv().await.unwrap().kind else {
        bail!("the first event is not the failure");
    };
    assert_eq!(record.id, by_crash.id());
    assert!(
        by_crash
            .outcome()
            .await?
            .to_string()
            .contains("its node died")
    );
    assert!(runs.none_begins().await);
    assert_eq!(client.failed_runs(Query::all()).await?.len(), 2);

    let again = client.retry_failed(by_crash.id()).await?;
    runs.pass().await;
    assert_eq!(again.outcome().await?, Outcome::Succeeded);
    Ok(())
}

async fn an_outcome_outlasts_its_history(fixture: &Fixture) -> Result {
    let job = JobSpec::new("a", |ctx| async move {
        anyhow::ensure!(ctx.data().require::<u32>("n")? != 1, "one");
        Ok(())
    });
    let (node, client) = (fixture.node([job]).await?, fixture.client());
    let requests = (0..1500).map(|n| RunRequest::new("a").data([("n", n)]));
    let runs = client.enqueue_many(requests).await?;
    node.until("a", |job| job.counts.succeeded == 1499).await?;
    client.discard_failed(runs[1].id()).await?;

    assert_eq!(client.history("a").await?.len(), 100);
    let stale = "SELECT count(*) FROM hostling_batch WHERE attempts <= 1400";
    assert_eq!(fixture.number(stale).await, 0);
    let outcomes = futures_util::future::try_join_all(runs.iter().map(|run| run.outcome())).await?;
    assert_eq!(outcomes[1], Outcome::Failed("one".into()));
    assert_eq!(outcomes.iter().filter(|it| it.is_success()).count(), 1499);
    Ok(())
}

async fn what_has_expired_is_pruned(fixture: &Fixture) -> Result {
    let job = JobSpec::new("a", |_| async { bail!("no luck") });
    let job = (job.overlap(Overlap::Allow)).trigger(Trigger::every(ms(10)).times(1));
    let node = fixture.node([job.clone()]).await?;
    let keyed = |key| RunRequest::new("a").idempotency_key(key);
    let runs = node
        .scheduler
        .enqueue_many([keyed("x"), keyed("y")])
        .await?;
    node.until("a", |job| job.counts.failed == 3).await?;
    node.scheduler
        .add_trigger("a", Trigger::now().name("once"))
        .await?;
    node.until("a", |job| job.counts.failed == 4).await?;
    node.host.stop().await?;
    let age = "UPDATE hostling_key SET expires_at = 1;
        INSERT INTO hostling_outcome VALUES (-1, -1, NULL, 1);
        UPDATE hostling_run SET expires_at = expires_at * 0;
        INSERT INTO hostling_total VALUES (-3, 2000, 4)";
    fixture.execute(age).await;
    assert!(!node.scheduler.enqueue(keyed("x")).await?.is_duplicate());

    let node = fixture.node([]).await?;
    let left =
        "SELECT (SELECT count(*) FROM hostling_key) + (SELECT count(*) FROM hostling_outcome WHERE last_id < 0)
        + (SELECT count(*) FROM hostling_total WHERE subject = 2000)";
    eventually(async || Ok(fixture.number(left).await == 1)).await?;
    let failed = node.scheduler.failed_runs(Query::all()).await?;
    let kept = Vec::from_iter(failed.iter().map(|run| run.last_attempt.id));
    assert_eq!(failed[0].last_attempt.trigger.as_deref(), Some("once"));
    assert_eq!(kept[1..], [runs[1].id(), runs[0].id()]);
    Ok(())
}

async fn pruning_goes_on_until_nothing_expired_is_left(fixture: &Fixture) -> Result {
    let client = fixture.client();
    client.add_job(JobSpec::for_handler("a", "a")).await?;
    let keyed = |n: u32| RunRequest::new("a").idempotency_key(n.to_string());
    client.enqueue_many((0..10_000).map(keyed)).await?;
    let age = "UPDATE hostling_key SET expires_at = run_id WHERE key <> '7'";
    fixture.execute(age).await;
    let _node = fixture.node([]).await?;
    let keys = "SELECT count(*) FROM hostling_key";
    eventually(async || Ok(fixture.number(keys).await == 1)).await?;
    assert!(client.enqueue(keyed(7)).await?.is_duplicate());
    Ok(())
}
