//! The trait that mailbox services implement.

use async_trait::async_trait;

use super::address::Address;
use crate::Result;
use crate::host::context::HostContext;
use crate::host::service::short_type_name;

/// Private state, and what to do with each message. A [`Mailbox`](super::Mailbox) hosts it.
///
/// An error or a panic is the service's failure, as in any background service: it stops the host
/// unless the service's options say otherwise. The message in hand is not delivered again.
#[async_trait]
#[doc(alias("actor", "GenServer"))]
pub trait MailboxService: Send + 'static {
    /// What the service can be sent; usually an enum.
    type Message: Send + 'static;

    /// Handles one message. The next waits until this returns.
    async fn handle(&mut self, message: Self::Message, me: &Address<Self::Message>) -> Result<()>;

    /// Runs at each start and restart, before any message. The services after this one wait for
    /// it. If start-up is abandoned, it is dropped at an `await`.
    async fn init(&mut self, _me: &Address<Self::Message>) -> Result<()> {
        Ok(())
    }

    /// Runs after the last message, once for each `init` that succeeded. That includes after a
    /// handler's error, but not after a panic.
    async fn terminate(&mut self) -> Result<()> {
        Ok(())
    }

    /// The name in logs, errors and health. By default, the type's.
    fn name(&self) -> String {
        short_type_name::<Self>()
    }

    /// Receives the host's handles, when the service is added.
    fn attach(&mut self, _context: &HostContext) {}
}
