//! Trying a throttled call again.

use tokio::time::Instant;

use super::error::ThrottleError;
use super::report::Event;
use super::shared::SharedThrottle;
use crate::clock::alarm::{deadline, sleep_until};
use crate::retry::Retry;

/// Makes calls until one succeeds, is refused or has no retry left.
pub(super) async fn repeat<T, E, F: Future<Output = Result<Result<T, E>, ThrottleError>>>(
    throttle: &SharedThrottle,
    retry: Retry,
    mut call: impl FnMut() -> F,
) -> F::Output {
    let mut attempt = 0_u32;
    loop {
        attempt = attempt.saturating_add(1);
        let delay = {
            let outcome = call().await;
            let ran_and_failed = matches!(
                outcome,
                Ok(Err(_)) | Err(ThrottleError::RunTimeout | ThrottleError::Lost)
            );
            match ran_and_failed.then(|| retry.delay_after(attempt)).flatten() {
                Some(delay) => delay,
                None => return outcome,
            }
        };
        throttle.announce(Event::Retrying { attempt });
        sleep_until(deadline(Instant::now(), delay)).await;
    }
}
