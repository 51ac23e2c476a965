//! Cancels, pauses and listings, when the runs are in another process or it dies.

use hostling::jiff::tz::TimeZone;
use hostling::jiff::{SignedDuration, Timestamp};
use hostling::scheduler::{
    JobSpec, NoRetry, Outcome, Query, RunRequest, RunState, Scope, Trigger, WaitReason, with_state,
};
use hostling::throttle::{Limits, Throttle};
use hostling::{IntervalService, Result};

use crate::conformance::rig::{HOUR, Impatient, Rig, idle, ms, watched, watched_past_its_token};
use crate::fixture::Fixture;
use crate::support::{Log, eventually, on_both_databases};

on_both_databases!(
    a_cancel_outlives_the_node_that_had_the_run,
    a_run_that_another_node_has_only_fetched_is_ready,
    a_pause_holds_jobs_in_memory_on_every_node_and_after_a_restart,
    an_error_at_shutdown_is_a_cut_off_unless_it_is_final,
    a_wait_inside_a_job_ends_at_shutdown,
    parents_that_hold_their_jobs_limit_on_two_nodes_are_told,
    a_circle_of_waits_across_nodes_is_an_error,
    a_run_of_another_database_is_not_taken_for_the_waiter,
    a_run_can_be_cancelled_after_its_job_is_removed,
    a_lost_run_that_is_not_repeated_shows_when_it_began,
    a_next_time_from_other_zone_rules_is_put_right_at_the_start,
    a_next_time_from_other_zone_rules_does_not_fire,
    runs_that_no_node_can_run_are_shown,
    a_start_awaits_a_run_only_while_another_node_can_begin_it,
    a_dropped_add_job_is_done_whole_or_not_at_all,
);

async fn a_cancel_outlives_the_node_that_had_the_run(fixture: &Fixture) -> Result {
    let ((job, mut runs), client) = (watched_past_its_token("a"), fixture.client());
    let dies = fixture.node([job.clone()]).await?;
    let handles = client.enqueue_many(["a"; 3]).await?;
    let _running = [runs.next().await, runs.next().await, runs.next().await];
    drop(dies);
    assert!(client.cancel(handles[0].id()).await?);
    assert!(client.interrupt_run(handles[1].id()).await?);
    fixture.execute("DELETE FROM hostling_node").await;

    let _next = fixture.node([job]).await?;
    assert_eq!(runs.pass().await.run_id(), handles[2].id());
    for handle in &handles[..2] {
        assert_eq!(handle.outcome().await?, Outcome::Interrupted);
    }
    assert!(runs.none_begins().await);
    Ok(())
}

async fn parents_that_hold_their_jobs_limit_on_two_nodes_are_told(fixture: &Fixture) -> Result {
    let (client, parents, mut nodes) = (fixture.client(), Log::new(), Vec::new());
    let state = (client.clone(), parents.clone());
    let work = with_state(state, |(client, parents), ctx| async move {
        if ctx.data().get::<bool>("is_child")?.is_none() {
            parents.add(());
            parents.reaches(2).await;
            let child = RunRequest::new("a").data([("is_child", true)]);
            client.enqueue(child).await?.outcome().await?;
        }
        Ok(())
    });
    let (job, mut runs) = (JobSpec::new("a", work).max_concurrency(2), Vec::new());
    for count in 1..=2 {
        let node = fixture.node([job.clone()]).await?;
        node.scheduler.max_concurrency(1)?;
        runs.push(client.enqueue("a").await?);
        parents.reaches(count).await;
        nodes.push(node);
    }
    let outcomes = format!("{:?}", [runs[0].outcome().await?, runs[1].outcome().await?]);
    assert!(outcomes.contains("Failed"), "{outcomes}");
    Ok(())
}

async fn a_circle_of_waits_across_nodes_is_an_error(fixture: &Fixture) -> Result {
    let mut nodes = Vec::new();
    for (key, next) in [("a", "b"), ("b", "a")] {
        let job = JobSpec::new(key, move |ctx| async move {
            if let Some(left) = ctx.data().require::<u32>("left")?.checked_sub(1) {
                let next = RunRequest::new(next).data([("left", left)]);
                let outcome = ctx.scheduler().enqueue(next).await?.outcome().await?;
                anyhow::ensure!(outcome.is_success(), "{outcome}");
            }
            Ok(())
        });
        nodes.push(fixture.node([job.max_concurrency(1)]).await?);
    }
    let first = RunRequest::new("a").data([("left", 2)]);
    let outcome = fixture.client().enqueue(first).await?.outcome().await?;
    assert!(
        outcome.to_string().contains("cannot end while"),
        "{outcome}"
    );
    Ok(())
}

