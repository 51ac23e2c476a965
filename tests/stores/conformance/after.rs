//! Runs that come after other runs.

use hostling::Result;
use hostling::anyhow::ensure;
use hostling::scheduler::{
    JobArgs, JobSpec, Outcome, Query, RunId, RunRequest, RunState, SchedulerError, Snooze, Trigger,
    WaitReason,
};
use serde::{Deserialize, Serialize};

use super::rig::{HOUR, Rig, idle, watched};
use super::typed::{Repeat, repeat, repeating};
use crate::support::{Log, message};

pub fn after(runs: impl IntoIterator<Item = RunId>) -> RunRequest {
    RunRequest::new("a").after(runs)
}

#[derive(Serialize, Deserialize)]
pub struct Join {
    pub first: RunId,
}

impl JobArgs for Join {
    const JOB: &'static str = "join";
    type Output = (String, String);
}

/// Gives the first earlier run's result, and all of them together.
pub fn join() -> JobSpec {
    JobSpec::typed(|args: Join, ctx| async move {
        let all = ctx.earlier_results::<Repeat>().await?.concat();
        Ok((ctx.result_of::<Repeat>(args.first).await?, all))
    })
}

/// Fails the first time that each run is tried.
fn flaky() -> JobSpec {
    let tried = Log::new();
    JobSpec::new("flaky", move |ctx| {
        let is_again = tried.all().contains(&ctx.run_id());
        tried.add(ctx.run_id());
        async move {
            ensure!(is_again, "no luck");
            Ok(())
        }
    })
}

pub async fn a_job_fans_out_and_a_last_run_gathers_the_results(rig: &mut Rig) -> Result {
    let import = JobSpec::new("import", |ctx| async move {
        let parts = (0..300).map(|number| repeating(&number.to_string(), 1));
        let parts = ctx.scheduler().enqueue_many(parts).await?;
        let join = RunRequest::of(&Join {
            first: parts[0].id(),
        });
        let join = join
            .after(parts.iter().map(|it| it.id()))
            .after([ctx.run_id()]);
        ctx.write_output(&ctx.scheduler().enqueue(join).await?.id().to_string());
        Ok(())
    });
    rig.start([import.trigger(Trigger::now()), repeat(), join()])
        .await?;
    rig.until("import", |job| job.counts.succeeded == 1).await?;
    let last = rig.scheduler.history("import").await?[0].output.parse()?;
    let all = String::from_iter((0..300).map(|number| number.to_string()));
    assert_eq!(rig.scheduler.result::<Join>(last).await?, ("0".into(), all));
    Ok(())
}

pub async fn a_run_waits_for_all_that_it_comes_after_and_then_for_its_time(
    rig: &mut Rig,
) -> Result {
    let (job, mut runs) = watched("first");
    rig.start([job, idle("a")]).await?;
    rig.scheduler.enqueue_many(["first"; 2]).await?;
    let mut held = vec![runs.next().await, runs.next().await];
    let ids = [held[0].ctx.run_id(), held[1].ctx.run_id()];
    let both = rig.scheduler.enqueue(after(ids).after(ids)).await?;
    let delayed = rig.scheduler.enqueue(after([ids[1]]).delay(HOUR)).await?;
    held.pop();
    rig.until_run(delayed.id(), RunState::Scheduled).await?;
    let blocked = rig.run(both.id()).await?;
    assert_eq!(blocked.waiting_for, Some(WaitReason::OtherRuns));
    assert_eq!(
        (blocked.state, blocked.after),
        (RunState::Blocked, vec![ids[0]])
    );
    held.pop();
    assert_eq!(both.outcome().await?, Outcome::Succeeded);
    Ok(())
}

pub async fn runs_that_have_ended_already_count_and_so_do_none(rig: &mut Rig) -> Result {
    rig.start([idle("a")]).await?;
    let first = rig.scheduler.enqueue(after([])).await?;
    assert_eq!(first.outcome().await?, Outcome::Succeeded);
    let cancelled = rig.scheduler.enqueue(after([]).delay(HOUR)).await?.id();
    rig.scheduler.cancel(cancelled).await?;
    for (request, expected) in [
        (after([first.id()]), Outcome::Succeeded),
        (after([first.id(), cancelled]), Outcome::Cancelled),
        (after([]).after_any_ending([cancelled]), Outcome::Succeeded),
    ] {
        assert_eq!(
            rig.scheduler.enqueue(request).await?.outcome().await?,
            expected
        );
    }
    Ok(())
}

