//! Partitions, unique keys, dependencies and steps, across nodes, crashes and users' transactions.

use hostling::Result;
use hostling::jiff::Timestamp;
use hostling::scheduler::{
    JobSpec, Outcome, Query, Retention, RunId, RunRequest, RunState, Scheduler, SchedulerError,
    Unique, with_state,
};
use hostling::sqlx::{Connection, Executor, PgConnection, SqliteConnection};
use hostling::throttle::{Limits, Rate};

use crate::conformance::after::{Join, after, join};
use crate::conformance::partitions::{at_once, of};
use crate::conformance::rig::{HOUR, Rig, idle, ms, watched, watched_past_its_token};
use crate::conformance::typed::{Repeat, repeat, repeating};
use crate::conformance::unique::version;
use crate::fixture::Fixture;
use crate::support::{Gauge, LEASE, Log, eventually, on_both_databases};

on_both_databases!(
    partition_limits_hold_across_nodes_and_leave_nothing_behind,
    a_permit_lasts_as_long_as_its_run_and_goes_with_its_node,
    a_client_enqueues_first_and_reads_progress_and_results,
    steps_survive_a_crash_and_a_node_that_lost_the_run_cannot_write,
    what_a_run_depends_on_outlasts_retention,
    a_unique_request_that_is_rolled_back_makes_no_duplicate,
    a_transaction_replaces_a_run_when_it_commits,
    a_committed_request_does_not_undo_a_later_cancel,
    a_unique_key_has_rows_for_as_long_as_it_has_a_run,
    failures_of_one_unique_key_leave_no_dependencies,
    a_failed_run_expires_once_its_dependent_is_cancelled,
);

/// A user's transaction.
enum Transaction {
    Sqlite(SqliteConnection),
    Postgres(PgConnection),
}

impl Transaction {
    async fn begin(fixture: &Fixture) -> Result<Self> {
        let mut transaction = match fixture.is_sqlite() {
            true => Self::Sqlite(SqliteConnection::connect(&fixture.url).await?),
            false => Self::Postgres(PgConnection::connect(&fixture.url).await?),
        };
        transaction.execute("BEGIN").await?;
        Ok(transaction)
    }

    async fn execute(&mut self, statement: &'static str) -> Result {
        match self {
            Self::Sqlite(connection) => _ = connection.execute(statement).await?,
            Self::Postgres(connection) => _ = connection.execute(statement).await?,
        }
        Ok(())
    }

    async fn enqueue(&mut self, scheduler: &Scheduler, request: RunRequest) -> Result<RunId> {
        Ok(match self {
            Self::Sqlite(connection) => scheduler.enqueue_in(connection, [request]).await?[0],
            Self::Postgres(connection) => scheduler.enqueue_in(connection, [request]).await?[0],
        })
    }
}

async fn partition_limits_hold_across_nodes_and_leave_nothing_behind(fixture: &Fixture) -> Result {
    let gauges: [Gauge; 3] = Default::default();
    let work = with_state(gauges.clone(), |gauges, ctx| async move {
        gauges[ctx.partition().unwrap().parse::<usize>()?]
            .occupy(ms(60))
            .await;
        Ok(())
    });
    let job = JobSpec::new("a", work).per_partition(at_once(2));
    let paced = idle("paced").per_partition(Limits::new().rate(Rate::per_second(20)));
    let mut nodes = Vec::new();
    for _ in 0..3 {
        nodes.push(fixture.node([job.clone(), paced.clone()]).await?);
    }
    let began = Timestamp::now();
    for (number, node) in nodes.iter().cycle().take(21).enumerate() {
        let paced = RunRequest::new("paced").partition("p");
        let requests = [of(&(number % 3).to_string()), of("0"), paced];
        node.scheduler.enqueue_many(requests).await?;
    }
    nodes[0]
        .until("paced", |job| job.counts.succeeded == 21)
        .await?;
    assert!(Timestamp::now() >= began + ms(1000));
    nodes[0]
        .until("a", |job| job.counts.succeeded == 42)
        .await?;
    assert_eq!(gauges.iter().map(Gauge::peak).max(), Some(2));
    eventually(async || Ok(fixture.number("SELECT count(*) FROM hostling_turn").await == 0)).await
}

