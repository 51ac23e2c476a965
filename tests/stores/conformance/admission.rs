//! What cannot start takes no slot, and a run that waits for another lends out its own.

use std::sync::Arc;

use hostling::Result;
use hostling::scheduler::{
    JobSpec, Outcome, RunRequest, SchedulerError, Trigger, blocking, with_state,
};
use hostling::throttle::{Limits, Priority, Rate, Throttle};

use super::rig::{HOUR, Impatient, Rig, idle, ms, watched};
use crate::support::Gauge;

pub async fn jobs_that_wait_for_a_throttle_hold_up_no_other(rig: &mut Rig) -> Result {
    let hourly = Throttle::new(Limits::new().rate(Rate::new(1, HOUR)))?;
    rig.scheduler.register_throttle("hourly", hourly)?;
    rig.scheduler.max_concurrency(2)?;
    let keys = Vec::from_iter((0..600).map(|number| format!("job-{number}")));
    rig.start(keys.iter().map(|key| idle(key).throttle("hourly")))
        .await?;
    let urgent = |key| RunRequest::new(key).priority(Priority::HIGHEST);
    rig.scheduler.enqueue_many(keys.iter().map(urgent)).await?;
    let ticks = idle("ticks").trigger(Trigger::every(ms(10)));
    rig.scheduler.add_job(ticks).await?;
    rig.until("ticks", |job| job.counts.succeeded >= 5).await?;
    assert!(rig.scheduler.overview().await?.waiting >= 599);
    Ok(())
}

pub async fn jobs_at_their_limits_hold_up_no_less_urgent_run(rig: &mut Rig) -> Result {
    rig.scheduler.max_concurrency(1536)?;
    let keys = Vec::from_iter((0..600).map(|number| format!("job-{number}")));
    let (jobs, mut runs): (Vec<_>, Vec<_>) = keys.iter().map(|key| watched(key)).unzip();
    let jobs = jobs.into_iter().map(|job| job.max_concurrency(1));
    rig.start(jobs.chain([idle("low")])).await?;
    rig.scheduler.enqueue_many(keys.iter().chain(&keys)).await?;
    let mut running = Vec::new();
    for runs in &mut runs {
        running.push(runs.next().await);
    }
    let low = RunRequest::new("low").priority(Priority::LOWEST);
    let outcome = rig.scheduler.enqueue(low).await?.outcome().await?;
    assert_eq!(outcome, Outcome::Succeeded);
    Ok(())
}

pub async fn requested_runs_have_a_bound_by_default(rig: &mut Rig) -> Result {
    let keys = ["a", "b", "c", "d"];
    let (jobs, _runs): (Vec<_>, Vec<_>) = keys.map(watched).into_iter().unzip();
    rig.start(jobs.into_iter().chain([idle("marker")])).await?;
    for (key, share) in keys.into_iter().zip([256, 128, 64, 32]) {
        rig.scheduler.enqueue_many(vec![key; 600]).await?;
        rig.until(key, |job| job.running >= share).await?;
    }
    rig.scheduler.enqueue("marker").await?.outcome().await?;
    assert_eq!(rig.scheduler.overview().await?.running, 480);
    Ok(())
}

pub async fn parents_that_await_their_children_lend_out_their_slots(rig: &mut Rig) -> Result {
    let gauge = Gauge::default();
    let parent = with_state(
        (rig.scheduler.clone(), gauge.clone()),
        |(scheduler, gauge), _| async move {
            let children = scheduler.enqueue_many(["child"; 2]).await?;
            tokio::try_join!(children[0].outcome(), children[1].outcome())?;
            gauge.occupy(ms(5)).await;
            Ok(())
        },
    );
    let (scheduler, runtime) = (rig.scheduler.clone(), tokio::runtime::Handle::current());
    let on_a_thread = blocking(move |_| {
        runtime.block_on(async { scheduler.enqueue("child").await?.outcome().await })?;
        Ok(())
    });
    rig.scheduler.max_concurrency(2)?;
    let parents = [JobSpec::new("a", parent), JobSpec::new("b", on_a_thread)];
    rig.start(parents.into_iter().chain([gauge.job("child", ms(5))]))
        .await?;
    for run in rig.scheduler.enqueue_many(["a", "b"].repeat(5)).await? {
        assert_eq!(run.outcome().await?, Outcome::Succeeded);
    }
    assert!(gauge.peak() <= 2);
    Ok(())
}

