//! Alone in its process, because it reads the process's size.
#![cfg(target_os = "linux")]

use std::time::Duration;

use hostling::scheduler::{JobSpec, Trigger};
use hostling::{Host, Result};

fn resident_pages() -> Result<u64> {
    let sizes = std::fs::read_to_string("/proc/self/statm")?;
    Ok(sizes.split(' ').nth(1).unwrap_or_default().parse()?)
}

#[tokio::test(start_paused = true)]
async fn a_million_add_and_remove_cycles_leave_memory_flat() -> Result {
    let mut host = Host::new();
    let scheduler = host.scheduler();
    host.start().await?;
    let mut warm = 0;
    for cycle in 0..1_000_000 {
        let key = format!("job-{cycle}");
        let trigger = Trigger::every(Duration::from_secs(3600 + cycle));
        scheduler
            .add_job(JobSpec::new(&key, |_| async { Ok(()) }).trigger(trigger))
            .await?;
        if cycle % 10 == 0 {
            scheduler.enqueue(&key).await?.outcome().await?;
        }
        scheduler.remove_job(key).await?;
        if cycle == 10_000 {
            warm = resident_pages()?;
        }
    }
    // One byte leaked in each cycle would be 240 pages.
    let grown = resident_pages()?.saturating_sub(warm);
    assert!(grown < 100, "grew by {grown} pages");
    Ok(())
}
