use futures_util::FutureExt;
use hostling::Result;
use hostling::jiff::SignedDuration;
use hostling::retry::{Backoff, Retry};
use hostling::scheduler::{EventKind, JobSpec, Scheduler, Trigger};

use crate::stage::{Stage, pass, secs, time};

#[tokio::test(start_paused = true)]
async fn events_tell_a_triggers_story_and_end_with_the_host() -> Result {
    let mut stage = Stage::new();
    let mut events = stage.scheduler.events();
    let job = JobSpec::new("a", |ctx| async move {
        anyhow::ensure!(ctx.attempt() > 1, "not yet");
        Ok(())
    });
    let retry = Retry::times(1).backoff(Backoff::fixed(secs(90)));
    stage
        .start([job
            .retry(retry)
            .trigger(Trigger::cron("* * * * *")?.name("t"))])
        .await?;
    pass(150).await;
    stage.scheduler.veto(|_| true);
    stage.clock.step(SignedDuration::from_hours(1));
    pass(1).await;
    stage.host.stop().await?;

    let mut story = Vec::new();
    while let Some(event) = events.recv().await {
        assert_eq!(
            (event.job.as_str(), event.trigger.as_deref()),
            ("a", Some("t"))
        );
        let second = |at| time(crate::stage::START).duration_until(at).as_secs();
        story.push(match event.kind {
            EventKind::Scheduled { at } => format!("scheduled {}", second(at)),
            EventKind::Started { attempt, .. } => format!("started {attempt}"),
            EventKind::Failed { record, retry_in } => format!("{} {retry_in:?}", record.outcome),
            EventKind::Succeeded(record) | EventKind::Stopped(record) => record.outcome.to_string(),
            EventKind::Skipped { tick } => format!("skipped {}", second(tick)),
            EventKind::Misfired { since } => format!("misfired {}", second(since)),
            other => panic!("{other:?}"),
        });
    }
    let expected = "scheduled 60, started 1, failed: not yet Some(90s), skipped 120, started 2, succeeded, misfired 180, vetoed";
    assert_eq!(story.join(", "), expected);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn a_listener_that_never_reads_stalls_nothing_and_learns_what_it_missed() -> Result {
    let mut stage = Stage::new();
    stage
        .start([JobSpec::new("a", |_| async { Ok(()) })])
        .await?;
    let events = stage.scheduler.events();
    let runs = stage.scheduler.enqueue_many(vec!["a"; 90_000]).await?;
    assert!(runs.last().unwrap().outcome().await?.is_success());
    assert_eq!(events.missed(), 3 * 90_000 - 262_144);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn the_error_in_a_lost_event_may_use_the_scheduler_as_it_is_dropped() -> Result {
    #[derive(Debug, thiserror::Error)]
    #[error("nosy")]
    struct Nosy(Scheduler);
    impl Drop for Nosy {
        fn drop(&mut self) {
            self.0.enqueue("heard").now_or_never();
        }
    }
    let mut stage = Stage::new();
    let jobs = [
        JobSpec::new(
            "nosy",
            |ctx| async move { Err(Nosy(ctx.scheduler()).into()) },
        ),
        JobSpec::new("fails", |_| async { anyhow::bail!("no") }),
        JobSpec::new("heard", |_| async { Ok(()) }),
        JobSpec::new("held", |_| async { Ok(()) }),
    ];
    stage.start(jobs).await?;
    let (scheduler, _events) = (&stage.scheduler, stage.scheduler.events());
    scheduler.enqueue("nosy").await?.outcome().await?;
    scheduler.pause("held").await?;
    scheduler.enqueue_many(vec!["held"; 262_144]).await?;
    scheduler.enqueue("fails").await?.outcome().await?;
    tokio::time::sleep(secs(1)).await;
    assert_eq!(scheduler.history("heard").await?.len(), 1);
    Ok(())
}