async fn a_permit_lasts_as_long_as_its_run_and_goes_with_its_node(fixture: &Fixture) -> Result {
    let ordered = |(job, runs): (JobSpec, _)| (job.ordered_per_partition(), runs);
    let (job, mut first_runs) = ordered(watched_past_its_token("a"));
    let (other, mut runs) = ordered(watched("a"));
    let first = fixture.mortal_node([job]).await?;
    let both = first.scheduler.enqueue_many([of("p"), of("p")]).await?;
    let running = first_runs.next().await;
    let _second = fixture.mortal_node([other]).await?;
    // An idle node asks its database once a second.
    tokio::time::sleep(LEASE + ms(2000)).await;
    assert!(runs.none_begins().await && first_runs.none_begins().await);
    drop(first);
    for run in both {
        assert_eq!(runs.pass().await.run_id(), run.id());
    }
    drop(running);
    Ok(())
}

async fn a_client_enqueues_first_and_reads_progress_and_results(fixture: &Fixture) -> Result {
    let client = fixture.client();
    let first = client.enqueue(repeating("a", 2)).await?.id();
    let mut transaction = Transaction::begin(fixture).await?;
    let last = RunRequest::of(&Join { first }).after([first]);
    let last = transaction.enqueue(&client, last).await?;
    transaction.execute("COMMIT").await?;
    assert_eq!(client.overview().await?.orphaned_runs, 2);

    let (slow, mut runs) = watched("slow");
    let _node = fixture.node([repeat(), join(), slow]).await?;
    assert_eq!(
        client.result::<Join>(last).await?,
        ("aa".into(), "aa".into())
    );
    let run = client.enqueue("slow").await?.id();
    let begun = runs.next().await;
    for done in [0, 7] {
        begun.ctx.set_progress(done, 9);
        let seen = async || anyhow::Ok(client.run(run).await?.and_then(|it| it.progress));
        eventually(async || Ok(seen().await?.is_some_and(|it| it.done == done))).await?;
    }
    Ok(())
}

async fn steps_survive_a_crash_and_a_node_that_lost_the_run_cannot_write(
    fixture: &Fixture,
) -> Result {
    let ((job, mut first_runs), (other, mut runs)) = (watched("a"), watched("a"));
    let first = fixture.node([job]).await?;
    first.scheduler.enqueue("a").await?;
    let stale = first_runs.next().await;
    stale.ctx.step("charge", async { Ok(1) }).await?;
    stale.ctx.checkpoint("page 2").await?;

    fixture
        .execute("UPDATE hostling_run SET node_id = -1")
        .await;
    let refusal = stale.ctx.checkpoint("page 3").await.unwrap_err();
    assert!(matches!(refusal.downcast()?, SchedulerError::ShutDown));
    drop(first);
    let _second = fixture.node([other]).await?;
    let again = runs.next().await;
    assert_eq!(again.ctx.step("charge", async { Ok(2) }).await?, 1);
    assert_eq!(
        again.ctx.last_checkpoint().await?,
        Some(String::from("page 2"))
    );
    Ok(())
}

