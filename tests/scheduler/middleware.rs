//! What code around a job sees of it, and a job tried alone.

use std::io::ErrorKind;

use hostling::Result;
use hostling::anyhow::Context;
use hostling::scheduler::{AttemptError, EventKind, JobArgs, JobSpec, Outcome, RunRequest};
use serde::{Deserialize, Serialize};

use crate::stage::{Stage, pass, secs};

#[tokio::test(start_paused = true)]
async fn middleware_sees_errors_panics_and_timeouts_with_the_first_outermost() -> Result {
    let mut stage = Stage::new();
    for name in ["outer", "inner"] {
        let diary = stage.diary.clone();
        stage.scheduler.wrap(move |ctx, next| {
            let diary = diary.clone();
            async move {
                let result = next.run(ctx).await;
                tokio::time::sleep(secs(1) / 4).await;
                let error = result.as_ref().err();
                let kind = error.and_then(|it| it.downcast_ref::<AttemptError>());
                diary.write(format_args!("{name}:{}:{kind:?}", error.is_some()));
                result
            }
        });
    }
    let panics = JobSpec::new("panics", |_| async { panic!("boom") });
    let hangs = stage.job("hangs", 999).timeout(secs(5)).grace(secs(2));
    stage.start([panics, hangs]).await?;
    let outcome = stage.scheduler.enqueue("panics").await?.outcome().await?;
    assert_eq!(outcome, Outcome::Failed("panicked: boom".into()));
    let seen = r#"true:Some(Panicked("boom"))"#;
    assert_eq!(
        stage.diary.take(),
        format!("inner:{seen}@0.25 outer:{seen}@0.5")
    );

    let outcome = stage.scheduler.enqueue("hangs").await?.outcome().await?;
    assert_eq!(outcome, Outcome::TimedOut);
    let expected = "hangs@0.5 inner:true:Some(TimedOut)@7.75 outer:true:Some(TimedOut)@8";
    assert_eq!(stage.diary.take(), expected);
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn middleware_that_hangs_is_dropped_a_second_after_the_job() -> Result {
    let mut stage = Stage::new();
    stage.scheduler.wrap(|ctx, next| async move {
        _ = next.run(ctx).await;
        std::future::pending().await
    });
    stage
        .start([stage.job("a", 999).timeout(secs(5)).grace(secs(2))])
        .await?;
    stage.scheduler.enqueue("a").await?;
    pass(60).await;
    let record = stage.scheduler.history("a").await?.remove(0);
    assert_eq!(
        (record.outcome, record.duration),
        (Outcome::TimedOut, secs(8))
    );
    Ok(())
}

#[tokio::test(start_paused = true)]
async fn the_event_of_a_failure_has_the_error_and_the_request() -> Result {
    let mut stage = Stage::new();
    let job = JobSpec::new("a", |_| async {
        Err(std::io::Error::from(ErrorKind::NotFound)).context("reading")
    });
    stage.start([job]).await?;
    let mut events = stage.scheduler.events();
    let request = RunRequest::new("a").data([("file", 7)]).partition("ada");
    stage.scheduler.enqueue(request.meta("user", "bob")).await?;
    let failure = loop {
        let event = events.recv().await.unwrap();
        assert_eq!(
            event.failure.is_some(),
            matches!(event.kind, EventKind::Failed { .. })
        );
        if let Some(failure) = event.failure {
            break failure;
        }
    };
    let cause = failure.error.as_ref().and_then(|it| it.downcast_ref());
    assert_eq!(cause.map(std::io::Error::kind), Some(ErrorKind::NotFound));
    assert_eq!(failure.data.require::<u32>("file")?, 7);
    assert_eq!(failure.meta.require::<String>("user")?, "bob");
    assert_eq!(failure.partition.as_deref(), Some("ada"));
    Ok(())
}

#[derive(Debug, PartialEq, Serialize, Deserialize)]
struct Countdown {
    from: u32,
}

impl JobArgs for Countdown {
    const JOB: &'static str = "countdown";
    type Output = String;
}

#[tokio::test]
async fn a_typed_job_runs_alone_with_its_steps_and_shows_what_it_enqueued() -> Result {
    let job = JobSpec::typed(|Countdown { from }, ctx| async move {
        let next = Countdown { from: from - 1 };
        ctx.scheduler().enqueue(RunRequest::of(&next)).await?;
        ctx.step("say", async { Ok(format!("{from}...")) }).await
    });
    let trial = job.run_alone_with(&Countdown { from: 3 }).await?;
    assert_eq!(trial.result, "3...");
    assert_eq!(
        trial.scheduler.enqueued::<Countdown>().await?,
        [Countdown { from: 2 }]
    );
    Ok(())
}
