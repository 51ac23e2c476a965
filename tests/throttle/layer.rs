use std::convert::Infallible;
use std::future::{Ready, poll_fn, ready};
use std::task::{Context, Poll};

use futures_util::future::join_all;
use hostling::throttle::{Call, Limits, ThrottleError, ThrottleLayer};
use tokio::time::Instant;
use tower_layer::Layer;
use tower_service::Service;

use crate::support::{ms, since, throttle};

/// Answers with the request and the time at which it was called.
#[derive(Clone)]
struct Stamp(Instant);

impl Service<char> for Stamp {
    type Response = (char, u64);
    type Error = Infallible;
    type Future = Ready<Result<(char, u64), Infallible>>;

    fn poll_ready(&mut self, _: &mut Context<'_>) -> Poll<Result<(), Infallible>> {
        Poll::Ready(Ok(()))
    }

    fn call(&mut self, request: char) -> Self::Future {
        ready(Ok((request, since(self.0))))
    }
}

#[tokio::test(start_paused = true)]
async fn clones_of_a_service_share_the_throttle_and_refusals_can_be_told_apart() {
    let layer = ThrottleLayer::new(throttle(Limits::new().spacing(ms(100))));
    let layer = layer.call(Call::new().wait_timeout(ms(150)));
    let service = layer.layer(Stamp(Instant::now()));
    let requests = ['a', 'b', 'c'].map(async |request| {
        let mut service = service.clone();
        poll_fn(|cx| service.poll_ready(cx)).await.unwrap();
        let response = service.call(request).await;
        response.map_err(|error| *error.downcast::<ThrottleError>().unwrap())
    });
    let wanted = [
        Ok(('a', 0)),
        Ok(('b', 100)),
        Err(ThrottleError::WaitTimeout),
    ];
    assert_eq!(join_all(requests).await, wanted);
}
