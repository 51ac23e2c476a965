//! While a snapshot is open, PostgreSQL keeps every dead row. Work that follows must not read them.

use hostling::Result;
use hostling::cluster::ClusterThrottle;
use hostling::jiff::Timestamp;
use hostling::scheduler::{JobSpec, RunRequest, Scheduler, Trigger};
use hostling::sqlx::{Connection, Executor, PgConnection};
use hostling::throttle::Limits;

use crate::conformance::rig::{idle, ms};
use crate::server::Server;
use crate::support::eventually;

const RUNS: usize = 10_000;
const LATER_CALLS: usize = 200;

/// Does the work under a snapshot. Gives how many entries an average scan read, of each index.
async fn entries_read<const N: usize>(
    job: JobSpec,
    indexes: [&str; N],
    work: impl AsyncFnOnce(&Scheduler) -> Result,
) -> Result<[usize; N]> {
    let server = Server::start()?;
    let fixture = server.fixture()?;
    let node = fixture.node([job]).await?;
    let mut pin = PgConnection::connect(&fixture.url).await?;
    pin.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        .await?;
    work(&node.scheduler).await?;
    // A connection reports what it has read when it closes.
    node.host.stop().await?;
    fixture
        .until("(SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'client backend') = 2")
        .await?;
    let mut read = [0; N];
    for (index, read) in indexes.into_iter().zip(&mut read) {
        let average = format!(
            "SELECT idx_tup_read / idx_scan FROM pg_stat_user_indexes WHERE indexrelname = '{index}'"
        );
        *read = fixture.number(&average).await as usize;
    }
    Ok(read)
}

async fn finish_many(scheduler: &Scheduler, request: RunRequest) -> Result {
    let runs = scheduler.enqueue_many(vec![request; RUNS]).await?;
    runs[RUNS - 1].outcome().await?;
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn claims_of_new_and_old_runs_pass_no_dead_rows() -> Result {
    let work = async |scheduler: &Scheduler| {
        let later = RunRequest::new("a").delay(ms(3_600_000));
        let old = scheduler.enqueue_many(vec![later; LATER_CALLS]).await?;
        finish_many(scheduler, "a".into()).await?;
        for old in old {
            scheduler.enqueue("a").await?.outcome().await?;
            scheduler
                .reschedule(old.id(), Timestamp::UNIX_EPOCH)
                .await?;
            old.outcome().await?;
        }
        Ok(())
    };
    let [read] = entries_read(idle("a"), ["hostling_run_queue"], work).await?;
    assert!(read < RUNS / 20, "{read}");
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn claims_from_a_partition_pass_no_dead_rows() -> Result {
    let work = async |scheduler: &Scheduler| {
        let request = RunRequest::new("a").partition("tenant");
        finish_many(scheduler, request.clone()).await?;
        for _ in 0..LATER_CALLS {
            scheduler.enqueue(request.clone()).await?.outcome().await?;
        }
        Ok(())
    };
    let indexes = [
        "hostling_run_turn",
        "hostling_turn_owner",
        "hostling_turn_order",
    ];
    let [runs, by_owner, in_order] = entries_read(idle("a"), indexes, work).await?;
    let turns = by_owner.max(in_order);
    assert!(
        runs < RUNS / 20 && turns < LATER_CALLS / 20,
        "{runs} {turns}"
    );
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn judging_dependencies_passes_few_dead_rows() -> Result {
    let work = async |scheduler: &Scheduler| {
        for runs in [RUNS].into_iter().chain([1; LATER_CALLS]) {
            let first = RunRequest::new("a").delay(ms(3_600_000));
            let first = scheduler.enqueue(first).await?.id();
            let next = vec![RunRequest::new("a").after([first]); runs];
            let next = scheduler.enqueue_many(next).await?;
            scheduler.force(first).await?;
            next[runs - 1].outcome().await?;
        }
        Ok(())
    };
    let [read] = entries_read(idle("a"), ["hostling_dependency_marked"], work).await?;
    assert!(read < RUNS / 2, "{read}");
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn a_cluster_throttle_passes_no_dead_rows() -> Result {
    let work = async |scheduler: &Scheduler| {
        let limits = Limits::new().max_concurrency(1);
        let throttle = ClusterThrottle::register(scheduler, "api", limits)?;
        for _ in 0..LATER_CALLS {
            throttle.run(async {}).await?;
        }
        Ok(())
    };
    let indexes = ["hostling_gate_pkey", "hostling_gate_state_pkey"];
    let read = entries_read(idle("a"), indexes, work).await?;
    assert!(read.iter().all(|&read| read <= 2), "{read:?}");
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn a_trigger_passes_no_dead_rows() -> Result {
    let work = async |scheduler: &Scheduler| {
        let ticks = async || scheduler.job("a").await.unwrap().unwrap().counts.succeeded;
        eventually(async || Ok(ticks().await > LATER_CALLS as u64)).await
    };
    let job = idle("a").trigger(Trigger::fixed_delay(ms(1)));
    let read = entries_read(job, ["hostling_trigger_pkey1", "hostling_run_series"], work).await?;
    assert!(read.iter().all(|&read| read < 5), "{read:?}");
    Ok(())
}
