//! A node that is healthy is not taken for dead, and one that is stuck is.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use hostling::Result;
use hostling::scheduler::{JobSpec, Outcome, RunRequest, RunState};
use hostling::sqlx::Connection;
use rustix::process::getpid;
use tokio::time::sleep;

use crate::conformance::rig::{Rig, idle, ms, watched, watched_past_its_token};
use crate::fixture::{Fixture, write_lock};
use crate::support::{LEASE, Log, eventually, on_both_databases, run_alone};

on_both_databases!(
    a_node_whose_runtime_is_blocked_keeps_its_runs,
    a_node_whose_runtime_stays_blocked_gives_them_up,
    a_late_ending_counts_if_no_other_node_has_begun_the_run,
    a_late_success_counts_though_the_run_was_failed_as_lost,
    a_node_that_dies_is_remembered_and_one_that_stops_is_not,
);

/// Has a run block the only thread of its node, with another node standing by. Says whether that
/// one took the run over meanwhile.
async fn is_taken_over(fixture: &Fixture, lease: Duration, blocked_for: Duration) -> Result<bool> {
    let (began, store) = (Log::new(), fixture.store().lease(lease)?);
    let (log, (release, released)) = (began.clone(), std::sync::mpsc::channel::<()>());
    let (released, url) = (Arc::new(Mutex::new(released)), fixture.url.clone());
    let is_sqlite = fixture.is_sqlite();
    let blocks = JobSpec::new("a", move |_| {
        let (log, released, url) = (log.clone(), released.clone(), url.clone());
        async move {
            // A node that is blocked in the middle of a write would keep SQLite's lock from the other.
            if is_sqlite {
                let lock = write_lock(&url).await?;
                std::thread::spawn(move || {
                    std::thread::sleep(ms(100));
                    drop(lock);
                });
            }
            log.add(());
            _ = released.lock().unwrap().recv_timeout(blocked_for);
            Ok(())
        }
    });
    let blocked = tokio::task::spawn_blocking(move || {
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        runtime.block_on(async {
            let mut node = Rig::new(store);
            node.start([blocks]).await?;
            _ = node.scheduler.enqueue("a").await?.outcome().await;
            anyhow::Ok(())
        })
    });
    began.reaches(1).await;
    let (job, mut runs) = watched("a");
    let _other = fixture.mortal_node([job]).await?;
    let is_taken_over = tokio::select! {
        _ = runs.next() => true,
        ended = blocked => ended?.map(|()| false)?,
    };
    drop(release);
    Ok(is_taken_over)
}

async fn a_node_that_dies_is_remembered_and_one_that_stops_is_not(fixture: &Fixture) -> Result {
    let (client, (job, mut runs)) = (fixture.client(), watched_past_its_token("a"));
    let doomed = fixture.mortal_node([job]).await?;
    client.enqueue("a").await?;
    let _begun = runs.next().await;
    let joined = client.overview().await?.nodes[0].started_at;
    drop(doomed);
    eventually(async || Ok(client.overview().await?.nodes.is_empty())).await?;
    let unnoticed = client.overview().await?.dead_nodes;
    assert_eq!(unnoticed.len(), 1);
    assert_eq!((unnoticed[0].started_at, unnoticed[0].runs), (joined, 1));

    let (job, mut runs) = watched("a");
    let heir = fixture.node([job]).await?;
    runs.pass().await;
    heir.host.stop().await?;
    assert_eq!(client.overview().await?.dead_nodes, unnoticed);
    Ok(())
}

async fn a_node_whose_runtime_is_blocked_keeps_its_runs(fixture: &Fixture) -> Result {
    assert!(!is_taken_over(fixture, LEASE, LEASE * 2).await?);
    Ok(())
}

async fn a_node_whose_runtime_stays_blocked_gives_them_up(fixture: &Fixture) -> Result {
    assert!(is_taken_over(fixture, ms(1000), ms(50_000)).await?);
    Ok(())
}

async fn a_late_ending_counts_if_no_other_node_has_begun_the_run(fixture: &Fixture) -> Result {
    let (job, mut runs) = watched("a");
    let node = fixture.node([job]).await?;
    let run = node.scheduler.enqueue("a").await?;
    let running = runs.next().await;
    node.scheduler.pause("a").await?;
    // As a node without the job's code leaves it, on taking this one for dead.
    fixture
        .execute("UPDATE hostling_run SET state = 2, node_id = NULL, crashes = 1")
        .await;
    drop(running);
    assert_eq!(run.outcome().await?, Outcome::Succeeded);
    assert!(runs.none_begins().await);
    Ok(())
}