pub async fn parents_that_wait_in_tasks_of_their_own_lend_out_their_slots(rig: &mut Rig) -> Result {
    // Its parents alone would take all the slots that one job gets.
    let tree = with_state(rig.scheduler.clone(), |scheduler, ctx| async move {
        let wait = match ctx.data().get::<String>("wait_with")?.as_deref() {
            Some("handle") => {
                let child = scheduler.enqueue("tree").await?;
                tokio::spawn(async move { child.outcome().await })
            }
            Some(_) => {
                tokio::spawn(async move { ctx.scheduler().enqueue("tree").await?.outcome().await })
            }
            None => return Ok(()),
        };
        Ok(wait.await?.map(drop)?)
    });
    rig.start([JobSpec::new("tree", tree)]).await?;
    for way in ["handle", "context"] {
        let parent = RunRequest::new("tree").data([("wait_with", way)]);
        for run in rig.scheduler.enqueue_many(vec![parent; 300]).await? {
            assert_eq!(run.outcome().await?, Outcome::Succeeded);
        }
    }
    Ok(())
}

pub async fn a_start_that_awaits_a_run_is_told_why_it_cannot(rig: &mut Rig) -> Result {
    (rig.host).add_hosted_service(Impatient(rig.scheduler.clone()));
    let error = rig.start([idle("warm-up")]).await.unwrap_err().to_string();
    assert!(error.contains("a `start` cannot await it"), "{error}");
    Ok(())
}

pub async fn awaiting_a_run_that_its_own_limit_blocks_is_an_error(rig: &mut Rig) -> Result {
    let throttle = Throttle::new(Limits::new().max_concurrency(1))?;
    rig.scheduler
        .register_throttle("part", throttle.child(Limits::new())?)?;
    rig.scheduler.register_throttle("api", throttle)?;
    let scheduler = Arc::new(rig.scheduler.clone());
    let job = |key: &str| {
        let awaits = with_state(scheduler.clone(), |scheduler, ctx| async move {
            match ctx.data().get::<String>("child")?.as_deref() {
                Some("itself") => _ = scheduler.outcome(ctx.run_id()).await?,
                Some(child) => _ = scheduler.enqueue(child).await?.outcome().await?,
                None => {}
            }
            Ok(())
        });
        JobSpec::new(key, awaits)
    };
    let limited = [("one", 1), ("two", 2)].map(|(key, limit)| job(key).max_concurrency(limit));
    let throttled = [("x", "api"), ("y", "part")].map(|(key, name)| job(key).throttle(name));
    rig.start(limited.into_iter().chain(throttled)).await?;
    for (parent, child, is_stuck) in [
        ("one", "one", true),
        ("two", "two", false),
        ("two", "itself", true),
        ("x", "y", true),
    ] {
        let request = RunRequest::new(parent).data([("child", child)]);
        let outcome = rig.scheduler.enqueue(request).await?.outcome().await?;
        let says_so = outcome.to_string().contains("cannot end while");
        assert_eq!((says_so, outcome.is_success()), (is_stuck, !is_stuck));
    }
    Ok(())
}

