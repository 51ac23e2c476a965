//! A mailbox service as the host sees it.

use std::fmt;
use std::sync::Arc;

use anyhow::Context;
use async_trait::async_trait;
use tokio::task::coop::consume_budget;
use tokio_util::sync::CancellationToken;

use super::address::Address;
use super::error::{Refusal, SendError};
use super::receiver::Receiver;
use super::service::MailboxService;
use crate::Result;
use crate::host::context::HostContext;
use crate::host::error::Cancelled;
use crate::host::service::BackgroundService;

/// Shared by everything that could still serve a mailbox. Dropping the last holder closes the mailbox.
pub(super) struct CloseOnDrop<M> {
    pub address: Address<M>,
}

impl<M> Drop for CloseOnDrop<M> {
    fn drop(&mut self) {
        self.address.shared.discard();
    }
}

/// A [`MailboxService`] with its mailbox: a [`BackgroundService`] like any other.
#[must_use = "a service does nothing until it is added to a host"]
pub struct Served<S: MailboxService> {
    service: S,
    /// Made in `start`, and taken by `execute`.
    run: Option<Receiver<S::Message>>,
    close_on_drop: Arc<CloseOnDrop<S::Message>>,
}

impl<S: MailboxService> Served<S> {
    pub(super) fn new(service: S, close_on_drop: Arc<CloseOnDrop<S::Message>>) -> Self {
        Self {
            service,
            run: None,
            close_on_drop,
        }
    }

    async fn serve(&mut self, run: Receiver<S::Message>, token: CancellationToken) -> Result<()> {
        while !token.is_cancelled() {
            match run.take() {
                Some(message) => self.handle(message).await?,
                None => drop(token.run_until_cancelled(run.wait()).await),
            }
        }
        self.drain(run).await
    }

    /// Handles the messages already accepted. Unless the host is stopping, the mailbox stays open for
    /// the service's next start, so this handles a fixed count and does not wait for it to be empty.
    async fn drain(&mut self, run: Receiver<S::Message>) -> Result<()> {
        let mut owed = run.backlog();
        loop {
            if run.close_if_host_is_stopping() {
                owed = run.backlog();
            }
            // A clock step can make wall-clock timers due, which use up the count meant for messages.
            let owes = owed > 0 || run.has_last_messages();
            let Some(message) = owes.then(|| run.take()).flatten() else {
                run.finish();
                return Ok(());
            };
            owed = owed.saturating_sub(1);
            match self.handle(message).await {
                // A handler's `?` on a refused send to itself must not lose the remaining messages.
                Err(error) if Self::is_refused_by_own_mailbox(&error) => {
                    tracing::debug!("a message to itself was refused during shutdown");
                }
                handled => handled?,
            }
        }
    }

    fn is_refused_by_own_mailbox(error: &anyhow::Error) -> bool {
        let mut refusals = error
            .chain()
            .filter_map(|cause| cause.downcast_ref::<SendError<S::Message>>());
        refusals.any(|error| error.refusal() == Refusal::ClosedToOwner)
    }

    async fn handle(&mut self, message: S::Message) -> Result<()> {
        self.service
            .handle(message, &self.close_on_drop.address)
            .await?;
        // A handler that never waits must still let other tasks run.
        consume_budget().await;
        Ok(())
    }
}

#[async_trait]
impl<S: MailboxService> BackgroundService for Served<S> {
    fn name(&self) -> String {
        self.service.name()
    }

    fn attach(&mut self, context: &HostContext) {
        self.close_on_drop
            .address
            .shared
            .attach(self.service.name(), context);
        self.service.attach(context);
    }

    async fn start(&mut self, token: CancellationToken) -> Result<()> {
        let me = &self.close_on_drop.address;
        let run = Receiver::begin(me.shared.clone());
        let init = me.shared.as_owner(self.service.init(me));
        token.run_until_cancelled(init).await.ok_or(Cancelled)??;
        self.run = Some(run);
        Ok(())
    }

    async fn execute(&mut self, token: CancellationToken) -> Result<()> {
        let run = self
            .run
            .take()
            .context("`start` must come before `execute`")?;
        let shared = self.close_on_drop.address.shared.clone();
        shared.as_owner(self.serve(run, token)).await
    }

    async fn stop(&mut self, _: CancellationToken) -> Result<()> {
        self.close_on_drop
            .address
            .shared
            .as_owner(self.service.terminate())
            .await
    }
}

impl<S: MailboxService> fmt::Debug for Served<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Served")
            .field("name", &self.service.name())
            .finish_non_exhaustive()
    }
}
