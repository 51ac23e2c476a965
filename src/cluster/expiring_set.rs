//! A small set that all nodes see.

use std::time::Duration;

use crate::scheduler::api::setup::Scheduler;
use crate::scheduler::model::{SchedulerError, check_name};
use crate::scheduler::store::backend::Backend;

/// A small set of names that all the processes on a store share, each with an expiry time: signed-out
/// sessions, for example. With no database store, the set is local to the process.
///
/// ```
/// use hostling::cluster::ExpiringSet;
/// use std::time::Duration;
///
/// # #[tokio::main] async fn main() -> hostling::Result {
/// # let host = hostling::Host::new();
/// let blocked = ExpiringSet::new(&host.scheduler(), "blocked-senders");
/// blocked.insert("customer-7", Duration::from_secs(600)).await?;
/// assert_eq!(blocked.members().await?, ["customer-7"]);
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct ExpiringSet {
    scheduler: Scheduler,
    name: String,
}

impl ExpiringSet {
    /// The set of that name in the scheduler's store.
    pub fn new(scheduler: &Scheduler, name: impl Into<String>) -> Self {
        Self {
            scheduler: scheduler.clone(),
            name: name.into(),
        }
    }

    /// Keeps `member` for `lifetime` from now. Like the set's name, `member` must have 1 to 255 bytes and
    /// no control characters.
    pub async fn insert(&self, member: &str, lifetime: Duration) -> Result<(), SchedulerError> {
        self.check(member)?;
        self.store().add_member(&self.name, member, lifetime).await
    }

    /// Like [`insert`](Self::insert), but an existing member keeps its expiry. Returns whether the
    /// member is new. If several processes insert the same member at once, only one gets `true`.
    pub async fn insert_new(
        &self,
        member: &str,
        lifetime: Duration,
    ) -> Result<bool, SchedulerError> {
        self.check(member)?;
        self.store()
            .add_new_member(&self.name, member, lifetime)
            .await
    }

    /// Removes `member`, and returns whether it was in the set. If several processes remove the same
    /// member at once, only one gets `true`.
    pub async fn remove(&self, member: &str) -> Result<bool, SchedulerError> {
        self.check(member)?;
        self.store().remove_member(&self.name, member).await
    }

    /// The members that have not expired, sorted.
    pub async fn members(&self) -> Result<Vec<String>, SchedulerError> {
        self.store().members(&self.name).await
    }

    fn check(&self, member: &str) -> Result<(), SchedulerError> {
        (check_name("set's name", &self.name).and(check_name("member", member)))
            .map_err(SchedulerError::InvalidSetup)
    }

    fn store(&self) -> &dyn Backend {
        let engine = &self.scheduler.engine;
        engine.stores().next().unwrap_or(&*engine.memory)
    }
}
