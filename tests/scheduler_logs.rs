//! A program of its own, since it sets the process's log subscriber.

use hostling::scheduler::JobSpec;
use hostling::{Host, Result};

#[tokio::test]
async fn at_level_warn_a_jobs_lines_name_it_and_its_error_stays_on_one_line() -> Result {
    let file = tempfile::NamedTempFile::new()?;
    tracing_subscriber::fmt()
        .with_max_level(tracing::Level::WARN)
        .with_ansi(false)
        .with_writer(file.reopen()?)
        .init();
    let mut host = Host::new();
    let job = JobSpec::new("import", |_| async {
        tokio::task::yield_now().await;
        tracing::warn!("slow upstream");
        anyhow::bail!("refused\nERROR forged")
    });
    host.scheduler().add_job(job).await?;
    host.start().await?;
    host.scheduler().enqueue("import").await?.outcome().await?;

    let log = std::fs::read_to_string(file)?;
    let named = log.lines().map(|it| it.contains(r#"run{job="import""#));
    assert_eq!(Vec::from_iter(named), [true, true], "{log}");
    Ok(())
}
