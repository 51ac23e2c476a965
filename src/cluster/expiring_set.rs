//! A small set that all nodes see.

use std::time::Duration;

use crate::scheduler::api::setup::Scheduler;
use crate::scheduler::model::{SchedulerError, check_name};
use crate::scheduler::store::backend::Backend;

/// A small set of names that every process on a store sees, each kept for a time: the sessions
/// that have been signed out, for example. With no database store, it is the process's own.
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

    /// Keeps `member` for `lifetime` from now. Like the set's name, it has 1 to 255 bytes and no
    /// control character.
    pub async fn insert(&self, member: &str, lifetime: Duration) -> Result<(), SchedulerError> {
        self.check(member)?;
        self.store().add_member(&self.name, member, lifetime).await
    }

    /// As [`insert`](Self::insert), but a member that is there keeps its time. Of the processes that
    /// insert one together, only one gets `true`.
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

    /// Says whether it was there. Of the processes that remove one together, only one gets `true`.
    pub async fn remove(&self, member: &str) -> Result<bool, SchedulerError> {
        self.check(member)?;
        self.store().remove_member(&self.name, member).await
    }

    /// Those whose time is not up, in order.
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
