//! Singletons and cluster-wide throttles.

use std::time::Instant;

use futures_util::future::try_join_all;
use hostling::cluster::{ClusterThrottle, Singleton};
use hostling::scheduler::{JobSpec, Outcome, Store, with_state};
use hostling::throttle::{Limits, Rate, ThrottleError};
use hostling::{Restart, Result};

use crate::conformance::rig::{HOUR, Rig, ms};
use crate::fixture::Fixture;
use crate::support::{Gauge, LEASE, Log, message, on_both_databases};

on_both_databases!(
    a_singleton_runs_on_one_node_and_is_handed_over,
    a_singleton_fails_over_with_a_greater_token,
    a_singleton_that_fails_can_stand_by_again,
    a_throttles_concurrency_is_cluster_wide,
    a_throttles_rate_is_cluster_wide,
    jobs_share_a_cluster_throttle,
    a_job_can_call_the_cluster_throttle_that_it_names,
    a_dead_nodes_permit_is_freed,
    a_raised_rate_applies_at_once,
    a_job_in_memory_is_stopped_when_its_permit_is_lost,
);

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Term {
    Began(u64),
    Ended(u64),
}

pub async fn node_with_singleton(store: Store, terms: &Log<Term>) -> Result<Rig> {
    let (mut node, terms) = (Rig::new(store), terms.clone());
    node.host
        .add_hosted_service(Singleton::from_fn("poller", move |fence, token| {
            let terms = terms.clone();
            async move {
                terms.add(Term::Began(fence.get()));
                token.cancelled().await;
                terms.add(Term::Ended(fence.get()));
                Ok(())
            }
        }));
    node.start([]).await?;
    Ok(node)
}

async fn a_singleton_runs_on_one_node_and_is_handed_over(fixture: &Fixture) -> Result {
    let terms = Log::new();
    let first = node_with_singleton(fixture.store().lease(HOUR)?, &terms).await?;
    terms.reaches(1).await;
    let second = node_with_singleton(fixture.store(), &terms).await?;
    let third = node_with_singleton(fixture.store(), &terms).await?;
    tokio::time::sleep(ms(500)).await;
    third.host.stop().await?;
    assert_eq!(terms.all(), [Term::Began(1)]);

    first.host.stop().await?;
    assert_eq!(
        terms.reaches(3).await,
        [Term::Began(1), Term::Ended(1), Term::Began(2)]
    );
    Ok(second.host.stop().await?)
}

pub async fn a_singleton_fails_over_with_a_greater_token(fixture: &Fixture) -> Result {
    let terms = Log::new();
    let dies = node_with_singleton(fixture.store().lease(LEASE)?, &terms).await?;
    terms.reaches(1).await;
    let _survives = node_with_singleton(fixture.store().lease(LEASE)?, &terms).await?;
    drop(dies);
    crate::support::eventually(async || Ok(terms.all().contains(&Term::Began(2)))).await
}

async fn a_singleton_that_fails_can_stand_by_again(fixture: &Fixture) -> Result {
    let (mut node, terms) = (Rig::new(fixture.store()), Log::new());
    let log = terms.clone();
    let flaky = Singleton::from_fn("flaky", move |fence, _| {
        log.add(fence.get());
        async move {
            assert!(fence.get() > 1, "the first term goes wrong");
            Ok(())
        }
    });
    node.host
        .add_hosted_service(flaky)
        .restart(Restart::on_failure());
    node.start([]).await?;
    assert_eq!(terms.reaches(2).await, [1, 2]);
    Ok(node.host.stop().await?)
}

async fn node_with_throttle(store: Store, limits: &Limits) -> Result<(Rig, ClusterThrottle)> {
    let mut node = Rig::new(store);
    let throttle = ClusterThrottle::register(&node.scheduler, "api", limits.clone())?;
    node.start([]).await?;
    Ok((node, throttle))
}

async fn a_throttles_concurrency_is_cluster_wide(fixture: &Fixture) -> Result {
    let (limits, gauge, order) = (
        Limits::new().max_concurrency(2),
        Gauge::default(),
        Log::new(),
    );
    let nodes = try_join_all([0, 1].map(|_| node_with_throttle(fixture.store(), &limits))).await?;
    let call = async |number: usize| {
        nodes[number % 2].1.run(gauge.occupy(ms(50))).await?;
        order.add(number % 2);
        Result::<()>::Ok(())
    };
    try_join_all((0..40).map(call)).await?;
    assert!(gauge.peak() <= 2);
    let early = &order.all()[..20];
    assert!(
        early.contains(&0) && early.contains(&1),
        "the nodes take turns: {early:?}"
    );
    Ok(())
}

async fn a_throttles_rate_is_cluster_wide(fixture: &Fixture) -> Result {
    let limits = Limits::new().rate(Rate::per_second(20));
    let nodes = try_join_all([0; 3].map(|_| node_with_throttle(fixture.store(), &limits))).await?;
    let began = Instant::now();
    let calls = (0..21).map(|number| nodes[number % 3].1.run(async { began.elapsed() }));
    let mut starts = try_join_all(calls).await?;
    starts.sort();
    assert!((starts.iter().zip(0..)).all(|(&start, earlier)| start >= ms(50) * earlier));
    Ok(())
}