async fn a_run_of_another_database_is_not_taken_for_the_waiter(fixture: &Fixture) -> Result {
    let elsewhere = Fixture::sqlite().await;
    let slow = JobSpec::new("a", |_| async {
        tokio::time::sleep(ms(4500)).await;
        Ok(())
    });
    let _other = elsewhere.node([slow]).await?;
    let waits = with_state(elsewhere.client(), |client, ctx| async move {
        let namesake = client.enqueue("a").await?;
        assert_eq!(namesake.id(), ctx.run_id());
        Ok(namesake.outcome().await.map(drop)?)
    });
    let node = fixture.node([JobSpec::new("a", waits)]).await?;
    assert_eq!(
        node.scheduler.enqueue("a").await?.outcome().await?,
        Outcome::Succeeded
    );
    Ok(())
}

async fn a_run_can_be_cancelled_after_its_job_is_removed(fixture: &Fixture) -> Result {
    let ((job, mut runs), client) = (watched("a"), fixture.client());
    let _node = fixture.node([job]).await?;
    let (run, running) = (client.enqueue("a").await?, runs.next().await);
    client.remove_job("a").await?;
    assert!(client.cancel(run.id()).await?);
    running.ctx.token().cancelled().await;
    assert_eq!(run.outcome().await?, Outcome::Interrupted);
    Ok(())
}

async fn a_run_that_another_node_has_only_fetched_is_ready(fixture: &Fixture) -> Result {
    let ((job, mut runs), client) = (watched("a"), fixture.client());
    let throttle = Throttle::new(Limits::new().max_concurrency(1))?;
    let mut node = Rig::new(fixture.store());
    node.scheduler.register_throttle("api", throttle.clone())?;
    node.start([job.throttle("api")]).await?;
    let (permit, id) = (throttle.acquire().await?, client.enqueue("a").await?.id());
    eventually(async || {
        assert_eq!(client.run(id).await?.unwrap().state, RunState::Ready);
        assert_eq!(client.running_runs(Query::all()).await?, []);
        assert_eq!(client.overview().await?.running, 0);
        Ok(throttle.stats().waiting > 0)
    })
    .await?;
    eventually(async || Ok(client.overview().await?.nodes[0].runs == 0)).await?;

    let before = Timestamp::now();
    drop(permit);
    let _running = runs.next().await;
    eventually(async || Ok(client.run(id).await?.unwrap().started_at > Some(before))).await
}

async fn a_pause_holds_jobs_in_memory_on_every_node_and_after_a_restart(
    fixture: &Fixture,
) -> Result {
    let (client, ticks) = (fixture.client(), Log::new());
    let start = async || -> Result<Rig> {
        let (mut node, ticks) = (Rig::new(fixture.store()), ticks.clone());
        let local = IntervalService::new("group/local", ms(5), move |ctx| {
            ticks.add(ctx.scheduled_at());
            async { Ok(()) }
        });
        node.host.add_hosted_service(local.initial_delay(ms(0)));
        node.start([idle("marker")]).await?;
        Ok(node)
    };
    for scope in [Scope::All, Scope::group("group")] {
        let first = start().await?;
        client.pause(scope.clone()).await?;
        first.until("group/local", |job| job.paused).await?;
        first.host.stop().await?;

        let before = ticks.all().len();
        let second = start().await?;
        let marker = client.enqueue("marker").await?;
        _ = client.force(marker.id()).await;
        marker.outcome().await?;
        assert_eq!(ticks.all().len(), before);
        let resumed = Timestamp::now();
        client.resume(scope).await?;
        assert!(ticks.reaches(before + 1).await[before] > resumed);
        second.host.stop().await?;
    }
    Ok(())
}

async fn an_error_at_shutdown_is_a_cut_off_unless_it_is_final(fixture: &Fixture) -> Result {
    let began = Log::new();
    let job = |key: &str| {
        let work = with_state(began.clone(), |began, ctx| async move {
            began.add(());
            ctx.token().cancelled().await;
            let error = anyhow::anyhow!("the pool is closed");
            match ctx.job().as_str() {
                "no retry" => Err(NoRetry::new(error).into()),
                "panic" => panic!("{error}"),
                _ => Err(error),
            }
        });
        JobSpec::new(key, work)
    };
    let keys = ["plain", "no retry", "panic", "once"];
    let jobs = keys[..3].iter().map(|key| job(key));
    let node = (fixture.node(jobs.chain([job("once").at_most_once()]))).await?;
    node.scheduler.enqueue_many(keys).await?;
    began.reaches(keys.len()).await;
    node.host.stop().await?;
    let runs = fixture.client().runs(Query::all()).await?;
    let states = Vec::from_iter(runs.iter().rev().map(|run| (run.state, run.attempt)));
    let (again, failed) = ((RunState::Ready, 1), (RunState::Failed, 1));
    assert_eq!(states, [again, failed, failed, failed]);
    Ok(())
}

async fn a_wait_inside_a_job_ends_at_shutdown(fixture: &Fixture) -> Result {
    let mut node = Rig::new(fixture.store());
    let parent = with_state(node.scheduler.clone(), |scheduler, _| async move {
        let child = RunRequest::new("child").delay(HOUR);
        scheduler.enqueue(child).await?.outcome().await?;
        Ok(())
    });
    node.start([JobSpec::new("parent", parent), idle("child")])
        .await?;
    let id = node.scheduler.enqueue("parent").await?.id();
    node.until("child", |job| job.waiting == 1).await?;
    // A run that had to be cut off at the deadline would make this fail.
    node.host.stop().await?;
    let state = fixture.client().run(id).await?.unwrap().state;
    assert_eq!(state, RunState::Ready);
    Ok(())
}