pub async fn a_failure_holds_its_dependents_and_a_repeat_counts_once(rig: &mut Rig) -> Result {
    let (job, mut runs) = watched("slow");
    rig.start([job, flaky(), idle("a")]).await?;
    let earlier = rig.scheduler.enqueue_many(["flaky", "slow"]).await?;
    let (flaky, slow) = (earlier[0].id(), earlier[1].id());
    let requests = [
        after([flaky]),
        after([]).after_any_ending([flaky]),
        after([]).after_any_ending([flaky, slow]),
    ];
    let later = rig.scheduler.enqueue_many(requests).await?;
    assert_eq!(later[1].outcome().await?, Outcome::Succeeded);
    rig.until_waits(later[0].id(), WaitReason::FailedRun)
        .await?;
    assert_eq!(rig.run(later[0].id()).await?.held_by, Some(flaky));

    rig.scheduler.retry_failed(flaky).await?;
    assert_eq!(later[0].outcome().await?, Outcome::Succeeded);
    assert_eq!(rig.run(later[2].id()).await?.after, [slow]);
    runs.pass().await;
    later[2].outcome().await?;
    assert_eq!(rig.scheduler.job("a").await?.unwrap().counts.succeeded, 3);
    Ok(())
}

pub async fn a_run_that_is_gone_takes_its_dependents_with_it(rig: &mut Rig) -> Result {
    rig.start([flaky(), idle("a"), idle("old")]).await?;
    let scheduler = &rig.scheduler;
    for way in ["cancel", "discard", "remove"] {
        let first = match way {
            "discard" => RunRequest::new("flaky"),
            _ => RunRequest::new("old").delay(HOUR),
        };
        let mut chain = vec![scheduler.enqueue(first).await?];
        for link in 0..3 {
            chain.push(scheduler.enqueue(after([chain[link].id()])).await?);
        }
        let clean_up = after([]).after_any_ending([chain[3].id()]);
        let clean_up = scheduler.enqueue(clean_up).await?;
        match way {
            "cancel" => _ = scheduler.cancel(chain[0].id()).await?,
            "remove" => scheduler.remove_job("old").await?,
            _ => {
                chain[0].outcome().await?;
                scheduler.discard_failed(chain[0].id()).await?;
            }
        }
        for run in &chain[1..] {
            assert_eq!(run.outcome().await?, Outcome::Cancelled, "{way}");
        }
        assert_eq!(clean_up.outcome().await?, Outcome::Succeeded);
    }
    assert_eq!(scheduler.overview().await?.waiting, 0);
    Ok(())
}

pub async fn an_unknown_dependency_is_refused(rig: &mut Rig) -> Result {
    rig.start([idle("a")]).await?;
    let known = rig.scheduler.enqueue("a").await?.id();
    let (unknown, elsewhere) = match known.to_string().starts_with('m') {
        true => ("m7", "7"),
        false => ("7000", "m7"),
    };
    let enqueue = async |id: &str| {
        let requests = [after([known]), after([id.parse().unwrap()])];
        rig.scheduler.enqueue_many(requests).await.unwrap_err()
    };
    assert!(matches!(
        enqueue(unknown).await,
        SchedulerError::UnknownRun(_)
    ));
    assert!(message(enqueue(elsewhere).await).contains("not in its store"));
    assert_eq!(rig.scheduler.runs(Query::all()).await?.len(), 1);
    Ok(())
}

pub async fn awaiting_a_run_that_comes_after_the_waiter_is_an_error(rig: &mut Rig) -> Result {
    let parent = JobSpec::new("parent", |ctx| async move {
        let child = ctx.scheduler().enqueue(after([ctx.run_id()])).await?;
        Ok(child.outcome().await.map(drop)?)
    });
    rig.start([parent, idle("a")]).await?;
    let outcome = rig.scheduler.enqueue("parent").await?.outcome().await?;
    assert!(
        outcome.to_string().contains("cannot end while"),
        "{outcome}"
    );
    Ok(())
}

pub async fn a_failure_counts_as_an_ending_however_soon_it_is_retried(rig: &mut Rig) -> Result {
    let tried = Log::new();
    let first = JobSpec::new("first", move |ctx| {
        let is_again = tried.all().contains(&ctx.run_id());
        tried.add(ctx.run_id());
        async move {
            Err(if is_again {
                Snooze::new(HOUR).into()
            } else {
                anyhow::anyhow!("no luck")
            })
        }
    });
    rig.start([first, idle("a")]).await?;
    for _ in 0..5 {
        let first = rig
            .scheduler
            .enqueue(RunRequest::new("first").delay(HOUR))
            .await?;
        let later = rig
            .scheduler
            .enqueue(after([]).after_any_ending([first.id()]))
            .await?;
        rig.scheduler.force(first.id()).await?;
        first.outcome().await?;
        rig.scheduler.retry_failed(first.id()).await?;
        assert_eq!(later.outcome().await?, Outcome::Succeeded);
    }
    Ok(())
}