async fn jobs_share_a_cluster_throttle(fixture: &Fixture) -> Result {
    let (limits, gauge, mut nodes) = (
        Limits::new().max_concurrency(1),
        Gauge::default(),
        Vec::new(),
    );
    for key in ["a", "b"] {
        let (node, _) = node_with_throttle(fixture.store(), &limits).await?;
        node.scheduler
            .add_job(gauge.job(key, ms(20)).throttle("api"))
            .await?;
        nodes.push(node);
    }
    for run in fixture.client().enqueue_many(["a", "b"].repeat(10)).await? {
        assert!(run.outcome().await?.is_success());
    }
    assert_eq!(gauge.peak(), 1);
    Ok(())
}

async fn a_job_can_call_the_cluster_throttle_that_it_names(fixture: &Fixture) -> Result {
    let limits = Limits::new().max_concurrency(2);
    let (began, mut nodes) = (Log::new(), Vec::new());
    for key in ["a", "b"] {
        let (node, api) = node_with_throttle(fixture.store(), &limits).await?;
        let work = with_state((api, began.clone()), |(api, began), _| async move {
            began.add(());
            began.reaches(2).await;
            Ok(api.run(async {}).await?)
        });
        node.scheduler
            .add_job(JobSpec::new(key, work).throttle("api"))
            .await?;
        nodes.push(node);
    }
    for run in fixture.client().enqueue_many(["a", "b"]).await? {
        assert_eq!(run.outcome().await?, Outcome::Succeeded);
    }
    Ok(())
}

async fn a_dead_nodes_permit_is_freed(fixture: &Fixture) -> Result {
    let (limits, store) = (
        Limits::new().max_concurrency(1),
        fixture.store().lease(LEASE)?,
    );
    let (dies, held) = node_with_throttle(store.clone(), &limits).await?;
    let (_survives, waits) = node_with_throttle(store, &limits).await?;
    let permit = held.acquire().await?;
    drop(dies);
    permit.lost().await;
    Ok(waits.run(async {}).await?)
}

async fn a_raised_rate_applies_at_once(fixture: &Fixture) -> Result {
    let slow = Limits::new().rate(Rate::new(100, HOUR).burst(20));
    let (node, throttle) = node_with_throttle(fixture.store(), &slow).await?;
    try_join_all([0; 20].map(|_| throttle.run(async {}))).await?;
    node.host.stop().await?;

    // Under the old rate, the burst takes twelve minutes to earn back.
    let fast = Limits::new().rate(Rate::per_second(1000));
    let (_node, throttle) = node_with_throttle(fixture.store(), &fast).await?;
    let answers = try_join_all([1; 30].map(|it| throttle.run(async move { it }))).await?;
    assert_eq!(answers, [1; 30]);
    Ok(())
}

async fn a_job_in_memory_is_stopped_when_its_permit_is_lost(fixture: &Fixture) -> Result {
    let (limits, steps) = (Limits::new().max_concurrency(1), Log::new());
    let (node, _) = node_with_throttle(fixture.store().lease(LEASE)?, &limits).await?;
    let log = steps.clone();
    let stubborn = JobSpec::new("a", move |ctx| {
        let log = log.clone();
        async move {
            log.add("began");
            ctx.token().cancelled().await;
            log.add("asked to stop");
            std::future::pending().await
        }
    });
    node.scheduler
        .add_job(stubborn.durable(false).throttle("api"))
        .await?;
    let run = node.scheduler.enqueue("a").await?;
    steps.reaches(1).await;
    fixture.execute("DELETE FROM hostling_node").await;
    assert_eq!(steps.reaches(3).await, ["began", "asked to stop", "began"]);
    assert_eq!(
        node.run(run.id()).await?.attempts[0].outcome,
        Outcome::Cancelled
    );
    Ok(())
}

#[tokio::test]
async fn a_host_without_a_database_is_a_cluster_of_one() -> Result {
    let _watchdog = crate::watchdog::start();
    let terms = Log::new();
    let node = node_with_singleton(Store::default(), &terms).await?;
    let throttle =
        ClusterThrottle::register(&node.scheduler, "api", Limits::new().max_concurrency(1))?;
    let gauge = Gauge::default();
    try_join_all([0; 3].map(|_| throttle.run(gauge.occupy(ms(5))))).await?;
    assert_eq!(
        (gauge.peak(), terms.reaches(1).await),
        (1, vec![Term::Began(1)])
    );
    node.host.stop().await?;
    assert_eq!(throttle.run(async {}).await, Err(ThrottleError::Stopped));
    Ok(())
}

#[test]
fn a_limit_that_would_hold_for_one_node_only_is_refused() {
    let scheduler = hostling::Host::new().scheduler();
    let refused = ClusterThrottle::register(&scheduler, "api", Limits::new().spacing(HOUR));
    assert!(message(refused.unwrap_err()).contains("only `max_concurrency` and `rate`"));
}
