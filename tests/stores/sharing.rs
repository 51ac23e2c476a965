//! How a node shares its room among jobs, and the work among nodes.

use hostling::Result;
use hostling::scheduler::{JobSpec, RunRequest, Trigger};
use hostling::throttle::{Limits, Priority, Rate, Throttle};

use crate::conformance::rig::{HOUR, Rig, idle, ms, watched};
use crate::fixture::Fixture;
use crate::support::{Gauge, Log, eventually, on_both_databases};

on_both_databases!(
    slow_runs_spread_over_the_nodes,
    no_backlog_starves_another_jobs_ticks,
    a_node_claims_no_more_than_its_limit,
    an_urgent_run_overtakes_a_backlog,
    runs_fetched_ahead_go_back_when_their_job_turns_slow,
    each_run_sees_what_the_one_before_saved,
    every_one_of_many_busy_jobs_has_its_turn,
    short_runs_are_fetched_ahead_when_jobs_outnumber_slots,
    many_less_urgent_jobs_do_not_slow_an_urgent_backlog,
);

async fn slow_runs_spread_over_the_nodes(fixture: &Fixture) -> Result {
    let (job, _runs) = watched("a");
    let nodes = [
        fixture.mortal_node([job.clone()]).await?,
        fixture.mortal_node([job]).await?,
    ];
    nodes[0].scheduler.enqueue_many(["a"; 400]).await?;
    nodes[0].until("a", |job| job.running == 400).await?;
    let nodes = nodes[0].scheduler.overview().await?.nodes;
    assert!(nodes.iter().all(|node| node.runs > 100), "{nodes:?}");
    Ok(())
}

async fn no_backlog_starves_another_jobs_ticks(fixture: &Fixture) -> Result {
    let ((slow, _slow), (limited, _limited)) = (watched("slow"), watched("limited"));
    let mut node = Rig::new(fixture.store());
    let hourly = Throttle::new(Limits::new().rate(Rate::new(1, HOUR)))?;
    node.scheduler.register_throttle("hourly", hourly)?;
    node.start([
        slow,
        limited.max_concurrency(900),
        idle("throttled").throttle("hourly"),
    ])
    .await?;
    for job in ["slow", "limited", "throttled"] {
        node.scheduler.enqueue_many([job; 1000]).await?;
        node.until(job, |job| job.running + job.counts.succeeded > 0)
            .await?;
    }
    node.scheduler
        .add_job(idle("ticks").trigger(Trigger::every(ms(10))))
        .await?;
    node.until("ticks", |job| job.counts.succeeded >= 5).await?;
    assert!(node.scheduler.overview().await?.nodes[0].runs <= 512);
    assert!(fixture.client().job("throttled").await?.unwrap().running <= 2);
    Ok(())
}

async fn a_node_claims_no_more_than_its_limit(fixture: &Fixture) -> Result {
    let (job, mut runs) = watched("a");
    let node = fixture.node([job]).await?;
    node.scheduler.max_concurrency(3)?;
    node.scheduler.enqueue_many(["a"; 20]).await?;
    let _running = [runs.next().await, runs.next().await, runs.next().await];
    tokio::time::sleep(ms(300)).await;
    assert_eq!(node.scheduler.overview().await?.nodes[0].runs, 3);
    Ok(())
}

async fn an_urgent_run_overtakes_a_backlog(fixture: &Fixture) -> Result {
    let order = Log::new();
    let job = |key: &'static str| {
        let order = order.clone();
        JobSpec::new(key, move |_| {
            order.add(key);
            async {
                tokio::time::sleep(ms(1)).await;
                Ok(())
            }
        })
    };
    let node = fixture.node([job("bulk"), job("urgent")]).await?;
    node.scheduler.max_concurrency(1)?;
    node.scheduler.enqueue_many(vec!["bulk"; 20_000]).await?;
    order.reaches(50).await;
    let urgent = RunRequest::new("urgent").priority(Priority::HIGHEST);
    node.scheduler.enqueue(urgent).await?.outcome().await?;
    assert!(order.all().iter().position(|key| *key == "urgent") < Some(10_000));
    Ok(())
}

