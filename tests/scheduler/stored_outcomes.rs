use hostling::retry::{Backoff, Retry};
use hostling::scheduler::{EventKind, JobSpec, Outcome, SchedulerError, Store};
use hostling::{Host, Result, service_fn};
use tokio::sync::oneshot;

use crate::stage::secs;

/// What a service that finishes its requests before it stops, as a web server does, is told.
async fn outcome_during_shutdown(job: JobSpec) -> Result<Result<Outcome, SchedulerError>> {
    let folder = tempfile::tempdir()?;
    let mut host = Host::new();
    host.store(Store::open("sqlite:jobs.db")?.relative_to(folder.path()))?;
    let scheduler = host.scheduler();
    scheduler.add_job(job).await?;
    let run = scheduler.enqueue("a").await?;
    let (tell, told) = oneshot::channel();
    host.add_hosted_service(service_fn("web", |_| async move {
        _ = tell.send(run.outcome().await);
        Ok(())
    }));
    let mut events = scheduler.events();
    host.run_until(async {
        while let Some(event) = events.recv().await {
            if matches!(event.kind, EventKind::Started { .. }) {
                break;
            }
        }
    })
    .await?;
    Ok(told.await?)
}

#[tokio::test]
async fn waiting_for_a_run_that_is_left_behind_does_not_hold_up_shutdown() -> Result {
    let job = JobSpec::new("a", |_| async { anyhow::bail!("not now") });
    let job = job.retry(Retry::times(1).backoff(Backoff::fixed(secs(3600))));
    let outcome = outcome_during_shutdown(job).await?;
    assert!(
        matches!(outcome, Err(SchedulerError::ShutDown)),
        "{outcome:?}"
    );
    Ok(())
}

#[tokio::test]
async fn a_run_that_ends_during_shutdown_still_gives_its_outcome() -> Result {
    let job = JobSpec::new("a", |ctx| async move {
        ctx.token().cancelled().await;
        tokio::time::sleep(secs(2)).await;
        Ok(())
    });
    assert_eq!(outcome_during_shutdown(job).await??, Outcome::Succeeded);
    Ok(())
}

#[tokio::test]
async fn waits_that_are_made_in_turn_do_not_add_up_and_still_see_what_has_ended() -> Result {
    let folder = tempfile::tempdir()?;
    let mut host = Host::new();
    host.store(Store::open("sqlite:jobs.db")?.relative_to(folder.path()))?;
    let scheduler = host.scheduler();
    let later = Retry::times(1).backoff(Backoff::fixed(secs(3600)));
    let stuck = JobSpec::new("stuck", |_| async { anyhow::bail!("not now") });
    scheduler.add_job(stuck.retry(later)).await?;
    scheduler
        .add_job(JobSpec::new("done", |_| async { Ok(()) }))
        .await?;
    // A second for each would pass the shutdown deadline, and fail the host.
    let left = scheduler.enqueue_many(["stuck"; 40]).await?;
    let done = scheduler.enqueue("done").await?;
    let (tell, told) = oneshot::channel();
    let same = done.clone();
    host.add_hosted_service(service_fn("web", |_| async move {
        for run in left {
            assert!(matches!(run.outcome().await, Err(SchedulerError::ShutDown)));
        }
        _ = tell.send(same.outcome().await?);
        Ok(())
    }));
    host.run_until(async { _ = done.outcome().await }).await?;
    assert_eq!(told.await?, Outcome::Succeeded);
    assert_eq!(done.outcome().await?, Outcome::Succeeded);
    Ok(())
}
