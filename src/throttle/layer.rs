//! A throttle as tower middleware.

use std::error::Error;
use std::pin::Pin;
use std::task::{Context, Poll};

use tower_layer::Layer;
use tower_service::Service;

use super::call::Call;
use super::handle::Throttle;

type BoxError = Box<dyn Error + Send + Sync>;

/// Sends each request to a tower service through a [`Throttle`]. Needs the feature `tower`.
///
/// Every service made by the layer, and every clone of one, shares the throttle. A refusal is a
/// boxed [`ThrottleError`](super::ThrottleError).
#[derive(Clone, Debug)]
pub struct ThrottleLayer {
    throttle: Throttle,
    call: Call,
}

impl ThrottleLayer {
    /// Makes each request an ordinary call.
    pub fn new(throttle: Throttle) -> Self {
        let call = Call::new();
        Self { throttle, call }
    }

    /// Sets each request's priority, weight and timeouts.
    #[must_use]
    pub fn call(mut self, call: impl Into<Call>) -> Self {
        self.call = call.into();
        self
    }
}

impl<S> Layer<S> for ThrottleLayer {
    type Service = Throttled<S>;

    fn layer(&self, inner: S) -> Throttled<S> {
        let layer = self.clone();
        Throttled { inner, layer }
    }
}

/// The service that a [`ThrottleLayer`] makes.
///
/// A request waits in its response future, not in `poll_ready`, so a service that is ready but
/// unused holds no slot, and the limits hold for the moments at which `S` is called.
#[derive(Clone, Debug)]
pub struct Throttled<S> {
    inner: S,
    layer: ThrottleLayer,
}

impl<S, Request> Service<Request> for Throttled<S>
where
    S: Service<Request, Error: Into<BoxError>, Future: Send> + Clone + Send + 'static,
    Request: Send + 'static,
{
    type Response = S::Response;
    type Error = BoxError;
    type Future = Pin<Box<dyn Future<Output = Result<S::Response, BoxError>> + Send>>;

    fn poll_ready(&mut self, cx: &mut Context<'_>) -> Poll<Result<(), BoxError>> {
        self.inner.poll_ready(cx).map_err(Into::into)
    }

    fn call(&mut self, request: Request) -> Self::Future {
        // Only the instance that was polled is known to be ready, so the request takes that one.
        let fresh = self.clone();
        let Self { mut inner, layer } = std::mem::replace(self, fresh);
        Box::pin(async move {
            let respond = async move { inner.call(request).await.map_err(Into::into) };
            layer.throttle.run_with(layer.call, respond).await?
        })
    }
}
