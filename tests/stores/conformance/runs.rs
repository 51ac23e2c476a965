use anyhow::{Context, ensure};
use hostling::Result;
use hostling::retry::{Backoff, Retry};
use hostling::scheduler::{
    EventKind, JobSpec, NoRetry, Outcome, Query, RunRequest, SchedulerError,
};

use super::rig::{Rig, idle, ms, watched};

pub async fn a_run_sees_the_jobs_data_under_the_requests(rig: &mut Rig) -> Result {
    let (job, mut runs) = watched("a");
    rig.start([job.data([("size", 50), ("id", 0)])]).await?;
    for id in [1, 2] {
        let run = rig
            .scheduler
            .enqueue(RunRequest::new("a").data([("id", id)]))
            .await?;
        let ctx = runs.pass().await;
        assert_eq!(ctx.data(), [("size", 50), ("id", id)].into());
        assert_eq!(
            (ctx.run_id(), ctx.attempt(), ctx.trigger()),
            (run.id(), 1, None)
        );
        assert_eq!(run.outcome().await?, Outcome::Succeeded);
    }
    Ok(())
}

pub async fn saved_data_reaches_the_next_run(rig: &mut Rig) -> Result {
    let job = JobSpec::new("count", |ctx| async move {
        let count: u32 = ctx.data().require("count")?;
        tokio::task::yield_now().await;
        Ok(ctx.save("count", count + 1)?)
    });
    rig.start([job.data([("count", 0)]).max_concurrency(1)])
        .await?;
    for run in rig.scheduler.enqueue_many(["count"; 20]).await? {
        run.outcome().await?;
    }
    assert_eq!(
        rig.scheduler.job("count").await?.unwrap().data,
        [("count", 20)].into()
    );
    Ok(())
}

pub async fn an_idempotency_key_makes_one_run(rig: &mut Rig) -> Result {
    rig.start([idle("a"), idle("b")]).await?;
    let request = |job, key| RunRequest::new(job).idempotency_key(key);
    let batch = [
        request("a", "k"),
        request("a", "k"),
        request("b", "k"),
        request("a", "l"),
    ];
    let runs = rig.scheduler.enqueue_many(batch).await?;
    assert_eq!(
        runs.iter()
            .map(|run| run.is_duplicate())
            .collect::<Vec<_>>(),
        [false, true, false, false]
    );
    assert_eq!(runs[0].id(), runs[1].id());
    for run in &runs {
        run.outcome().await?;
    }
    let late = rig.scheduler.enqueue(request("a", "k")).await?;
    assert_eq!((late.id(), late.is_duplicate()), (runs[0].id(), true));
    assert_eq!(late.outcome().await?, Outcome::Succeeded);
    assert_eq!(rig.scheduler.history("a").await?.len(), 2);
    Ok(())
}

pub async fn a_batch_is_enqueued_whole_or_not_at_all(rig: &mut Rig) -> Result {
    rig.start([idle("a")]).await?;
    assert!(rig.scheduler.enqueue_many(["a", "missing"]).await.is_err());
    let runs = rig.scheduler.enqueue_many(["a"; 500]).await?;
    for run in runs.iter().rev() {
        assert_eq!(run.outcome().await?, Outcome::Succeeded);
    }
    let job = rig.scheduler.job("a").await?.unwrap();
    assert_eq!(
        (job.counts.succeeded, job.waiting, job.recent.len()),
        (500, 0, 10)
    );
    assert_eq!(rig.scheduler.history("a").await?.len(), 100);
    let activity = rig.scheduler.overview().await?.activity;
    assert_eq!(
        activity
            .iter()
            .map(|minute| minute.counts.succeeded)
            .sum::<u64>(),
        500
    );
    Ok(())
}