async fn what_a_run_depends_on_outlasts_retention(fixture: &Fixture) -> Result {
    let node = fixture.node([repeat()]).await?;
    let client = fixture.client();
    let mut ids = Vec::new();
    for text in ["kept", "pruned"] {
        ids.push(client.enqueue(repeating(text, 1)).await?.id());
        client.outcome(ids[ids.len() - 1]).await?;
    }
    let last = RunRequest::of(&Join { first: ids[0] }).after([ids[0]]);
    let last = client.enqueue(last).await?.id();
    node.host.stop().await?;

    let prune = async |retention, jobs| {
        let mut node = Rig::new(fixture.store());
        node.scheduler.retention(retention);
        node.start(jobs).await.map(|()| node)
    };
    let node = prune(Retention::new().max_age(ms(0)), None).await?;
    eventually(async || Ok(client.run(ids[1]).await?.is_none())).await?;
    let forgotten = client.result::<Repeat>(ids[1]).await;
    assert!(matches!(forgotten, Err(SchedulerError::UnknownRun(_))));
    node.scheduler.add_job(join()).await?;
    assert_eq!(client.result::<Join>(last).await?.0, "kept");
    node.host.stop().await?;

    let _node = prune(Retention::new().max_runs(0), None).await?;
    let left =
        "SELECT (SELECT count(*) FROM hostling_finished) + (SELECT count(*) FROM hostling_value)
        + (SELECT count(*) FROM hostling_dependency)";
    eventually(async || Ok(fixture.number(left).await == 0)).await
}

async fn a_unique_request_that_is_rolled_back_makes_no_duplicate(fixture: &Fixture) -> Result {
    let node = fixture.node([idle("a")]).await?;
    let client = fixture.client();
    for (ending, is_duplicate) in [("ROLLBACK", false), ("COMMIT", true)] {
        let request = RunRequest::new("a")
            .unique(ending, Unique::Skip)
            .delay(HOUR);
        let mut transaction = Transaction::begin(fixture).await?;
        let first = transaction.enqueue(&client, request.clone()).await?;
        let end = async {
            tokio::time::sleep(ms(300)).await;
            transaction.execute(ending).await
        };
        let (second, ended) = tokio::join!(node.scheduler.enqueue(request), end);
        let (second, ()) = (second?, ended?);
        assert_eq!(second.is_duplicate(), is_duplicate);
        assert!(!is_duplicate || second.id() == first);
        assert_eq!(node.run(second.id()).await?.state, RunState::Scheduled);
    }
    Ok(())
}

async fn a_transaction_replaces_a_run_when_it_commits(fixture: &Fixture) -> Result {
    let (job, mut runs) = watched("a");
    let client = fixture.client();
    fixture.node([job.clone()]).await?.host.stop().await?;
    let later = |number| version(Unique::Replace, number).delay(HOUR);
    let id = client.enqueue(later(1)).await?.id();
    for (request, ending) in [(later(2), "COMMIT"), (later(3), "ROLLBACK")] {
        let mut transaction = Transaction::begin(fixture).await?;
        assert_eq!(transaction.enqueue(&client, request).await?, id);
        transaction.execute(ending).await?;
    }
    // Whoever comes next applies it first: here a client, and then a node.
    client.enqueue(version(Unique::Skip, 4)).await?;
    assert_eq!(
        client
            .run(id)
            .await?
            .unwrap()
            .data
            .require::<u32>("version")?,
        2
    );
    let mut transaction = Transaction::begin(fixture).await?;
    for request in [version(Unique::Replace, 5), version(Unique::Skip, 6)] {
        transaction.enqueue(&client, request).await?;
    }
    transaction.execute("COMMIT").await?;
    let _node = fixture.node([job]).await?;
    let ran = runs.pass().await;
    assert_eq!((ran.run_id(), ran.data().require("version")?), (id, 5));
    assert_eq!(client.runs(Query::all()).await?.len(), 1);
    Ok(())
}