async fn runs_fetched_ahead_go_back_when_their_job_turns_slow(fixture: &Fixture) -> Result {
    let job = JobSpec::new("a", |ctx| async move {
        if ctx.data().require::<u32>("n")? >= 2000 {
            ctx.token().cancelled().await;
        }
        Ok(())
    });
    let node = fixture.node([job]).await?;
    let requests = (0..6000).map(|n| RunRequest::new("a").data([("n", n)]));
    node.scheduler.enqueue_many(requests).await?;
    node.until("a", |job| {
        job.running >= 256 && job.counts.succeeded >= 1000
    })
    .await?;
    eventually(async || Ok(node.scheduler.overview().await?.nodes[0].runs <= 512)).await
}

async fn each_run_sees_what_the_one_before_saved(fixture: &Fixture) -> Result {
    let job = JobSpec::new("a", |ctx| async move {
        Ok(ctx.save("count", ctx.data().require::<u32>("count")? + 1)?)
    });
    let node = fixture.node([job.data([("count", 0)])]).await?;
    node.scheduler.max_concurrency(1)?;
    node.scheduler.enqueue_many(["a"; 500]).await?;
    let job = node.until("a", |job| job.counts.succeeded == 500).await?;
    assert_eq!(job.data.require::<u32>("count")?, 500);
    Ok(())
}

async fn every_one_of_many_busy_jobs_has_its_turn(fixture: &Fixture) -> Result {
    let keys = Vec::from_iter((0..1200).map(|number| format!("job-{number:04}")));
    let gauge = Gauge::default();
    let mut node = Rig::new(fixture.store());
    node.scheduler.max_concurrency(100)?;
    for key in &keys {
        node.scheduler.add_job(gauge.job(key, ms(10))).await?;
    }
    node.scheduler
        .enqueue_many(keys.iter().cycle().take(20 * keys.len()))
        .await?;
    node.start([]).await?;
    node.until("job-1199", |job| job.counts.succeeded > 0)
        .await?;
    assert!(node.scheduler.job("job-0000").await?.unwrap().waiting > 0);
    assert!(gauge.peak() <= 100);
    Ok(())
}

async fn short_runs_are_fetched_ahead_when_jobs_outnumber_slots(fixture: &Fixture) -> Result {
    let keys = Vec::from_iter((0..200).map(|number| format!("job-{number}")));
    let mut node = Rig::new(fixture.store());
    node.scheduler.max_concurrency(20)?;
    for key in &keys {
        node.scheduler.add_job(idle(key)).await?;
    }
    node.scheduler
        .enqueue_many(keys.iter().cycle().take(10_000))
        .await?;
    node.start([]).await?;
    fixture
        .until("NOT EXISTS (SELECT 1 FROM hostling_run)")
        .await?;
    // Claiming only for the free slots would take 500 transactions or more.
    let transactions = "SELECT count(DISTINCT ended_at) FROM hostling_finished";
    let transactions = fixture.number(transactions).await;
    assert!((1..200).contains(&transactions), "{transactions}");
    Ok(())
}

async fn many_less_urgent_jobs_do_not_slow_an_urgent_backlog(fixture: &Fixture) -> Result {
    let keys = Vec::from_iter((0..100).map(|number| format!("job-{number}")));
    let gauge = Gauge::default();
    let jobs = keys.iter().map(|key| gauge.job(key, ms(60)));
    let node = fixture.node(jobs.chain([idle("urgent")])).await?;
    node.scheduler.max_concurrency(20)?;
    node.scheduler
        .enqueue_many(keys.iter().cycle().take(5000))
        .await?;
    node.until("job-99", |job| job.counts.succeeded > 1).await?;
    let urgent = RunRequest::new("urgent").priority(Priority::HIGHEST);
    node.scheduler.enqueue_many(vec![urgent; 10_000]).await?;
    node.until("urgent", |job| job.counts.succeeded == 10_000)
        .await?;
    let transactions = "SELECT count(DISTINCT ended_at) FROM hostling_finished
        WHERE job_id = (SELECT id FROM hostling_job WHERE key = 'urgent')";
    let transactions = fixture.number(transactions).await;
    assert!((1..200).contains(&transactions), "{transactions}");
    Ok(())
}
