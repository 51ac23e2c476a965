//! Runs that kill their node, and those that have the bad luck to share it.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::ensure;
use hostling::retry::{Backoff, Retry};
use hostling::scheduler::{JobSpec, Outcome, Query, Store};
use hostling::{Host, Result};
use tokio::time::sleep;

use crate::conformance::rig::{Rig, ms, watched_past_its_token};
use crate::fixture::{Fixture, Process};
use crate::support::{Log, eventually, on_both_databases};

on_both_databases!(
    only_the_runs_that_kill_the_process_are_given_up,
    a_run_that_keeps_killing_its_node_is_given_up,
    runs_that_were_lost_twice_still_go_side_by_side,
    each_attempt_starts_with_no_deaths_against_it,
);

const URL: &str = "CRASH_NODE_URL";
/// The run of `long` ends when this file exists.
const RELEASE: &str = "CRASH_NODE_RELEASE";
const KILLED: i32 = 9;

/// Each node is this test binary, run again on this test.
async fn only_the_runs_that_kill_the_process_are_given_up(fixture: &Fixture) -> Result {
    if let (Ok(url), Some(release)) = (std::env::var(URL), std::env::var_os(RELEASE)) {
        return serve(&url, release.into()).await;
    }
    let (client, release) = (fixture.client(), fixture.folder.path().join("release"));
    let trial = async {
        eventually(async || Ok(client.overview().await?.jobs == 3)).await?;
        let long = client.enqueue("long").await?;
        let mut killers = Vec::new();
        for _ in 0..4 {
            let runs = client.enqueue_many(["kills", "short"]).await?;
            let verdict = runs[0].outcome().await?.to_string();
            assert!(verdict.contains("its node died"), "{verdict}");
            assert_eq!(runs[1].outcome().await?, Outcome::Succeeded);
            killers.insert(0, runs[0].id());
        }
        std::fs::write(&release, "")?;
        assert_eq!(long.outcome().await?, Outcome::Succeeded);
        let failed = client.failed_runs(Query::all()).await?;
        let failed = Vec::from_iter(failed.iter().map(|run| run.last_attempt.id));
        assert_eq!(failed, killers);
        Ok(())
    };
    tokio::select! {
        result = trial => result,
        result = keep_restarting(fixture, &release) => result,
    }
}

async fn keep_restarting(fixture: &Fixture, release: &Path) -> Result {
    let test = "crashes::sqlite::only_the_runs_that_kill_the_process_are_given_up";
    let mut command = Command::new(std::env::current_exe()?);
    command.args([test, "--exact"]).stdout(Stdio::null());
    command.env(URL, &fixture.url).env(RELEASE, release);
    // Its own fixture is never dropped.
    command.env("TMPDIR", fixture.folder.path());
    loop {
        let mut node = Process(command.spawn()?);
        eventually(async || Ok(node.0.try_wait()?.is_some())).await?;
        let status = node.0.wait()?;
        ensure!(status.code() == Some(KILLED), "the node's {status}");
        end_leases(fixture).await;
    }
}

async fn serve(url: &str, release: PathBuf) -> Result {
    let kills = JobSpec::new("kills", |_| async { std::process::exit(KILLED) });
    let short = JobSpec::new("short", |_| async {
        sleep(ms(200)).await;
        Ok(())
    });
    let long = JobSpec::new("long", move |_| {
        let release = release.clone();
        async move {
            while !release.exists() {
                sleep(ms(20)).await;
            }
            Ok(())
        }
    });
    let mut host = Host::new();
    host.store(Store::open(url)?)?;
    for job in [kills, short, long] {
        host.scheduler().add_job(job).await?;
    }
    Ok(host.run_until(std::future::pending::<()>()).await?)
}

/// Spares the test the wait for them.
async fn end_leases(fixture: &Fixture) {
    fixture.execute("DELETE FROM hostling_node").await;
}

async fn crash_and_restart(fixture: &Fixture, node: Rig, job: &JobSpec) -> Result<Rig> {
    drop(node);
    end_leases(fixture).await;
    fixture.node([job.clone()]).await
}

async fn a_run_that_keeps_killing_its_node_is_given_up(fixture: &Fixture) -> Result {
    let ((job, mut runs), client) = (watched_past_its_token("a"), fixture.client());
    let mut node = fixture.node([job.clone()]).await?;
    let run = client.enqueue("a").await?;
    for _ in 0..10 {
        let running = runs.next().await;
        assert_eq!(running.ctx.attempt(), 1);
        node = crash_and_restart(fixture, node, &job).await?;
    }
    assert!(run.outcome().await?.to_string().contains("died 10 times"));
    assert!(runs.none_begins().await);
    Ok(())
}

async fn runs_that_were_lost_twice_still_go_side_by_side(fixture: &Fixture) -> Result {
    let (job, mut runs) = watched_past_its_token("a");
    let mut node = fixture.node([job.clone()]).await?;
    node.scheduler.enqueue_many(["a"; 20]).await?;
    let mut running = Vec::new();
    for at_once in [20, 20, 20, 1] {
        for _ in 0..at_once {
            running.push(runs.next().await);
        }
        let seen = node.scheduler.job("a").await?.unwrap();
        assert_eq!((seen.running, seen.waiting), (at_once, 20 - at_once));
        node = crash_and_restart(fixture, node, &job).await?;
    }
    for _ in 0..20 {
        runs.pass().await;
    }
    node.until("a", |job| job.counts.succeeded == 20).await?;
    Ok(())
}

async fn each_attempt_starts_with_no_deaths_against_it(fixture: &Fixture) -> Result {
    let attempts = Log::new();
    let log = attempts.clone();
    let job = JobSpec::new("a", move |ctx| {
        log.add(ctx.attempt());
        let calls = log.all().len();
        async move {
            match calls {
                10 => anyhow::bail!("no luck"),
                12 => Ok(()),
                _ => std::future::pending().await,
            }
        }
    });
    let job = job.retry(Retry::times(1).backoff(Backoff::fixed(ms(1))));
    let mut node = fixture.node([job.clone()]).await?;
    let run = fixture.client().enqueue("a").await?;
    for call in (1..=9).chain([11]) {
        attempts.reaches(call).await;
        node = crash_and_restart(fixture, node, &job).await?;
    }
    assert_eq!(run.outcome().await?, Outcome::Succeeded);
    assert_eq!(attempts.all()[9..], [1, 2, 2]);
    Ok(())
}
