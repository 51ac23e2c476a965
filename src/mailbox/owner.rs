//! Making a mailbox, and giving it to a service.

use std::fmt;
use std::sync::Arc;

use super::address::Address;
use super::error::ZeroError;
use super::served::{CloseOnDrop, Served};
use super::service::MailboxService;
use super::shared::SharedMailbox;
use crate::host::factory::{Factory, factory};

const DEFAULT_CAPACITY: usize = 1024;

/// A service's messages and timers.
///
/// It is made before the service, so that services can be given each other's addresses. Dropping
/// it closes it.
#[must_use = "a mailbox is closed when it is dropped"]
pub struct Mailbox<M> {
    close_on_drop: Arc<CloseOnDrop<M>>,
}

impl<M: Send + 'static> Mailbox<M> {
    /// A mailbox in which 1,024 messages can wait.
    pub fn new() -> Self {
        Self::holding(DEFAULT_CAPACITY)
    }

    /// A mailbox in which `capacity` messages can wait. Timers, and what the service sends itself,
    /// do not count.
    pub fn bounded(capacity: usize) -> Result<Self, ZeroError> {
        match capacity {
            0 => Err(ZeroError {
                setting: "a mailbox's capacity",
            }),
            _ => Ok(Self::holding(capacity)),
        }
    }

    fn holding(capacity: usize) -> Self {
        let address = Address {
            shared: Arc::new(SharedMailbox::new(capacity)),
        };
        Self {
            close_on_drop: Arc::new(CloseOnDrop { address }),
        }
    }

    /// The way to send to this mailbox.
    pub fn address(&self) -> Address<M> {
        self.close_on_drop.address.clone()
    }

    /// Gives the mailbox to `service`. Add the result to a host.
    pub fn serve<S: MailboxService<Message = M>>(self, service: S) -> Served<S> {
        Served::new(service, self.close_on_drop)
    }

    /// Gives the mailbox to each service that `make` returns, so that a restart has fresh state and
    /// the same address. Add the result to a host or a supervisor, as any [`factory`].
    pub fn factory<S: MailboxService<Message = M>>(
        self,
        mut make: impl FnMut() -> S + Send + 'static,
    ) -> Factory<Served<S>> {
        factory(move || Served::new(make(), self.close_on_drop.clone()))
    }
}

impl<M: Send + 'static> Default for Mailbox<M> {
    fn default() -> Self {
        Self::new()
    }
}

impl<M> fmt::Debug for Mailbox<M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mailbox").finish_non_exhaustive()
    }
}