pub async fn history_has_each_attempt_newest_first(rig: &mut Rig) -> Result {
    let job = JobSpec::new("a", |ctx| async move {
        ctx.write_output(&format!("attempt {}", ctx.attempt()));
        match ctx.attempt() {
            1 => Err(std::io::Error::other("refused")).context("cannot connect"),
            2 => panic!("oh no"),
            _ => Ok(()),
        }
    });
    rig.start([job.retry(Retry::times(5).backoff(Backoff::fixed(ms(30))))])
        .await?;
    let run = rig.scheduler.enqueue("a").await?;
    assert_eq!(run.outcome().await?, Outcome::Succeeded);

    let history = rig.scheduler.history("a").await?;
    let told = history
        .iter()
        .map(|run| format!("{} {}, {}", run.attempt, run.outcome, run.output));
    let expected = [
        "3 succeeded, attempt 3",
        "2 failed: panicked: oh no, attempt 2",
        "1 failed: cannot connect: refused, attempt 1",
    ];
    assert_eq!(told.collect::<Vec<_>>(), expected);
    assert!(
        history
            .iter()
            .all(|it| it.id == run.id() && it.scheduled_at == history[0].scheduled_at)
    );
    assert!(history[0].started_at >= history[1].started_at + ms(29));
    let job = rig.scheduler.job("a").await?.unwrap();
    assert_eq!((job.counts.succeeded, job.counts.failed), (1, 2));
    assert_eq!(
        (job.last_run, &job.recent[0]),
        (Some(history[0].started_at), &Outcome::Succeeded)
    );
    assert_eq!(rig.scheduler.failed_runs(Query::all()).await?, []);
    Ok(())
}

pub async fn a_run_that_uses_up_its_retries_is_kept_and_can_be_retried(rig: &mut Rig) -> Result {
    let retry = Retry::times(1).backoff(Backoff::fixed(ms(1)));
    let flaky = || {
        JobSpec::new("flaky", |ctx| async move {
            ensure!(ctx.data().get::<bool>("mended")?.is_some(), "broken");
            Ok(ctx.save("id", ctx.data().require::<u8>("id")?)?)
        })
    };
    let hopeless = JobSpec::new("hopeless", |_| async {
        Err(NoRetry::new(anyhow::anyhow!("no")))?
    });
    rig.start([flaky().retry(retry), hopeless.retry(retry)])
        .await?;
    let scheduler = &rig.scheduler;
    let first = scheduler
        .enqueue(RunRequest::new("flaky").data([("id", 7)]))
        .await?;
    let second = scheduler.enqueue("hopeless").await?;
    assert_eq!(first.outcome().await?, Outcome::Failed("broken".into()));
    assert_eq!(second.outcome().await?, Outcome::Failed("no".into()));

    let failed = scheduler.failed_runs(Query::all()).await?;
    let attempts = failed
        .iter()
        .map(|run| (run.last_attempt.id, run.last_attempt.attempt));
    assert_eq!(
        attempts.collect::<Vec<_>>(),
        [(second.id(), 1), (first.id(), 2)]
    );
    assert_eq!(failed[1].data, [("id", 7)].into());
    assert_eq!(
        scheduler
            .failed_runs(Query::all().after(second.id()))
            .await?,
        failed[1..]
    );
    assert_eq!(
        scheduler.failed_runs(Query::all().search("hope")).await?,
        failed[..1]
    );
    assert_eq!(scheduler.overview().await?.failed_runs, 2);

    scheduler
        .replace_job(flaky().data([("mended", true)]))
        .await?;
    assert_eq!(
        scheduler.retry_failed(first.id()).await?.outcome().await?,
        Outcome::Succeeded
    );
    assert_eq!(
        scheduler
            .job("flaky")
            .await?
            .unwrap()
            .data
            .require::<u8>("id")?,
        7
    );
    scheduler.discard_failed(second.id()).await?;
    assert_eq!(scheduler.failed_runs(Query::all()).await?, []);
    assert!(matches!(
        scheduler.retry_failed(first.id()).await,
        Err(SchedulerError::UnknownRun(_))
    ));
    Ok(())
}