async fn a_lost_run_that_is_not_repeated_shows_when_it_began(fixture: &Fixture) -> Result {
    let (job, mut runs) = watched_past_its_token("a");
    let dies = fixture.node([job.at_most_once()]).await?;
    let id = dies.scheduler.enqueue("a").await?.id();
    let (_running, began_by) = (runs.next().await, Timestamp::now());
    drop(dies);
    fixture.execute("DELETE FROM hostling_node").await;
    let next = fixture.node([]).await?;
    next.until_run(id, RunState::Failed).await?;
    assert!(next.run(id).await?.attempts[0].started_at <= began_by);
    Ok(())
}

async fn a_next_time_from_other_zone_rules_is_put_right_at_the_start(fixture: &Fixture) -> Result {
    let far = Timestamp::now() + HOUR * 24 * 10;
    let daily = Trigger::cron("0 9 * * *")?.timezone(TimeZone::UTC);
    let job = idle("a").trigger(daily.starts_at(far));
    let node = fixture.node([job.clone()]).await?;
    let right = node.scheduler.job("a").await?.unwrap().next_run();
    node.host.stop().await?;
    // The tick that is nearest to the last of these is before the trigger starts.
    for hours in [1, -1, 9, -20] {
        let shift = SignedDuration::from_hours(hours).as_micros();
        let shift = format!("UPDATE hostling_trigger SET next_at = next_at + {shift}");
        fixture.execute(&shift).await;
        let node = fixture.node([job.clone()]).await?;
        node.until("a", |job| job.next_run() == right).await?;
        node.host.stop().await?;
    }
    Ok(())
}

async fn a_next_time_from_other_zone_rules_does_not_fire(fixture: &Fixture) -> Result {
    let hour = (Timestamp::now().as_second() / 3600 + 3) % 24;
    let daily = Trigger::cron(format!("0 {hour} * * *"))?.timezone(TimeZone::UTC);
    let node = fixture.node([idle("a").trigger(daily), idle("b")]).await?;
    // By its end the node has made the check that it makes at its start.
    node.scheduler.enqueue("b").await?.outcome().await?;
    let right = node.scheduler.job("a").await?.unwrap().next_run();
    let now = Timestamp::now().as_microsecond();
    (fixture.execute(&format!("UPDATE hostling_trigger SET next_at = {now}"))).await;
    let job = node.until("a", |job| job.next_run() == right).await?;
    assert_eq!(job.waiting + job.running, 0);
    assert!(node.scheduler.history("a").await?.is_empty());
    Ok(())
}

async fn a_start_awaits_a_run_only_while_another_node_can_begin_it(fixture: &Fixture) -> Result {
    let start = async || {
        let mut node = Rig::new(fixture.store());
        (node.host).add_hosted_service(Impatient(node.scheduler.clone()));
        node.start([idle("warm-up")]).await?;
        anyhow::Ok(node.host.stop().await?)
    };
    let _unrelated = fixture.node([idle("other")]).await?;
    let able = fixture.mortal_node([idle("warm-up")]).await?;
    start().await?;
    drop(able);
    let error = start().await.unwrap_err().to_string();
    assert!(error.contains("a `start` cannot await it"), "{error}");
    Ok(())
}

async fn runs_that_no_node_can_run_are_shown(fixture: &Fixture) -> Result {
    let (node, client) = (fixture.node([idle("ours")]).await?, fixture.client());
    client.add_job(JobSpec::for_handler("a", "missing")).await?;
    let requests = ["a".into(), RunRequest::new("ours").delay(HOUR)];
    let id = client.enqueue_many(requests).await?[0].id();
    assert_eq!(node.run(id).await?.waiting_for, Some(WaitReason::NoNode));
    let overview = client.overview().await?;
    assert_eq!((overview.waiting, overview.orphaned_runs), (2, 1));
    Ok(())
}

async fn a_dropped_add_job_is_done_whole_or_not_at_all(fixture: &Fixture) -> Result {
    let node = fixture.node([]).await?;
    for polls in 1..40 {
        let mut adding = Box::pin(node.scheduler.add_job(idle(&format!("job-{polls}"))));
        let mut left = polls;
        let poll = |cx: &mut std::task::Context<'_>| {
            left -= 1;
            match adding.as_mut().poll(cx).is_ready() || left == 0 {
                true => std::task::Poll::Ready(()),
                false => std::task::Poll::Pending,
            }
        };
        std::future::poll_fn(poll).await;
    }
    for job in node.scheduler.jobs(Query::all()).await? {
        let run = node.scheduler.enqueue(job.key).await?;
        assert_eq!(run.outcome().await?, Outcome::Succeeded);
    }
    Ok(())
}