pub async fn a_circle_of_waits_through_other_jobs_is_an_error(rig: &mut Rig) -> Result {
    // Each run awaits a run of the next job on its path.
    let job = |key: &str| {
        JobSpec::new(key, |ctx| async move {
            let path: String = ctx.data().require("path")?;
            if let Some((next, rest)) = path.split_at_checked(1) {
                let mut next = RunRequest::new(next).data([("path", rest)]);
                if rest == "!" {
                    let mut last = ctx.run_id();
                    for _ in 0..20 {
                        let between = RunRequest::new("f").after([last]);
                        last = ctx.scheduler().enqueue(between).await?.id();
                    }
                    next = next.after([last]);
                }
                let outcome = ctx.scheduler().enqueue(next).await?.outcome().await?;
                anyhow::ensure!(outcome.is_success(), "{outcome}");
            }
            Ok(())
        })
    };
    let limited = [("a", 1), ("b", 1), ("c", 1), ("d", 2)];
    let limited = limited.map(|(key, limit)| job(key).max_concurrency(limit));
    rig.start(limited.into_iter().chain([job("f")])).await?;
    let cases = [("a", "fba", true), ("d", "cd", false), ("f", "f!", true)];
    let requests = cases.map(|(job, path, _)| RunRequest::new(job).data([("path", path)]));
    let runs = rig.scheduler.enqueue_many(requests).await?;
    for (run, (_, path, is_stuck)) in runs.iter().zip(cases) {
        let outcome = run.outcome().await?;
        let says_so = outcome.to_string().contains("cannot end while");
        assert_eq!(
            (says_so, outcome.is_success()),
            (is_stuck, !is_stuck),
            "{path}"
        );
    }
    Ok(())
}

pub async fn a_job_can_call_the_throttle_that_it_names(rig: &mut Rig) -> Result {
    let (all, calls) = (
        Throttle::new(Limits::new().max_concurrency(2))?,
        Gauge::default(),
    );
    rig.scheduler.register_throttle("all", all.clone())?;
    rig.scheduler
        .register_throttle("part", all.child(Limits::new())?)?;
    let job = |key: &str| {
        let work = with_state((all.clone(), calls.clone()), |(all, calls), _| async move {
            let call = || all.run(calls.occupy(ms(5)));
            tokio::try_join!(call(), call(), call())?;
            Ok(())
        });
        JobSpec::new(key, work)
    };
    rig.start([job("a").throttle("all"), job("b").throttle("part")])
        .await?;
    for run in rig.scheduler.enqueue_many(["a", "b"].repeat(5)).await? {
        assert_eq!(run.outcome().await?, Outcome::Succeeded);
    }
    assert_eq!(calls.peak(), 2);
    Ok(())
}

pub async fn a_run_that_has_given_up_its_permit_blocks_no_child(rig: &mut Rig) -> Result {
    let api = Throttle::new(Limits::new().max_concurrency(1))?;
    rig.scheduler.register_throttle("api", api.clone())?;
    let runtime = tokio::runtime::Handle::current();
    let parent = blocking(move |ctx| {
        runtime.block_on(async {
            api.run(async {}).await?;
            api.pause_for(ms(4500));
            ctx.scheduler().enqueue("child").await?.outcome().await?;
            Ok(())
        })
    });
    rig.start([JobSpec::new("a", parent), idle("child")].map(|job| job.throttle("api")))
        .await?;
    assert_eq!(
        rig.scheduler.enqueue("a").await?.outcome().await?,
        Outcome::Succeeded
    );
    Ok(())
}

pub async fn a_circle_through_an_ordered_partition_is_an_error(rig: &mut Rig) -> Result {
    let parent = JobSpec::new("parent", |ctx| async move {
        let request = RunRequest::new("ordered").partition("p");
        let requests = [request.clone().after([ctx.run_id()]), request];
        let waited = ctx.scheduler().enqueue_many(requests).await?[1]
            .outcome()
            .await;
        anyhow::ensure!(matches!(waited, Err(SchedulerError::WouldDeadlock(_))));
        Ok(())
    });
    rig.start([parent, idle("ordered").ordered_per_partition()])
        .await?;
    let outcome = rig.scheduler.enqueue("parent").await?.outcome().await?;
    assert_eq!(outcome, Outcome::Succeeded);
    Ok(())
}
