//! A closure as a background service.

use std::fmt;

use anyhow::Context;
use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use super::service::BackgroundService;
use crate::Result;

/// Makes a [`BackgroundService`] whose `execute` is the closure.
///
/// The closure runs once, so it can own what it uses. To restart it, make it in a
/// [`factory`](crate::factory).
///
/// ```
/// use hostling::{Host, service_fn};
///
/// let mut host = Host::new();
/// host.add_hosted_service(service_fn("idle", |token| async move {
///     token.cancelled().await;
///     Ok(())
/// }));
/// ```
pub fn service_fn<F, Fut>(name: impl Into<String>, execute: F) -> ServiceFn<F>
where
    F: FnOnce(CancellationToken) -> Fut + Send + 'static,
    Fut: Future<Output = Result<()>> + Send,
{
    ServiceFn {
        name: name.into(),
        execute: Some(execute),
    }
}

/// The service that [`service_fn`] makes.
pub struct ServiceFn<F> {
    name: String,
    execute: Option<F>,
}

#[async_trait]
impl<F, Fut> BackgroundService for ServiceFn<F>
where
    F: FnOnce(CancellationToken) -> Fut + Send + 'static,
    Fut: Future<Output = Result<()>> + Send,
{
    async fn execute(&mut self, token: CancellationToken) -> Result<()> {
        let execute = self.execute.take();
        execute.context("a `service_fn` runs once; make it in a `factory`")?(token).await
    }

    fn name(&self) -> String {
        self.name.clone()
    }

    fn runs_once(&self) -> bool {
        true
    }
}

impl<F> fmt::Debug for ServiceFn<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ServiceFn").field(&self.name).finish()
    }
}