async fn a_committed_request_does_not_undo_a_later_cancel(fixture: &Fixture) -> Result {
    let (client, later) = (fixture.client(), version(Unique::Replace, 1).delay(HOUR));
    fixture.node([idle("a")]).await?.host.stop().await?;
    let id = client.enqueue(later.clone()).await?.id();
    let mut transaction = Transaction::begin(fixture).await?;
    transaction.enqueue(&client, later).await?;
    transaction.execute("COMMIT").await?;
    client.cancel(id).await?;
    let node = fixture.node([idle("a")]).await?;
    node.scheduler.enqueue("a").await?.outcome().await?;
    assert_eq!(client.overview().await?.waiting, 0);
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn an_open_transaction_holds_up_no_run_and_misses_no_ending() -> Result {
    let _watchdog = crate::watchdog::start();
    let fixture = Fixture::postgres().await;
    let (job, mut runs) = watched("a");
    let node = fixture.node([job.per_partition(at_once(1))]).await?;
    let first = version(Unique::Skip, 1).partition("p").delay(HOUR);
    let first = node.scheduler.enqueue(first).await?;
    let mut transaction = Transaction::begin(&fixture).await?;
    let requests = [
        version(Unique::Skip, 2),
        after([first.id()]).data([("version", 3)]),
        of("p").data([("version", 4)]),
    ];
    for request in requests {
        transaction.enqueue(&node.scheduler, request).await?;
    }
    let typed = transaction
        .enqueue(&node.scheduler, repeating("a", 2))
        .await?;
    node.scheduler.add_job(repeat()).await?;
    node.scheduler.force(first.id()).await?;
    runs.pass().await;
    assert_eq!(first.outcome().await?, Outcome::Succeeded);

    transaction.execute("COMMIT").await?;
    let seen = Log::new();
    for _ in 0..3 {
        seen.add(runs.pass().await.data().require::<u32>("version")?);
    }
    assert_eq!(seen.all().iter().sum::<u32>(), 2 + 3 + 4);
    assert_eq!(node.scheduler.result::<Repeat>(typed).await?, "aa");
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn a_retry_takes_turns_with_transactions_that_have_its_unique_key() -> Result {
    let _watchdog = crate::watchdog::start();
    let server = crate::server::Server::start()?;
    let fixture = server.fixture()?;
    let node = fixture.node([failing("a")]).await?;
    let (scheduler, request) = (&node.scheduler, version(Unique::Skip, 1));
    let failed = scheduler.enqueue(request.clone()).await?;
    failed.outcome().await?;
    scheduler.pause("a").await?;

    for request in [
        request.clone(),
        request.clone().after_any_ending([failed.id()]),
    ] {
        let mut transaction = Transaction::begin(&fixture).await?;
        let next = transaction.enqueue(scheduler, request).await?;
        let commit = async {
            (fixture.until("EXISTS (SELECT FROM pg_locks WHERE NOT granted)")).await?;
            transaction.execute("COMMIT").await
        };
        let (retried, committed) = tokio::join!(scheduler.retry_failed(failed.id()), commit);
        committed?;
        assert!(matches!(retried, Err(SchedulerError::KeyInUse { .. })));
        scheduler.cancel(next).await?;
    }

    let mut transaction = Transaction::begin(&fixture).await?;
    (transaction.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")).await?;
    scheduler.retry_failed(failed.id()).await?;
    let error = transaction.enqueue(scheduler, request.clone()).await;
    let error = error.unwrap_err().downcast::<SchedulerError>()?;
    assert_eq!(error.sqlstate(), Some("40001"));
    transaction.execute("ROLLBACK; BEGIN").await?;
    let next = transaction.enqueue(scheduler, request).await?;
    transaction.execute("COMMIT").await?;
    assert_eq!(node.run(next).await?.after, [failed.id()]);
    Ok(())
}

fn failing(key: &str) -> JobSpec {
    JobSpec::new(key, |_| async { anyhow::bail!("no luck") })
}

async fn failures_of_one_unique_key_leave_no_dependencies(fixture: &Fixture) -> Result {
    let node = fixture.node([failing("a")]).await?;
    for _ in 0..3 {
        let mut transaction = Transaction::begin(fixture).await?;
        let run = (transaction.enqueue(&node.scheduler, version(Unique::Skip, 1))).await?;
        transaction.execute("COMMIT").await?;
        node.until_run(run, RunState::Failed).await?;
    }
    assert_eq!(
        fixture
            .number("SELECT count(*) FROM hostling_dependency")
            .await,
        0
    );
    Ok(())
}

async fn a_failed_run_expires_once_its_dependent_is_cancelled(fixture: &Fixture) -> Result {
    let node = fixture.node([failing("a")]).await?;
    let failed = node.scheduler.enqueue("a").await?;
    failed.outcome().await?;
    let dependent = node.scheduler.enqueue(after([failed.id()])).await?;
    let is_zero = async |count: &str| Ok(fixture.number(count).await == 0);
    eventually(async || is_zero("SELECT count(marked_at) FROM hostling_dependency").await).await?;
    node.scheduler.cancel(dependent.id()).await?;
    node.host.stop().await?;
    (fixture.execute("UPDATE hostling_run SET expires_at = 1")).await;
    let _node = fixture.node([failing("a")]).await?;
    let rows =
        "SELECT (SELECT count(*) FROM hostling_run) + (SELECT count(*) FROM hostling_dependency)";
    eventually(async || is_zero(rows).await).await
}

async fn a_unique_key_has_rows_for_as_long_as_it_has_a_run(fixture: &Fixture) -> Result {
    let (client, later) = (fixture.client(), version(Unique::Skip, 1).delay(HOUR));
    fixture.node([idle("a")]).await?.host.stop().await?;
    let id = client.enqueue(later.clone()).await?.id();
    let prune = async || {
        (fixture.execute("UPDATE hostling_unique_lock SET expires_at = 1")).await;
        let node = fixture.node([idle("a")]).await?;
        (fixture.until("1 NOT IN (SELECT expires_at FROM hostling_unique_lock)")).await?;
        node.host.stop().await?;
        let rows = "SELECT (SELECT count(*) FROM hostling_unique) + (SELECT count(*) FROM hostling_unique_lock)";
        Result::<_>::Ok(fixture.number(rows).await)
    };
    assert_eq!(prune().await?, 2);
    assert_eq!(client.enqueue(later).await?.id(), id);
    client.cancel(id).await?;
    assert_eq!(prune().await?, 0);
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn a_transaction_whose_snapshot_misses_a_unique_run_has_to_be_tried_again() -> Result {
    let _watchdog = crate::watchdog::start();
    let fixture = Fixture::postgres().await;
    let node = fixture.node([idle("a")]).await?;
    let (scheduler, later) = (&node.scheduler, version(Unique::Skip, 1).delay(HOUR));
    // The key is new the first time, and known the second.
    for _ in 0..2 {
        let mut transaction = Transaction::begin(&fixture).await?;
        (transaction.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ; SELECT 1")).await?;
        let missed = scheduler.enqueue(later.clone()).await?;
        let error = transaction
            .enqueue(scheduler, later.clone())
            .await
            .unwrap_err();
        assert_eq!(
            error.downcast::<SchedulerError>()?.sqlstate(),
            Some("40001")
        );
        transaction.execute("ROLLBACK").await?;
        scheduler.cancel(missed.id()).await?;
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn a_run_that_is_committed_late_holds_up_its_ordered_partition() -> Result {
    let _watchdog = crate::watchdog::start();
    let fixture = Fixture::postgres().await;
    let (job, mut runs) = watched("a");
    let node = fixture.node([job.ordered_per_partition()]).await?;
    // With a key, a request goes in by other statements.
    for late in [of("p"), of("p").unique("key", Unique::Skip)] {
        let mut transaction = Transaction::begin(&fixture).await?;
        let late = transaction
            .enqueue(&node.scheduler, late.delay(HOUR))
            .await?;
        for _ in 0..3 {
            let run = node.scheduler.enqueue(of("p")).await?;
            runs.pass().await;
            run.outcome().await?;
        }
        transaction.execute("COMMIT").await?;
        let next = node.scheduler.enqueue(of("p")).await?.id();
        assert!(runs.none_begins().await);
        node.scheduler.force(late).await?;
        assert_eq!(
            [runs.pass().await.run_id(), runs.pass().await.run_id()],
            [late, next]
        );
    }
    Ok(())
}
