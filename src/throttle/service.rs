//! A throttle that shuts down with its host.

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::handle::{Backlog, Throttle};
use crate::Result;
use crate::clock::alarm::sleep_until;
use crate::host::context::HostContext;
use crate::host::error::Cancelled;
use crate::host::lifetime::Lifetime;
use crate::host::service::HostedService;

/// Shuts a [`Throttle`] down with the host. Add it before the services that use the throttle.
///
/// With [`Backlog::Drop`], waiting and new calls are refused before any service stops. With
/// [`Backlog::Drain`], calls are accepted until this service's turn to stop, and go on starting for
/// four fifths of the time to the shutdown deadline; any still waiting are then refused. Either
/// way, its stop waits for the calls that are running.
///
/// ```
/// use hostling::Host;
/// use hostling::throttle::{Backlog, Limits, Throttle, ThrottleService};
///
/// let api = Throttle::new(Limits::new().max_concurrency(4))?;
/// let mut host = Host::new();
/// host.add_hosted_service(ThrottleService::new(api.clone(), Backlog::Drain));
/// # hostling::Result::<()>::Ok(())
/// ```
#[derive(Debug)]
pub struct ThrottleService {
    throttle: Throttle,
    backlog: Backlog,
    lifetime: Option<Lifetime>,
    /// Ends the drain on time. A task, since services that stop earlier may be waiting in the throttle.
    end_of_drain: Option<AbortOnDropHandle<()>>,
}

impl ThrottleService {
    /// A service that shuts `throttle` down, and treats its waiting calls as `backlog` says.
    pub fn new(throttle: Throttle, backlog: Backlog) -> Self {
        Self {
            throttle,
            backlog,
            lifetime: None,
            end_of_drain: None,
        }
    }
}

#[async_trait]
impl HostedService for ThrottleService {
    fn attach(&mut self, context: &HostContext) {
        self.lifetime = Some(context.lifetime());
    }

    async fn start(&mut self, _: CancellationToken) -> Result<()> {
        // After a restart, the throttle is still closed from the stop.
        self.throttle.shared.update(|state, _| state.reopen());
        Ok(())
    }

    async fn stopping(&mut self, _: CancellationToken) -> Result<()> {
        if self.backlog == Backlog::Drop {
            self.throttle.close(Backlog::Drop);
        } else if let Some(lifetime) = self.lifetime.as_ref().filter(|it| it.is_stopping()) {
            let cutoff = lifetime.drain_deadline();
            let throttle = self.throttle.clone();
            self.end_of_drain = Some(AbortOnDropHandle::new(tokio::spawn(async move {
                sleep_until(cutoff).await;
                end_drain(&throttle);
            })));
        }
        Ok(())
    }

    async fn stop(&mut self, token: CancellationToken) -> Result<()> {
        let finished = self.throttle.shutdown(self.backlog);
        let in_time = token.run_until_cancelled(finished).await.is_some();
        self.end_of_drain = None;
        if !in_time {
            end_drain(&self.throttle);
            if self.throttle.stats().running > 0 {
                return Err(Cancelled.into());
            }
        }
        Ok(())
    }
}

fn end_drain(throttle: &Throttle) {
    let waiting = throttle.stats().waiting;
    throttle.close(Backlog::Drop);
    if waiting > 0 {
        tracing::warn!(
            waiting,
            "no time is left to drain a throttle; refusing the calls that wait"
        );
    }
}
