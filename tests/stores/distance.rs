//! Calls that share a transaction, and nodes that claim without looking first.

use std::collections::BTreeSet;

use futures_util::FutureExt;
use futures_util::future::join_all;
use hostling::Result;
use hostling::cluster::ClusterThrottle;
use hostling::jiff::Timestamp;
use hostling::scheduler::{
    JobSpec, Outcome, Query, RunHandle, RunRequest, RunState, SchedulerError, Trigger, with_state,
};
use hostling::sqlx::{Connection, PgConnection};
use hostling::throttle::{Limits, Priority, Rate};

use crate::conformance::rig::{Rig, idle, ms, watched};
use crate::fixture::Fixture;
use crate::proxy::Proxy;
use crate::support::{Gauge, Log, eventually, on_both_databases};

on_both_databases!(
    a_bad_or_dropped_call_leaves_those_beside_it_alone,
    text_that_looks_like_sql_stays_text,
    a_freed_slot_goes_to_the_most_urgent_job,
    jobs_with_large_data_take_turns,
    a_clean_stop_repeats_no_large_run_that_has_succeeded,
    queues_that_others_have_emptied_hold_up_no_run,
    a_wait_that_is_not_polled_holds_up_no_other,
    a_partition_with_two_priorities_has_one_rate_on_two_nodes,
    runs_that_a_client_requests_in_turn_begin_in_that_order,
    scattered_old_runs_go_first_and_within_the_limit,
);

async fn a_bad_or_dropped_call_leaves_those_beside_it_alone(fixture: &Fixture) -> Result {
    let (_node, client) = (fixture.node([idle("a")]).await?, fixture.client());
    client.pause("a").await?;
    let call = async |n: usize| {
        let keyed = RunRequest::new("a").idempotency_key((n / 8).to_string());
        match n % 4 {
            0 => Some(client.enqueue_many(["a", "unknown"]).await),
            1 => client
                .enqueue_many([RunRequest::new("unknown")])
                .now_or_never(),
            _ => Some(client.enqueue_many([keyed]).await),
        }
    };
    let mut new = 0;
    for (n, answer) in join_all((0..200).map(call)).await.into_iter().enumerate() {
        match n % 4 {
            0 => assert!(matches!(answer, Some(Err(SchedulerError::UnknownJob(_))))),
            1 => {}
            _ => new += usize::from(!answer.unwrap()?[0].is_duplicate()),
        }
    }
    assert_eq!((new, client.runs(Query::all()).await?.len()), (25, 25));
    Ok(())
}

async fn text_that_looks_like_sql_stays_text(fixture: &Fixture) -> Result {
    const TEXT: &str = r#"\'); DROP TABLE hostling_run; -- $1 {rows} "{NULL,\"}" é\"#;
    let job = JobSpec::new(TEXT, |_| async { anyhow::bail!(TEXT) });
    let node = fixture
        .node([job.trigger(Trigger::every(ms(100)).name(TEXT))])
        .await?;
    // Long enough for both ways of sending them: before notifications are heard, and after.
    node.until(TEXT, |job| job.counts.failed >= 25).await?;
    for record in node.scheduler.history(TEXT).await? {
        assert_eq!(record.trigger.as_deref(), Some(TEXT));
        assert_eq!(record.outcome, Outcome::Failed(TEXT.into()));
    }
    Ok(())
}

async fn a_freed_slot_goes_to_the_most_urgent_job(fixture: &Fixture) -> Result {
    let (gauge, (low, mut lows)) = (Gauge::default(), watched("low"));
    let keys = ["a", "b", "c"];
    let mut node = Rig::new(fixture.store());
    node.scheduler.max_concurrency(2)?;
    for key in keys {
        node.scheduler
            .add_job(gauge.job(key, ms(5)).max_concurrency(1))
            .await?;
    }
    let urgent = keys.repeat(30).into_iter();
    let urgent = urgent.map(|key| RunRequest::new(key).priority(Priority::HIGHEST));
    node.scheduler.enqueue_many(urgent).await?;
    node.scheduler.add_job(low).await?;
    node.scheduler.enqueue("low").await?;
    node.start([]).await?;
    let _low = lows.next().await;
    let ready = node
        .scheduler
        .runs(Query::all().state(RunState::Ready))
        .await?;
    assert!(ready.iter().all(|run| run.job == ready[0].job), "{ready:?}");
    Ok(())
}

