//! One term of a singleton: the life of its service, cut short if the lease is lost.

use std::time::Duration;

use futures_util::future::BoxFuture;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;

use crate::Result;
use crate::host::error::Cancelled;
use crate::host::service::BackgroundService;
use crate::scheduler::executor::gate::GatePermit;

pub(super) struct Term {
    /// Declared before `_gate_permit`, so that the service is dropped before another node may begin.
    service: Box<dyn BackgroundService>,
    please_stop: CancellationToken,
    pub(super) time_is_up: CancellationToken,
    /// Fires the two tokens once the lease is lost, and ends when the service has to be dropped.
    loss: BoxFuture<'static, ()>,
    is_stop_due: bool,
    _gate_permit: GatePermit,
}

impl Term {
    pub(super) fn new(
        service: Box<dyn BackgroundService>,
        gate_permit: GatePermit,
        token: &CancellationToken,
    ) -> Self {
        let (please_stop, time_is_up) = (token.child_token(), CancellationToken::new());
        let (lost, notice) = (gate_permit.lost.clone(), gate_permit.notice);
        Self {
            service,
            please_stop: please_stop.clone(),
            time_is_up: time_is_up.clone(),
            loss: Box::pin(async move {
                lost.cancelled().await;
                please_stop.cancel();
                sleep(notice / 2).await;
                time_is_up.cancel();
                sleep(notice / 2).await;
            }),
            is_stop_due: false,
            _gate_permit: gate_permit,
        }
    }

    pub(super) async fn start_and_execute(&mut self) -> Result {
        let life = async {
            self.service.start(self.please_stop.clone()).await?;
            self.is_stop_due = true;
            self.service.execute(self.please_stop.clone()).await
        };
        tokio::select! {
            biased;
            () = &mut self.loss => self.is_stop_due = false,
            result = life => return excuse(result, self.please_stop.is_cancelled()),
        }
        Ok(())
    }

    /// Stops the service, and then releases the permit. If `timeout` passes first, `time_is_up` fires.
    pub(super) async fn stop(mut self, timeout: Option<Duration>) -> Result {
        if !self.is_stop_due {
            return Ok(());
        }
        let timer = async {
            sleep(timeout.unwrap_or(Duration::MAX)).await;
            self.time_is_up.cancel();
            std::future::pending().await
        };
        tokio::select! {
            biased;
            () = &mut self.loss => Ok(()),
            () = timer, if timeout.is_some() => Ok(()),
            result = self.service.stop(self.time_is_up.clone()) => {
                excuse(result, self.please_stop.is_cancelled() || self.time_is_up.is_cancelled())
            }
        }
    }
}

/// Treats `Cancelled` as success if the service was asked to stop.
fn excuse(result: Result, was_asked: bool) -> Result {
    match result {
        Err(error) if was_asked && Cancelled::caused(&error) => Ok(()),
        result => result,
    }
}
