//! What a run keeps from one attempt to the next.

use hostling::Result;
use hostling::anyhow::{bail, ensure};
use hostling::retry::{Backoff, Retry};
use hostling::scheduler::{JobSpec, Outcome, RunRequest, with_state};

use super::rig::{Rig, ms, watched};
use crate::support::{Log, message};

fn twice() -> Retry {
    Retry::times(1).backoff(Backoff::fixed(ms(1)))
}

pub async fn a_completed_step_is_not_run_again(rig: &mut Rig) -> Result {
    let log = Log::new();
    let work = with_state(log.clone(), |log: Log<&str>, ctx| async move {
        let charge = async {
            log.add("charge");
            Ok(fastrand::u64(..))
        };
        ctx.write_output(&ctx.step("charge", charge).await?.to_string());
        let ship = async {
            log.add("ship");
            ensure!(log.all().len() > 3, "no luck");
            Ok(())
        };
        ctx.step("ship", ship).await
    });
    rig.start([JobSpec::new("a", work).retry(twice())]).await?;
    let run = rig.scheduler.enqueue("a").await?;
    assert!(run.outcome().await?.is_failure());
    assert_eq!(rig.run(run.id()).await?.steps, ["charge"]);
    let again = rig.scheduler.retry_failed(run.id()).await?;
    assert_eq!(again.outcome().await?, Outcome::Succeeded);
    assert_eq!(log.all(), ["charge", "ship", "ship", "ship"]);
    let ended = rig.run(run.id()).await?;
    assert_eq!(ended.steps, ["charge", "ship"]);
    assert_eq!(ended.attempts[0].output, ended.attempts[2].output);
    Ok(())
}

pub async fn two_steps_cannot_share_a_name(rig: &mut Rig) -> Result {
    let job = JobSpec::new("a", |ctx| async move {
        let failed = ctx.step::<()>("send", async { bail!("no luck") }).await;
        ensure!(failed.is_err());
        for _ in 0..2 {
            ctx.step("send", async { Ok(()) }).await?;
            ctx.write_output("sent");
        }
        Ok(())
    });
    rig.start([job.retry(twice())]).await?;
    let run = rig.scheduler.enqueue("a").await?;
    let outcome = run.outcome().await?.to_string();
    assert!(
        outcome.contains(r#"step "send": this attempt has used the name"#),
        "{outcome}"
    );
    let attempts = rig.run(run.id()).await?.attempts;
    assert_eq!((attempts.len(), &*attempts[0].output), (1, "sent"));
    Ok(())
}

pub async fn a_checkpoint_belongs_to_its_run(rig: &mut Rig) -> Result {
    let frames = Log::new();
    let work = with_state(frames.clone(), |frames, ctx| async move {
        let video: char = ctx.data().require("video")?;
        for frame in ctx.last_checkpoint().await?.unwrap_or(0)..3 {
            ensure!(frame < 2 || ctx.attempt() > 1, "no luck");
            frames.add(format!("{video}{frame}"));
            ctx.checkpoint(frame + 1).await?;
        }
        Ok(())
    });
    rig.start([JobSpec::new("a", work).retry(twice())]).await?;
    for video in ['x', 'y'] {
        let request = RunRequest::new("a").data([("video", video)]);
        rig.scheduler.enqueue(request).await?.outcome().await?;
    }
    assert_eq!(frames.all(), ["x0", "x1", "x2", "y0", "y1", "y2"]);
    Ok(())
}

pub async fn a_value_is_refused_past_its_limit_or_after_its_attempt(rig: &mut Rig) -> Result {
    let (job, mut runs) = watched("a");
    rig.start([job]).await?;
    let run = rig.scheduler.enqueue("a").await?;
    let begun = runs.next().await;
    let ctx = begun.ctx.clone();
    let large = ctx.step("large", async { Ok("x".repeat(1 << 20)) }).await;
    assert_eq!(
        message(large.unwrap_err()),
        r#"step "large": it takes more than 1 MiB as JSON"#
    );
    drop(begun);
    run.outcome().await?;
    assert!(ctx.step("late", async { Ok(1) }).await.is_err());
    assert_eq!(rig.run(run.id()).await?.steps, [""; 0]);
    Ok(())
}