async fn a_late_success_counts_though_the_run_was_failed_as_lost(fixture: &Fixture) -> Result {
    let (job, mut runs) = watched("a");
    let node = fixture.node([job.at_most_once(), idle("b")]).await?;
    let id = node.scheduler.enqueue("a").await?.id();
    let dependent = RunRequest::new("b").after([id]);
    let dependent = node.scheduler.enqueue(dependent).await?;
    let running = runs.next().await;
    // A node that is gone has the run, so it is taken over.
    let lose = "UPDATE hostling_run SET node_id = -1 WHERE node_id IS NOT NULL";
    fixture.execute(lose).await;
    let _other = fixture.node([]).await?;
    node.until_run(id, RunState::Failed).await?;
    drop(running);
    assert_eq!(dependent.outcome().await?, Outcome::Succeeded);
    assert_eq!(node.run(id).await?.state, RunState::Succeeded);
    let overview = node.scheduler.overview().await?;
    assert_eq!((overview.waiting, overview.running), (0, 0));
    Ok(())
}

/// Has `trouble` befall the nodes while a run that may not be repeated is running.
async fn survives(
    fixture: &Fixture,
    nodes: usize,
    trouble: impl Future<Output = Result>,
) -> Result {
    let (job, mut runs) = watched("a");
    let mut all = Vec::new();
    for _ in 0..nodes {
        all.push(fixture.mortal_node([job.clone().at_most_once()]).await?);
    }
    let run = all[0].scheduler.enqueue("a").await?;
    let running = runs.next().await;
    sleep(LEASE / 2).await;
    trouble.await?;
    sleep(LEASE).await;
    assert_eq!(all[0].run(run.id()).await?.state, RunState::Running);
    drop(running);
    assert_eq!(run.outcome().await?, Outcome::Succeeded);
    Ok(())
}

#[tokio::test]
async fn a_lone_node_that_waits_for_the_write_lock_keeps_its_runs() -> Result {
    let _watchdog = crate::watchdog::start();
    let fixture = Fixture::sqlite().await;
    let hold_lock = async {
        let connection = write_lock(&fixture.url).await?;
        sleep(LEASE * 3 / 2).await;
        Ok(connection.close().await?)
    };
    survives(&fixture, 1, hold_lock).await
}

#[tokio::test]
async fn a_lone_node_that_was_frozen_keeps_its_runs() -> Result {
    let _watchdog = crate::watchdog::start();
    if std::env::var("LIVENESS_ALONE").is_err() {
        let test = "liveness::a_lone_node_that_was_frozen_keeps_its_runs";
        return run_alone(test, &[("LIVENESS_ALONE", "1")]);
    }
    let freeze = async {
        let me = getpid().as_raw_nonzero();
        let seconds = LEASE.as_secs() + 2;
        let script = format!("kill -STOP {me}; sleep {seconds}; kill -CONT {me}");
        std::process::Command::new("sh")
            .args(["-c", &script])
            .status()?;
        Ok(())
    };
    survives(&Fixture::sqlite().await, 1, freeze).await
}

/// Runs the test again with a wall clock that it can step, which its PostgreSQL shares.
async fn survives_clock_steps(
    test: &str,
    fixture: impl AsyncFnOnce() -> Result<Fixture>,
) -> Result {
    use std::os::unix::fs::PermissionsExt;

    let Ok(clock) = std::env::var("FAKETIME_TIMESTAMP_FILE") else {
        let clock = tempfile::NamedTempFile::new()?;
        clock
            .as_file()
            .set_permissions(PermissionsExt::from_mode(0o644))?;
        std::fs::write(&clock, "+0")?;
        let variables = [
            ("LD_PRELOAD", "/usr/$LIB/faketime/libfaketimeMT.so.1"),
            ("FAKETIME_TIMESTAMP_FILE", clock.path().to_str().unwrap()),
            ("FAKETIME_CACHE_DURATION", "1"),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1"),
        ];
        return run_alone(&format!("liveness::{test}"), &variables);
    };
    let fixture = fixture().await?;
    let step = async {
        for (offset, seconds) in [("+60", 60), ("-60", -60)] {
            std::fs::write(&clock, offset)?;
            sleep(LEASE).await;
            let renewed = fixture
                .number("SELECT (max(renewed_at) - min(started_at)) / 1000000 FROM hostling_node, hostling_lease");
            assert!(
                (seconds..seconds + 40).contains(&renewed.await),
                "the clock did not step"
            );
        }
        Ok(())
    };
    survives(&fixture, 2, step).await
}

#[tokio::test]
#[ignore = "needs libfaketime: run scripts/test"]
async fn a_step_of_the_clock_condemns_no_node() -> Result {
    let _watchdog = crate::watchdog::start();
    let fixture = async || Ok(Fixture::sqlite().await);
    survives_clock_steps("a_step_of_the_clock_condemns_no_node", fixture).await
}

#[tokio::test]
#[ignore = "needs PostgreSQL and libfaketime: run scripts/test"]
async fn a_step_of_postgresqls_clock_condemns_no_node() -> Result {
    let _watchdog = crate::watchdog::start();
    let mut server = None;
    let fixture = async || server.insert(crate::server::Server::start()?).fixture();
    survives_clock_steps("a_step_of_postgresqls_clock_condemns_no_node", fixture).await
}
