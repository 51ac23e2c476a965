//! While a snapshot is open, PostgreSQL keeps every dead row. Work that follows must not read them.

use std::collections::BTreeMap;

use hostling::Result;
use hostling::cluster::ClusterThrottle;
use hostling::jiff::Timestamp;
use hostling::retry::{Backoff, Retry};
use hostling::scheduler::{JobSpec, Query, RunRequest, Scheduler, Trigger, Unique};
use hostling::sqlx::{Connection, Executor, PgConnection, query_as};
use hostling::throttle::{Limits, Priority};

use crate::conformance::rig::{HOUR, idle, ms};
use crate::fixture::Fixture;
use crate::server::Server;

const RUNS: usize = 10_000;
const ROUNDS: usize = 200;

#[derive(Debug)]
struct Reads {
    entries: usize,
    each_scan: usize,
    /// Of its table's rows, in a way that adds no entry. A lookup then passes each version.
    rewrites: usize,
}

/// Does the work under a snapshot, and gives what was read of each index.
async fn reads_of(
    jobs: impl IntoIterator<Item = JobSpec>,
    work: impl AsyncFnOnce(&Scheduler, &Fixture) -> Result,
) -> Result<BTreeMap<String, Reads>> {
    let server = Server::start()?;
    let fixture = server.fixture()?;
    let node = fixture.node(jobs).await?;
    let mut pin = PgConnection::connect(&fixture.url).await?;
    pin.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        .await?;
    work(&node.scheduler, &fixture).await?;
    // A connection reports what it has read when it closes.
    node.host.stop().await?;
    fixture
        .until("(SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend') = 2")
        .await?;
    let reads =
        "SELECT indexrelname::text, idx_tup_read, idx_scan, pg_stat_get_tuples_hot_updated(relid)
        FROM pg_stat_user_indexes WHERE idx_scan > 0";
    let reads: Vec<(String, i64, i64, i64)> = query_as(reads).fetch_all(&mut pin).await?;
    Ok(BTreeMap::from_iter(reads.into_iter().map(
        |(index, entries, scans, rewrites)| {
            let (entries, each_scan) = (entries as usize, (entries / scans) as usize);
            let rewrites = rewrites as usize;
            (
                index,
                Reads {
                    entries,
                    each_scan,
                    rewrites,
                },
            )
        },
    )))
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn claims_pass_over_the_runs_that_have_gone_before() -> Result {
    let _watchdog = crate::watchdog::start();
    let requests = [RunRequest::new("a"), RunRequest::new("a").partition("p")];
    let reads = reads_of([idle("a")], async |scheduler, _| {
        let later = vec![RunRequest::new("a").delay(HOUR); ROUNDS];
        let old = scheduler.enqueue_many(later).await?;
        for request in &requests {
            let runs = scheduler.enqueue_many(vec![request.clone(); RUNS]).await?;
            runs[RUNS - 1].outcome().await?;
        }
        for old in old {
            for request in &requests {
                scheduler.enqueue(request.clone()).await?.outcome().await?;
            }
            scheduler
                .reschedule(old.id(), Timestamp::UNIX_EPOCH)
                .await?;
            old.outcome().await?;
        }
        Ok(())
    });
    let reads = reads.await?;
    for (index, most) in [
        ("hostling_run_queue", RUNS / 20),
        ("hostling_run_turn", RUNS / 20),
        ("hostling_turn_owner", ROUNDS / 20),
        ("hostling_turn_order", ROUNDS / 20),
    ] {
        assert!(reads[index].each_scan < most, "{reads:#?}");
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn most_looks_for_dependencies_pass_over_those_that_have_been_judged() -> Result {
    let _watchdog = crate::watchdog::start();
    let reads = reads_of([idle("a")], async |scheduler, _| {
        for runs in [RUNS].into_iter().chain([1; ROUNDS]) {
            let first = RunRequest::new("a").delay(HOUR);
            let first = scheduler.enqueue(first).await?.id();
            let next = vec![RunRequest::new("a").after([first]); runs];
            let next = scheduler.enqueue_many(next).await?;
            scheduler.force(first).await?;
            next[runs - 1].outcome().await?;
        }
        Ok(())
    });
    let reads = &reads.await?["hostling_dependency_marked"];
    assert!(reads.each_scan < RUNS / 2, "{reads:?}");
    Ok(())
}

/// With statistics that show almost no live rows, which make bad plans look cheap.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn one_run_after_another_of_every_kind_reads_no_more_each_time() -> Result {
    let _watchdog = crate::watchdog::start();
    let retried = JobSpec::new("retried", |ctx| async move {
        ctx.step("one", async { Ok(1) }).await?;
        ctx.save("last", ctx.run_id().to_string())?;
        anyhow::ensure!(ctx.attempt() > 1, "no luck");
        Ok(())
    });
    let jobs = [
        idle("a").per_partition(Limits::new().max_concurrency(1)),
        retried.retry(Retry::times(1).backoff(Backoff::fixed(ms(1)))),
        idle("ordered").ordered_per_partition(),
        idle("ticks").trigger(Trigger::every(ms(20))),
    ];
    let reads = reads_of(jobs, async |scheduler, fixture| {
        let limits = Limits::new().max_concurrency(1);
        let throttle = ClusterThrottle::register(scheduler, "api", limits)?;
        for round in 0..ROUNDS {
            if round % 50 == 0 {
                fixture.execute("ANALYZE").await;
            }
            let large = RunRequest::new("retried").data([("text", "x".repeat(1000))]);
            let runs = scheduler.enqueue_many([
                RunRequest::new("a").delay(HOUR),
                RunRequest::new("a").partition("p"),
                RunRequest::new("a").partition("p"),
                RunRequest::new("a")
                    .partition("p")
                    .priority(Priority::HIGHEST),
                RunRequest::new("ordered").partition("p"),
                RunRequest::new("a").unique("key", Unique::Replace),
                large.idempotency_key(round.to_string()),
            ]);
            let runs = Vec::from_iter(runs.await?.iter().map(|run| run.id()));
            let last = RunRequest::new("a").after_any_ending(runs.iter().copied());
            let last = scheduler.enqueue(last).await?;
            scheduler.cancel(runs[0]).await?;
            throttle.run(last.outcome()).await??;
        }
        Ok(())
    });
    let mut reads = reads.await?;
    assert!(
        reads.values().all(|it| it.rewrites < ROUNDS / 4),
        "{reads:#?}"
    );
    // These are read from a recent epoch or time on, or in full for a fixed share of the time.
    let bounded = ["_claimed", "_turn_owner", "_due", "_marked"];
    reads.retain(|index, _| !bounded.iter().any(|it| index.ends_with(it)));
    assert!(reads.len() > 15, "{reads:#?}");
    assert!(reads["hostling_batch_pkey"].entries < 10 * ROUNDS * ROUNDS);
    reads.retain(|_, it| it.each_scan > ROUNDS / 4);
    assert!(reads.is_empty(), "{reads:#?}");
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn listings_and_new_nodes_pass_over_the_runs_that_have_gone_before() -> Result {
    let _watchdog = crate::watchdog::start();
    let reads = reads_of([idle("a")], async |scheduler, fixture| {
        scheduler.enqueue(RunRequest::new("a").delay(HOUR)).await?;
        for request in [RunRequest::new("a"), RunRequest::new("a").partition("p")] {
            let runs = scheduler.enqueue_many(vec![request; RUNS]).await?;
            runs[RUNS - 1].outcome().await?;
        }
        // A node that starts takes in what the log has.
        let first = fixture.node([]).await?;
        let is_taken_in = "(SELECT count(*) FROM hostling_total WHERE kind = -2) > 0";
        fixture.until(is_taken_in).await?;
        first.host.stop().await?;
        for _ in 0..ROUNDS / 4 {
            let node = fixture.node([]).await?;
            assert_eq!(node.scheduler.jobs(Query::all()).await?.len(), 1);
            assert_eq!(node.scheduler.overview().await?.jobs, 1);
            assert_eq!(node.scheduler.runs(Query::all().limit(5)).await?.len(), 5);
            node.host.stop().await?;
        }
        Ok(())
    });
    let mut reads = reads.await?;
    // Two epochs of batches this large have all the runs.
    reads.remove("hostling_run_claimed");
    assert!(
        reads.values().all(|it| it.entries < 30 * RUNS),
        "{reads:#?}"
    );
    Ok(())
}
