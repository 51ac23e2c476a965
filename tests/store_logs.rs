//! A program of its own, since it sets the process's log subscriber.
#![cfg(feature = "sqlite")]

use std::sync::LazyLock;
use std::time::Duration;

use hostling::jiff::Timestamp;
use hostling::scheduler::{JobSpec, Scheduler, Store, Trigger};
use hostling::{Host, IntervalService, Result};
use parking_lot::Mutex;
use tempfile::TempDir;

static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());

struct Writer;

impl std::io::Write for Writer {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        LOG.lock().write(bytes)
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

fn host_and_client(folder: &TempDir) -> Result<(Host, Scheduler)> {
    static SUBSCRIBER: LazyLock<()> = LazyLock::new(|| {
        tracing_subscriber::fmt()
            .with_ansi(false)
            .with_writer(|| Writer)
            .init()
    });
    LazyLock::force(&SUBSCRIBER);
    let url = format!("sqlite:{}", folder.path().join("jobs.db").display());
    let mut host = Host::new();
    host.store(Store::open(&url)?)?;
    Ok((host, Scheduler::client(Store::open(&url)?)?))
}

/// Waits for that many warnings with this text, and gives their jobs in order.
async fn jobs_warned_of(text: &str, count: usize) -> Result<String> {
    let warnings = async {
        loop {
            let log = String::from_utf8_lossy(&LOG.lock()).into_owned();
            let lines = log.lines().filter(|it| it.contains(text));
            let mut jobs = Vec::from_iter(lines.filter_map(|it| it.split("job=").last()));
            jobs.sort();
            if jobs.len() >= count {
                return jobs.join(" ");
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    Ok(tokio::time::timeout(Duration::from_secs(60), warnings).await?)
}

#[tokio::test]
async fn a_job_in_memory_that_hides_a_stored_one_is_named() -> Result {
    let folder = tempfile::tempdir()?;
    let (mut host, client) = host_and_client(&folder)?;
    for key in ["early", "late"] {
        client
            .add_job(JobSpec::for_handler(key, "elsewhere"))
            .await?;
    }
    for key in ["early", "first", "alone"] {
        let hourly = IntervalService::new(key, Duration::from_hours(1), |_| async { Ok(()) });
        host.add_hosted_service(hourly);
    }
    host.start().await?;
    let late = JobSpec::new("late", |_| async { Ok(()) }).durable(false);
    host.scheduler().add_job(late).await?;
    let stored_later = JobSpec::for_handler("first", "elsewhere");
    client.add_job(stored_later).await?;

    let jobs = jobs_warned_of("hides the stored job", 3).await?;
    assert_eq!(jobs, r#""early" "first" "late""#);
    Ok(host.stop().await?)
}

#[tokio::test]
async fn a_job_whose_runs_no_node_can_run_is_named() -> Result {
    let folder = tempfile::tempdir()?;
    let (mut host, client) = host_and_client(&folder)?;
    for key in ["waiting", "idle"] {
        client.add_job(JobSpec::for_handler(key, "missing")).await?;
    }
    client.enqueue("waiting").await?;
    host.start().await?;
    assert_eq!(jobs_warned_of("no live node", 1).await?, r#""waiting""#);
    Ok(host.stop().await?)
}

#[tokio::test]
async fn a_trigger_with_no_ticks_is_told_of_once_the_host_logs() -> Result {
    let folder = tempfile::tempdir()?;
    let (mut host, _) = host_and_client(&folder)?;
    let over = Trigger::every(Duration::from_secs(1))
        .starts_at(Timestamp::UNIX_EPOCH)
        .ends_at(Timestamp::from_second(60)?);
    let job = JobSpec::new("over", |_| async { Ok(()) }).trigger(over);
    host.scheduler().add_job(job).await?;
    assert_eq!(jobs_warned_of("no tick left", 0).await?, "");
    host.start().await?;
    assert!(
        jobs_warned_of("no tick left", 1)
            .await?
            .starts_with(r#""over""#)
    );
    Ok(())
}

#[tokio::test]
async fn a_wait_for_a_run_before_the_start_is_warned_of_and_goes_on() -> Result {
    let folder = tempfile::tempdir()?;
    let (mut host, _) = host_and_client(&folder)?;
    let scheduler = host.scheduler();
    scheduler
        .add_job(JobSpec::new("a", |_| async { Ok(()) }))
        .await?;
    let run = scheduler.enqueue("a").await?;
    let start = async {
        jobs_warned_of("is awaited already", 1).await?;
        anyhow::Ok(host.start().await?)
    };
    let (outcome, started) = tokio::join!(run.outcome(), start);
    started?;
    assert!(outcome?.is_success());
    Ok(())
}
