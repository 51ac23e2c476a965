//! Real threads and the real clock.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Barrier};
use std::time::Duration;

use hostling::scheduler::{JobSpec, Outcome, Trigger, blocking, with_state};
use hostling::{Host, Result};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_job_that_blocks_its_worker_delays_no_other() -> Result {
    let _watchdog = crate::watchdog::start();
    let mut host = Host::new();
    let scheduler = host.scheduler();
    let barrier = Arc::new(Barrier::new(2));
    let blocker = JobSpec::new(
        "blocker",
        with_state(barrier.clone(), |barrier, _| async move {
            barrier.wait();
            Ok(())
        }),
    );
    let (ticks, mut ticked) = tokio::sync::mpsc::unbounded_channel();
    let other = JobSpec::new(
        "other",
        with_state(ticks, |ticks, _| async move { Ok(ticks.send(())?) }),
    );
    let period = Duration::from_millis(5);
    scheduler
        .add_job(blocker.trigger(Trigger::every(period).times(1)))
        .await?;
    scheduler
        .add_job(other.trigger(Trigger::every(period).times(20)))
        .await?;
    host.start().await?;
    for _ in 0..20 {
        ticked.recv().await;
    }
    barrier.wait();
    Ok(host.stop().await?)
}

/// Each job waits for all the others to have begun, so none may be left in a blocked batch.
#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn more_jobs_than_workers_can_block_in_place() -> Result {
    let _watchdog = crate::watchdog::start();
    let mut host = Host::new();
    let job = with_state(Arc::new(Barrier::new(6)), |barrier, _| async move {
        tokio::task::block_in_place(|| barrier.wait());
        Ok(())
    });
    host.scheduler().add_job(JobSpec::new("a", job)).await?;
    host.start().await?;
    for run in host.scheduler().enqueue_many(["a"; 6]).await? {
        assert_eq!(run.outcome().await?, Outcome::Succeeded);
    }
    Ok(host.stop().await?)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_herd_fires_whole_and_is_settled_around_a_job_that_blocks() -> Result {
    let _watchdog = crate::watchdog::start();
    let mut host = Host::new();
    let scheduler = host.scheduler();
    let barrier = Arc::new(Barrier::new(2));
    for number in 0..1000 {
        let job = with_state(barrier.clone(), move |barrier, _| async move {
            if number == 300 {
                barrier.wait();
            }
            Ok(())
        });
        scheduler
            .add_job(JobSpec::new(number.to_string(), job).trigger(Trigger::now()))
            .await?;
    }
    host.start().await?;
    loop {
        let overview = scheduler.overview().await?;
        if (overview.triggers, overview.waiting, overview.running) == (0, 0, 1) {
            break;
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    barrier.wait();
    host.stop().await?;
    let activity = scheduler.overview().await?.activity;
    assert_eq!(
        activity
            .iter()
            .map(|minute| minute.counts.succeeded)
            .sum::<u64>(),
        1000
    );
    Ok(())
}

#[tokio::test]
async fn a_blocking_job_runs_off_the_workers_and_keeps_its_place_until_it_returns() -> Result {
    let mut host = Host::new();
    let scheduler = host.scheduler();
    let inside = AtomicUsize::new(0);
    let job = blocking(move |ctx| {
        assert_eq!(inside.fetch_add(1, Ordering::SeqCst), 0);
        // The runtime's only thread has to be free for the timeout to fire.
        while !ctx.token().is_cancelled() {
            std::thread::yield_now();
        }
        std::thread::sleep(Duration::from_millis(20));
        inside.fetch_sub(1, Ordering::SeqCst);
        ctx.write_output("returned");
        Ok(())
    });
    let job = JobSpec::new("a", job)
        .timeout(Duration::from_millis(5))
        .grace(Duration::ZERO);
    scheduler.add_job(job.max_concurrency(1)).await?;
    scheduler
        .add_job(JobSpec::new("b", blocking(|_| panic!("boom"))))
        .await?;
    host.start().await?;
    for run in scheduler.enqueue_many(["a"; 2]).await? {
        assert_eq!(run.outcome().await?, Outcome::TimedOut);
    }
    assert!(
        scheduler
            .history("a")
            .await?
            .iter()
            .all(|run| run.output == "returned")
    );
    let outcome = scheduler.enqueue("b").await?.outcome().await?;
    assert_eq!(outcome, Outcome::Failed("panicked: boom".into()));
    Ok(host.stop().await?)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 4)]
async fn limits_hold_and_nothing_is_lost_under_contention() -> Result {
    let _watchdog = crate::watchdog::start();
    let mut host = Host::new();
    let scheduler = host.scheduler();
    scheduler.max_concurrency(5)?;
    let overall = Arc::new(AtomicUsize::new(0));
    for key in ["a", "b", "c"] {
        let counts = [(overall.clone(), 5), (Arc::default(), 2)];
        let job = with_state(counts, |counts, _| async move {
            for (count, limit) in &counts {
                assert!(count.fetch_add(1, Ordering::SeqCst) < *limit);
            }
            tokio::task::yield_now().await;
            counts
                .iter()
                .for_each(|(count, _)| _ = count.fetch_sub(1, Ordering::SeqCst));
            Ok(())
        });
        scheduler
            .add_job(JobSpec::new(key, job).max_concurrency(2))
            .await?;
    }
    host.start().await?;
    for run in scheduler.enqueue_many(["a", "b", "c"].repeat(3000)).await? {
        assert_eq!(run.outcome().await?, Outcome::Succeeded);
    }
    Ok(host.stop().await?)
}
