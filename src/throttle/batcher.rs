//! Gathers items into batches, by size and by age.

use std::fmt;
use std::time::Duration;

use tokio::sync::mpsc;
use tokio::time::Instant;

use super::error::LimitsError;
use crate::clock::alarm::{deadline, sleep_until};

/// How many items may wait for a busy reader before `add` waits too.
const BUFFER: usize = 1024;

/// The cloneable end of a batcher, which takes items. Its [`Batches`] gives them back in order.
///
/// ```
/// use hostling::throttle::Batcher;
/// use std::time::Duration;
///
/// # #[tokio::main] async fn main() -> hostling::Result {
/// let (batcher, mut batches) = Batcher::new(2, Duration::from_millis(10))?;
/// for item in ["a", "b", "c"] {
///     batcher.add(item).await?;
/// }
/// assert_eq!(batches.recv().await, Some(vec!["a", "b"]));
/// assert_eq!(batches.recv().await, Some(vec!["c"])); // 10 ms later
/// # Ok(()) }
/// ```
#[derive(Debug)]
pub struct Batcher<T> {
    items: mpsc::Sender<(Instant, T)>,
}

/// The end of a [`Batcher`] that gives out batches.
#[derive(Debug)]
pub struct Batches<T> {
    items: mpsc::Receiver<(Instant, T)>,
    max_size: usize,
    max_age: Duration,
    batch: Vec<T>,
    /// When `batch` is old enough. `None` while it is empty.
    due: Option<Instant>,
}

/// An item that was not added, because the [`Batches`] had been dropped.
#[derive(PartialEq, Eq, thiserror::Error)]
#[error("nothing reads this batcher's batches any more")]
pub struct BatcherClosed<T>(pub T);

impl<T> Batcher<T> {
    /// A batch is ready when it has `max_size` items or its oldest has waited `max_age`. Pass
    /// `usize::MAX` or `Duration::MAX` to go by the other alone.
    pub fn new(max_size: usize, max_age: Duration) -> Result<(Self, Batches<T>), LimitsError> {
        LimitsError::at_least_one("max_size", max_size as u64)?;
        let (sender, receiver) = mpsc::channel(BUFFER);
        let batches = Batches {
            items: receiver,
            max_size,
            max_age,
            batch: Vec::new(),
            due: None,
        };
        Ok((Self { items: sender }, batches))
    }

    /// Adds an item. It waits only while the reader is 1,024 items behind.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the item, which is then not added.
    pub async fn add(&self, item: T) -> Result<(), BatcherClosed<T>> {
        let sent = self.items.send((Instant::now(), item)).await;
        sent.map_err(|mpsc::error::SendError((_, item))| BatcherClosed(item))
    }
}

impl<T> Batches<T> {
    /// The next batch, which is never empty. Once every [`Batcher`] is dropped, what is left comes
    /// without waiting, and then `None`.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses no item.
    pub async fn recv(&mut self) -> Option<Vec<T>> {
        while self.batch.len() < self.max_size {
            // Items that are already there come first, so a late reader gets full batches.
            let received = match (self.items.try_recv(), self.due) {
                (Ok(received), _) => Some(received),
                (Err(_), None) => self.items.recv().await,
                (Err(_), Some(due)) => tokio::select! {
                    biased;
                    received = self.items.recv() => received,
                    () = sleep_until(due) => None,
                },
            };
            let Some((added_at, item)) = received else {
                break;
            };
            let due = *self.due.get_or_insert(deadline(added_at, self.max_age));
            self.batch.push(item);
            // A steady stream must not hold a batch back for ever.
            if added_at > due && self.batch.len() >= BUFFER {
                break;
            }
        }
        self.due.take().map(|_| std::mem::take(&mut self.batch))
    }
}

impl<T> Clone for Batcher<T> {
    fn clone(&self) -> Self {
        let items = self.items.clone();
        Self { items }
    }
}

impl<T> fmt::Debug for BatcherClosed<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("BatcherClosed").finish_non_exhaustive()
    }
}
