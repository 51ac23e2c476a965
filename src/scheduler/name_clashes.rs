//! Warns of jobs in memory that have the key of a job in the database.
//!
//! They are not refused, since a program that stops storing a job could then not be deployed.

use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::Notify;

use super::model::JobKey;
use super::store::backend::Backend;

const ASK_AGAIN: Duration = Duration::from_secs(5);

#[derive(Default)]
pub(crate) struct NameClashes {
    unchecked: Mutex<Vec<JobKey>>,
    added: Notify,
}

impl NameClashes {
    /// Adding a job in memory must not wait for the database, so the key is checked later.
    pub(crate) fn check(&self, job: JobKey) {
        self.unchecked.lock().push(job);
        self.added.notify_one();
    }

    /// It never returns.
    pub(super) async fn report(&self, database: &dyn Backend) {
        loop {
            self.added.notified().await;
            let keys = std::mem::take(&mut *self.unchecked.lock());
            let clashes = loop {
                match database.existing_jobs(&keys).await {
                    Ok(clashes) => break clashes,
                    Err(_) => tokio::time::sleep(ASK_AGAIN).await,
                }
            };
            for job in clashes {
                tracing::warn!(
                    job = job.as_str(),
                    "a job in memory hides the stored job with its key from this process; \
                     rename one, or remove the stored one from a client"
                );
            }
        }
    }
}