pub async fn a_run_can_be_interrupted(rig: &mut Rig) -> Result {
    let (job, mut runs) = watched("a");
    rig.start([job.retry(Retry::times(3))]).await?;
    let handles = rig.scheduler.enqueue_many(["a"; 3]).await?;
    let _running = [runs.next().await, runs.next().await, runs.next().await];
    rig.until("a", |job| (job.running, job.waiting) == (3, 0))
        .await?;

    assert!(rig.scheduler.interrupt_run(handles[0].id()).await?);
    assert_eq!(handles[0].outcome().await?, Outcome::Interrupted);
    assert!(!rig.scheduler.interrupt_run(handles[0].id()).await?);
    assert_eq!(rig.scheduler.interrupt_job("a").await?, 2);
    for handle in &handles[1..] {
        assert_eq!(handle.outcome().await?, Outcome::Interrupted);
    }
    assert_eq!(rig.scheduler.failed_runs(Query::all()).await?, []);
    Ok(())
}

pub async fn requests_wait_for_the_host_to_start(rig: &mut Rig) -> Result {
    let (job, mut runs) = watched("a");
    rig.scheduler.add_job(job).await?;
    let run = rig.scheduler.enqueue("a").await?;
    assert!(runs.none_begins().await);
    assert_eq!(rig.scheduler.overview().await?.waiting, 1);
    rig.start([]).await?;
    assert_eq!(runs.pass().await.run_id(), run.id());
    Ok(())
}

pub async fn events_tell_of_a_run(rig: &mut Rig) -> Result {
    rig.start([idle("a")]).await?;
    let mut events = rig.scheduler.events();
    let id = rig.scheduler.enqueue("a").await?.id();
    // A quick worker may begin before the request's commit has been reported.
    let mut kinds = Vec::new();
    for _ in 0..3 {
        kinds.push(events.recv().await.unwrap().kind);
    }
    kinds.retain(|kind| !matches!(kind, EventKind::Scheduled { .. }));
    match &kinds[..] {
        [
            EventKind::Started {
                run, attempt: 1, ..
            },
            EventKind::Succeeded(record),
        ] => {
            assert_eq!((*run, record.id), (id, id));
        }
        other => panic!("{other:?}"),
    }
    Ok(())
}

pub async fn runs_that_are_running_are_listed(rig: &mut Rig) -> Result {
    let ((a, mut a_runs), (b, mut b_runs)) = (watched("a"), watched("b"));
    let before = hostling::jiff::Timestamp::now();
    rig.start([a.max_concurrency(1), b]).await?;
    let runs = rig.scheduler.enqueue_many(["a", "a", "b"]).await?;
    let _running = (a_runs.next().await, b_runs.next().await);
    let list = async |query| -> Result<Vec<_>> {
        let runs = rig.scheduler.running_runs(query).await?;
        assert!(runs.iter().all(|run| run.started_at > before));
        Ok(runs.iter().map(|run| run.id).collect())
    };
    let (first, last) = (runs[0].id(), runs[2].id());
    assert_eq!(list(Query::all()).await?, [first, last]);
    assert_eq!(list(Query::all().limit(1)).await?, [first]);
    assert_eq!(list(Query::all().after(first)).await?, [last]);
    assert_eq!(list(Query::all().search("B")).await?, [last]);
    Ok(())
}

pub async fn the_length_of_history_can_be_raised_and_lowered(rig: &mut Rig) -> Result {
    let keep = |attempts| hostling::scheduler::Retention::new().max_history(attempts);
    rig.scheduler.retention(keep(120));
    rig.start([idle("job")]).await?;
    for run in rig.scheduler.enqueue_many(["job"; 130]).await? {
        run.outcome().await?;
    }
    assert_eq!(rig.scheduler.history("job").await?.len(), 120);

    rig.scheduler.retention(keep(3));
    assert_eq!(rig.scheduler.history("job").await?.len(), 3);
    let last = rig.scheduler.enqueue("job").await?;
    last.outcome().await?;
    let history = rig.scheduler.history("job").await?;
    assert_eq!((history.len(), history[0].id), (3, last.id()));
    Ok(())
}