async fn queues_that_others_have_emptied_hold_up_no_run(fixture: &Fixture) -> Result {
    let ((job, mut runs), client) = (watched("a"), fixture.client());
    let keys = Vec::from_iter((0..400).map(|number| format!("gone/{number}")));
    let node = fixture
        .node(keys.iter().map(|key| idle(key)).chain([job]))
        .await?;
    node.scheduler.max_concurrency(1)?;
    client.enqueue("a").await?;
    let running = runs.next().await;
    node.scheduler
        .enqueue_many(keys.iter().map(String::as_str))
        .await?;
    assert_eq!(client.cancel_all(Query::all().group("gone")).await?, 400);
    client.enqueue("a").await?;
    drop(running);
    // At one empty queue a poll, it would take 100 s.
    tokio::time::timeout(ms(30_000), runs.pass()).await?;
    Ok(())
}

async fn jobs_with_large_data_take_turns(fixture: &Fixture) -> Result {
    let (mut node, order) = (Rig::new(fixture.store()), Log::new());
    for key in ["a", "b"] {
        let order = order.clone();
        let job = JobSpec::new(key, move |_| {
            order.add(key);
            async { Ok(()) }
        });
        node.scheduler.add_job(job).await?;
        let request = RunRequest::new(key).data([("text", "x".repeat(500_000))]);
        node.scheduler.enqueue_many(vec![request; 24]).await?;
    }
    node.start([]).await?;
    let first = &order.reaches(20).await[..20];
    assert!(first.contains(&"a") && first.contains(&"b"), "{first:?}");
    Ok(())
}

async fn a_clean_stop_repeats_no_large_run_that_has_succeeded(fixture: &Fixture) -> Result {
    let done = Log::new();
    let job = with_state(done.clone(), |done, ctx| async move {
        done.add(ctx.run_id());
        Ok(())
    });
    let job = JobSpec::new("a", job);
    let first = fixture.node([job.clone()]).await?;
    let request = RunRequest::new("a").data([("text", "x".repeat(500_000))]);
    let runs = fixture.client().enqueue_many(vec![request; 60]).await?;
    done.reaches(10).await;
    first.host.stop().await?;
    let _second = fixture.node([job]).await?;
    for run in &runs {
        assert_eq!(run.outcome().await?, Outcome::Succeeded);
    }
    assert_eq!(done.all().len(), runs.len());
    Ok(())
}

