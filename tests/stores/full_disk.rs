//! SQLite answers a page limit as it does a full disk.

use hostling::Result;
use hostling::scheduler::{RunRequest, Scheduler, Store};
use hostling::sqlx::sqlite::{SqliteConnectOptions, SqlitePool};

use crate::conformance::rig::{Rig, idle};
use crate::support::message;

#[tokio::test]
async fn a_full_disk_is_a_clear_error_and_loses_nothing_that_was_accepted() -> Result {
    let _watchdog = crate::watchdog::start();
    let folder = tempfile::tempdir()?;
    let roomy = SqliteConnectOptions::new()
        .filename(folder.path().join("jobs.db"))
        .create_if_missing(true);
    let cramped = roomy.clone().pragma("max_page_count", "200");
    let mut rig = Rig::new(Store::from(SqlitePool::connect_lazy_with(roomy)));
    rig.scheduler.add_job(idle("a")).await?;

    let client = Scheduler::client(Store::from(SqlitePool::connect_lazy_with(cramped)))?;
    let request = RunRequest::new("a").data([("text", "x".repeat(20_000))]);
    let mut accepted = 0;
    let error = loop {
        match client.enqueue_many(vec![request.clone(); 3]).await {
            Ok(runs) => accepted += runs.len() as u64,
            Err(error) => break message(error),
        }
        assert!(accepted < 100, "the limit had no effect");
    };
    assert!(accepted > 0 && error.contains("disk is full"), "{error}");

    rig.start([]).await?;
    let job = rig.until("a", |job| job.waiting + job.running == 0).await?;
    assert_eq!(job.counts.succeeded, accepted);
    Ok(rig.host.stop().await?)
}
