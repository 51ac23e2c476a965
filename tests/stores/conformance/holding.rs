//! Delaying, looking up, cancelling and moving runs.

use anyhow::ensure;
use hostling::Result;
use hostling::jiff::Timestamp;
use hostling::retry::{Backoff, Retry};
use hostling::scheduler::{
    JobSpec, Outcome, Overlap, Query, RunId, RunRequest, RunState, SchedulerError, Scope, Trigger,
    WaitReason,
};
use hostling::throttle::{Limits, Throttle};

use super::rig::{HOUR, Rig, idle, ms, watched};

pub async fn a_delayed_run_starts_no_sooner_than_its_time(rig: &mut Rig) -> Result {
    let (job, mut runs) = watched("a");
    rig.start([job]).await?;
    let at = Timestamp::from_millisecond(Timestamp::now().as_millisecond() + 300)?;
    let request = || RunRequest::new("a");
    let requests = [
        request().delay(HOUR),
        request().at(at),
        request().delay(ms(50)),
    ];
    let handles = rig.scheduler.enqueue_many(requests).await?;

    for _ in 0..2 {
        let ctx = runs.pass().await;
        assert!(ctx.run_id() != handles[0].id() && ctx.scheduled_at() <= Timestamp::now());
    }
    assert_eq!(rig.run(handles[1].id()).await?.scheduled_at, at);
    let later = rig.run(handles[0].id()).await?;
    assert_eq!(
        (later.state, later.waiting_for),
        (RunState::Scheduled, Some(WaitReason::Time))
    );
    assert!(later.due_at > Some(at + HOUR / 2));
    Ok(())
}

pub async fn a_finished_run_keeps_its_data_and_attempts(rig: &mut Rig) -> Result {
    let job = JobSpec::new("a", |ctx| async move {
        ensure!(ctx.attempt() > ctx.data().require("failures")?, "not yet");
        Ok(())
    });
    let retry = Retry::times(30).backoff(Backoff::fixed(ms(0)));
    rig.start([job.retry(retry)]).await?;
    for (failures, text) in [(0, "small".into()), (25_u32, "large".repeat(1000))] {
        let data = serde_json::json!({ "failures": failures, "text": text });
        let id = (rig.scheduler.enqueue(RunRequest::new("a").data(data)))
            .await?
            .id();
        assert_eq!(rig.scheduler.outcome(id).await?, Outcome::Succeeded);

        let id: RunId = serde_json::from_str(&serde_json::to_string(&id)?)?;
        let run = rig.run(id).await?;
        assert_eq!(
            (run.state, &run.outcome, run.waiting_for),
            (RunState::Succeeded, &Some(Outcome::Succeeded), None)
        );
        assert_eq!(run.data.require::<String>("text")?, text);
        let last_twenty = Vec::from_iter(failures.saturating_sub(18).max(1)..=failures + 1);
        let attempts = Vec::from_iter(run.attempts.iter().map(|it| it.attempt));
        assert_eq!(attempts, last_twenty);
        assert!(run.attempts.last().unwrap().outcome.is_success() && run.ended_at.is_some());
    }
    Ok(())
}

pub async fn an_id_that_the_store_never_had_is_unknown(rig: &mut Rig) -> Result {
    rig.start([idle("a")]).await?;
    rig.scheduler.enqueue("a").await?.outcome().await?;
    for id in ["0", "999999", "m7"] {
        let id: RunId = id.parse()?;
        assert_eq!(rig.scheduler.run(id).await?, None);
        for result in [
            rig.scheduler.outcome(id).await.map(drop),
            rig.scheduler.cancel(id).await.map(drop),
            rig.scheduler.force(id).await,
            rig.scheduler.reschedule(id, Timestamp::now()).await,
        ] {
            assert!(matches!(result, Err(SchedulerError::UnknownRun(_))));
        }
    }
    Ok(())
}

pub async fn a_cancel_ends_a_waiting_run_and_interrupts_a_running_one(rig: &mut Rig) -> Result {
    let (job, mut runs) = watched("a");
    rig.start([job.max_concurrency(1).retry(Retry::times(3))])
        .await?;
    let requests = ["a".into(), "a".into(), RunRequest::new("a").delay(HOUR)];
    let handles = rig.scheduler.enqueue_many(requests).await?;
    let _running = runs.next().await;
    let waiting_for = rig.run(handles[1].id()).await?.waiting_for;
    assert_eq!(waiting_for, Some(WaitReason::JobLimit));
    assert!(!rig.scheduler.interrupt_run(handles[1].id()).await?);

    let outcomes = [Outcome::Interrupted, Outcome::Cancelled, Outcome::Cancelled];
    for (run, outcome) in handles.iter().zip(outcomes).rev() {
        assert!(rig.scheduler.cancel(run.id()).await?);
        assert_eq!(run.outcome().await?, outcome);
        assert_eq!(rig.run(run.id()).await?.state, RunState::Cancelled);
        assert!(!rig.scheduler.cancel(run.id()).await?);
    }
    assert!(runs.none_begins().await);
    Ok(())
}

pub async fn a_run_that_waits_for_its_throttle_can_be_cancelled(rig: &mut Rig) -> Result {
    let throttle = Throttle::new(Limits::new().max_concurrency(1))?;
    rig.scheduler.register_throttle("api", throttle.clone())?;
    let (job, mut runs) = watched("a");
    rig.start([job.throttle("api")]).await?;
    let permit = throttle.acquire().await?;
    let handles = rig.scheduler.enqueue_many(["a"; 2]).await?;
    while throttle.stats().waiting == 0 {
        tokio::time::sleep(ms(10)).await;
    }
    let waiting = rig.run(handles[0].id()).await?;
    assert_eq!(
        (waiting.state, waiting.waiting_for),
        (RunState::Ready, Some(WaitReason::Throttle))
    );
    assert!(rig.scheduler.cancel(waiting.id).await?);
    rig.until_run(waiting.id, RunState::Cancelled).await?;
    drop(permit);
    assert_eq!(runs.pass().await.run_id(), handles[1].id());
    Ok(())
}

