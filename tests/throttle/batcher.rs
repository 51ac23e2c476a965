use std::time::Duration;

use hostling::throttle::{Batcher, BatcherClosed};
use tokio::time::{Instant, sleep, timeout};

use crate::support::{ms, queued, since};

#[tokio::test(start_paused = true)]
async fn age_counts_from_the_add_and_a_cancelled_read_loses_nothing() {
    let (batcher, mut batches) = Batcher::new(10, ms(1000)).unwrap();
    let origin = Instant::now();
    batcher.add(1).await.unwrap();
    sleep(ms(300)).await;
    assert!(timeout(ms(300), batches.recv()).await.is_err());
    batcher.add(2).await.unwrap();
    assert_eq!(
        (batches.recv().await, since(origin)),
        (Some(vec![1, 2]), 1000)
    );
}

#[tokio::test(start_paused = true)]
async fn dropping_the_batcher_flushes_what_is_left() {
    let (batcher, mut batches) = Batcher::new(usize::MAX, Duration::MAX).unwrap();
    let origin = Instant::now();
    batcher.add(1).await.unwrap();
    drop(batcher);
    assert_eq!((batches.recv().await, since(origin)), (Some(vec![1]), 0));
    assert_eq!(batches.recv().await, None);
}

#[tokio::test(start_paused = true)]
async fn a_slow_reader_holds_back_the_writer_and_then_gets_full_batches() {
    let (batcher, mut batches) = Batcher::new(100, ms(1)).unwrap();
    for item in 0..1024 {
        batcher.add(item).await.unwrap();
        sleep(ms(1)).await;
    }
    let blocked = queued(batcher.add(1024));
    assert_eq!(batches.recv().await, Some((0..100).collect()));
    assert_eq!(blocked.await, Ok(()));
}

#[tokio::test(start_paused = true)]
async fn an_item_comes_back_if_nothing_reads() {
    let (batcher, _) = Batcher::new(1, ms(1)).unwrap();
    assert_eq!(batcher.add("item").await, Err(BatcherClosed("item")));
}
