//! A program of its own, since it sets the process's log subscriber.
#![cfg(feature = "sqlite")]

use std::time::Duration;

use hostling::scheduler::{JobSpec, Scheduler, Store};
use hostling::{Host, IntervalService, Result};

#[tokio::test]
async fn a_job_in_memory_that_hides_a_stored_one_is_named() -> Result {
    let (log, folder) = (tempfile::NamedTempFile::new()?, tempfile::tempdir()?);
    tracing_subscriber::fmt()
        .with_ansi(false)
        .with_writer(log.reopen()?)
        .init();
    let url = format!("sqlite:{}", folder.path().join("jobs.db").display());
    let client = Scheduler::client(Store::open(&url)?)?;
    for key in ["early", "late"] {
        client
            .add_job(JobSpec::for_handler(key, "elsewhere"))
            .await?;
    }

    let mut host = Host::new();
    host.store(Store::open(&url)?)?;
    for key in ["early", "first", "alone"] {
        let hourly = IntervalService::new(key, Duration::from_hours(1), |_| async { Ok(()) });
        host.add_hosted_service(hourly);
    }
    host.start().await?;
    let late = JobSpec::new("late", |_| async { Ok(()) }).durable(false);
    host.scheduler().add_job(late).await?;
    let stored_later = JobSpec::for_handler("first", "elsewhere");
    client.add_job(stored_later).await?;

    let warnings = async {
        loop {
            let log = std::fs::read_to_string(&log)?;
            let hidden = log.lines().filter(|it| it.contains("hides the stored job"));
            let mut jobs = Vec::from_iter(hidden.filter_map(|it| it.split("job=").last()));
            jobs.sort();
            if jobs.len() >= 3 {
                return anyhow::Ok(jobs.join(" "));
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    let warnings = tokio::time::timeout(Duration::from_secs(60), warnings).await??;
    assert_eq!(warnings, r#""early" "first" "late""#);
    Ok(host.stop().await?)
}