async fn a_wait_that_is_not_polled_holds_up_no_other(fixture: &Fixture) -> Result {
    let ((job, _runs), client) = (watched("long"), fixture.client());
    let _node = fixture.node([job, idle("short")]).await?;
    let long = client.enqueue("long").await?;
    let mut parked = Box::pin(long.outcome());
    assert!(tokio::time::timeout(ms(50), &mut parked).await.is_err());
    let mut enqueues = Vec::from_iter((0..10).map(|_| Box::pin(client.enqueue("short"))));
    enqueues
        .iter_mut()
        .for_each(|enqueue| _ = enqueue.now_or_never());
    assert_eq!(
        client.enqueue("short").await?.outcome().await?,
        Outcome::Succeeded
    );
    Ok(())
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn callers_share_round_trips() -> Result {
    let _watchdog = crate::watchdog::start();
    let fixture = Fixture::postgres().await;
    let _node = fixture.node([idle("a")]).await?;
    let proxy = Proxy::before(&fixture.url, ms(5)).await?;
    let far = Fixture::at(proxy.url.clone());
    let client = far.client();
    eventually(async || {
        let before = proxy.requests();
        client
            .enqueue(RunRequest::new("a").idempotency_key("key"))
            .await?;
        Ok(proxy.requests() == before + 1)
    })
    .await?;

    let before = proxy.requests();
    for run in join_all((0..600).map(|_| client.enqueue("a"))).await {
        run?;
    }
    assert!(proxy.requests() < before + 60);

    let mut node = Rig::new(far.store());
    let api =
        ClusterThrottle::register(&node.scheduler, "api", Limits::new().max_concurrency(2000))?;
    node.start([]).await?;
    let before = proxy.requests();
    let permits = join_all((0..2000).map(|_| api.acquire())).await;
    assert!(permits.iter().all(Result::is_ok) && proxy.requests() < before + 500);
    Ok(())
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn an_open_transaction_holds_up_only_its_own_key_and_its_run_is_not_missed() -> Result {
    let _watchdog = crate::watchdog::start();
    let fixture = Fixture::postgres().await;
    let (node, client) = (fixture.node([idle("a")]).await?, fixture.client());
    let keyed = || RunRequest::new("a").idempotency_key("key");
    let mut connection = PgConnection::connect(&fixture.url).await?;
    let mut tx = connection.begin().await?;
    let early = client.enqueue_in(&mut tx, [keyed()]).await?[0];
    let others = async {
        for run in join_all((0..50).map(|_| client.enqueue("a"))).await {
            run?.outcome().await?;
        }
        anyhow::Ok(tx.commit().await?)
    };
    let duplicates = join_all((0..8).map(|_| client.enqueue(keyed())));
    let (duplicates, committed) = tokio::join!(duplicates, others);
    committed?;
    for duplicate in duplicates {
        assert_eq!(duplicate?.id(), early);
    }
    // Well before the look at the tables that a node takes each minute.
    tokio::time::timeout(ms(20_000), node.until_run(early, RunState::Succeeded)).await?
}

async fn a_partition_with_two_priorities_has_one_rate_on_two_nodes(fixture: &Fixture) -> Result {
    let job = || idle("a").per_partition(Limits::new().rate(Rate::new(1, ms(3_600_000))));
    let (node, _other) = (fixture.node([job()]).await?, fixture.node([job()]).await?);
    let client = fixture.client();
    for round in 0..10 {
        client.pause("a").await?;
        let request = |priority| RunRequest::new("a").partition(round).priority(priority);
        let low = client.enqueue(request(Priority::LOWEST)).await?.id();
        let high = client.enqueue(request(Priority::HIGHEST)).await?;
        client.resume("a").await?;
        high.outcome().await?;
        client.enqueue("a").await?.outcome().await?;
        assert_eq!(node.run(low).await?.state, RunState::Ready);
    }
    Ok(())
}

async fn runs_that_a_client_requests_in_turn_begin_in_that_order(fixture: &Fixture) -> Result {
    let (job, mut runs) = watched("a");
    let (_node, client) = (
        fixture.node([job.max_concurrency(1)]).await?,
        fixture.client(),
    );
    let (mut requested, mut begun) = (Vec::new(), Vec::new());
    let request = async {
        for gap in (0..200).map(|number| ms(number % 5)) {
            // Some come so soon after another that they send no notification.
            tokio::time::sleep(gap).await;
            requested.push(client.enqueue("a").await.unwrap().id());
        }
    };
    let begin = async {
        for _ in 0..200 {
            begun.push(runs.pass().await.run_id());
        }
    };
    tokio::join!(request, begin);
    assert_eq!(begun, requested);
    Ok(())
}

async fn scattered_old_runs_go_first_and_within_the_limit(fixture: &Fixture) -> Result {
    let (job, mut runs) = watched("a");
    let node = fixture.node([job.max_concurrency(3)]).await?;
    node.scheduler.pause("a").await?;
    let later = vec![RunRequest::new("a").delay(ms(3_600_000)); 24];
    let mut old = node.scheduler.enqueue_many(later).await?;
    old.retain(|run| {
        run.id()
            .to_string()
            .parse::<u64>()
            .is_ok_and(|id| id % 3 > 0)
    });
    let new = node.scheduler.enqueue_many(["a"; 2]).await?;
    for run in old.iter().rev() {
        node.scheduler
            .reschedule(run.id(), Timestamp::UNIX_EPOCH)
            .await?;
    }
    node.scheduler.resume("a").await?;
    let mut running = Vec::new();
    for expected in Vec::from_iter(old.iter().chain(&new).map(RunHandle::id)).chunks(3) {
        running.clear();
        for _ in expected {
            running.push(runs.next().await);
        }
        let begun = BTreeSet::from_iter(running.iter().map(|run| run.ctx.run_id()));
        assert!(begun.iter().eq(expected), "{begun:?}");
        assert_eq!(node.scheduler.job("a").await?.unwrap().running, 3);
    }
    Ok(())
}