pub async fn cancelling_a_queued_tick_lets_the_next_one_go(rig: &mut Rig) -> Result {
    let (job, mut runs) = watched("a");
    let three_ticks = Trigger::every(ms(10)).times(3);
    rig.start([job.overlap(Overlap::Queue).trigger(three_ticks)])
        .await?;
    let first = runs.next().await;
    rig.until("a", |job| job.waiting == 2).await?;
    let blocked = (rig.scheduler.runs(Query::all().state(RunState::Blocked))).await?;
    assert_eq!(blocked[1].waiting_for, Some(WaitReason::OtherRuns));
    let refused = rig.scheduler.force(blocked[1].id).await;
    assert!(matches!(refused, Err(SchedulerError::NotMovable(..))));

    rig.scheduler.cancel(blocked[1].id).await?;
    assert_eq!(rig.run(blocked[0].id).await?.state, RunState::Blocked);
    rig.scheduler.cancel(first.ctx.run_id()).await?;
    assert_eq!(runs.pass().await.run_id(), blocked[0].id);
    Ok(())
}

pub async fn a_waiting_run_can_be_moved_and_a_running_one_cannot(rig: &mut Rig) -> Result {
    let (job, mut runs) = watched("a");
    rig.start([job.max_concurrency(1)]).await?;
    let handles = rig.scheduler.enqueue_many(["a"; 2]).await?;
    let (running, waiting) = (runs.next().await, handles[1].id());
    let later: Timestamp = "2200-01-01T00:00Z".parse()?;
    let refused = rig.scheduler.reschedule(handles[0].id(), later).await;
    assert!(refused.unwrap_err().to_string().contains("is running"));

    rig.scheduler.reschedule(waiting, later).await?;
    drop(running);
    handles[0].outcome().await?;
    let moved = rig.run(waiting).await?;
    assert_eq!(
        (moved.state, moved.due_at),
        (RunState::Scheduled, Some(later))
    );
    (rig.scheduler.reschedule(waiting, Timestamp::now() + ms(50))).await?;
    assert_eq!(runs.pass().await.run_id(), waiting);
    Ok(())
}

pub async fn a_pause_holds_runs_and_only_force_passes_for_one_attempt(rig: &mut Rig) -> Result {
    let job = JobSpec::new("group/a", |ctx| async move {
        ensure!(ctx.attempt() > 1, "not yet");
        Ok(())
    });
    let retry = Retry::times(1).backoff(Backoff::fixed(ms(0)));
    rig.start([job.retry(retry)]).await?;
    for scope in [Scope::All, Scope::group("group"), "group/a".into()] {
        rig.scheduler.pause(scope.clone()).await?;
        let handles = rig.scheduler.enqueue_many(["group/a"; 2]).await?;
        rig.scheduler.force(handles[1].id()).await?;
        while rig.run(handles[1].id()).await?.attempt == 1 {
            tokio::time::sleep(ms(10)).await;
        }
        for (handle, attempts) in handles.iter().zip([0, 1]) {
            let run = rig.run(handle.id()).await?;
            let held = (RunState::Ready, Some(WaitReason::Pause), attempts);
            assert_eq!((run.state, run.waiting_for, run.attempts.len()), held);
        }
        rig.scheduler.resume(scope).await?;
        for handle in handles {
            assert_eq!(handle.outcome().await?, Outcome::Succeeded);
        }
    }
    Ok(())
}

pub async fn a_query_finds_runs_to_list_retry_discard_and_cancel(rig: &mut Rig) -> Result {
    let failing = |key| JobSpec::new(key, |_| async { anyhow::bail!("no") });
    rig.start([failing("a"), failing("b"), idle("later")])
        .await?;
    let scheduler = &rig.scheduler;
    let failed = scheduler.enqueue_many(["a", "b", "a"]).await?;
    for run in &failed {
        run.outcome().await?;
    }
    let delayed = vec![RunRequest::new("later").delay(HOUR); 4200];
    let delayed = scheduler.enqueue_many(delayed).await?;
    let ids = async |query| -> Result<Vec<RunId>> {
        Ok(scheduler
            .runs(query)
            .await?
            .iter()
            .map(|it| it.id)
            .collect())
    };
    let of_a = || Query::all().job("a");
    assert_eq!(ids(of_a()).await?, [failed[2].id(), failed[0].id()]);
    let page = Query::all().after(delayed[1].id()).limit(2);
    assert_eq!(ids(page).await?, [delayed[0].id(), failed[2].id()]);

    scheduler.replace_job(idle("a")).await?;
    assert_eq!(scheduler.retry_all(of_a()).await?, 2);
    rig.until("a", |job| job.counts.succeeded == 2).await?;
    assert_eq!(rig.run(failed[0].id()).await?.attempts.len(), 2);
    let scheduled = || Query::all().state(RunState::Scheduled);
    assert_eq!(scheduler.discard_all(scheduled()).await?, 0);
    assert_eq!(scheduler.discard_all(Query::all()).await?, 1);
    assert_eq!(scheduler.run(failed[1].id()).await?, None);
    assert_eq!(scheduler.cancel_all(scheduled().limit(4100)).await?, 4100);
    assert_eq!(scheduler.cancel_all(Query::all()).await?, 100);
    assert_eq!(delayed[0].outcome().await?, Outcome::Cancelled);
    Ok(())
}
