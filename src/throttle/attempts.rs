//! Whether a throttled call is tried again, and when.

use tokio::time::Instant;

use super::error::ThrottleError;
use super::report::Event;
use super::shared::Shared;
use crate::clock::alarm::{Alarm, deadline, sleep_until};
use crate::retry::Retry;

pub(crate) struct Attempts<'a> {
    shared: &'a Shared,
    retry: Retry,
    made: u32,
}

impl<'a> Attempts<'a> {
    pub(super) fn new(shared: &'a Shared, retry: Retry) -> Self {
        Self {
            shared,
            retry,
            made: 0,
        }
    }

    /// The wait before the next attempt, or `None` if that outcome is the last.
    pub(crate) fn back_off_after<T, E>(
        &mut self,
        outcome: &Result<Result<T, E>, ThrottleError>,
    ) -> Option<Alarm> {
        self.made = self.made.saturating_add(1);
        let ran_and_failed = matches!(
            outcome,
            Ok(Err(_)) | Err(ThrottleError::RunTimeout | ThrottleError::Lost)
        );
        if !ran_and_failed {
            return None;
        }
        let delay = self.retry.delay_after(self.made)?;
        self.shared.announce(Event::Retrying { attempt: self.made });
        Some(sleep_until(deadline(Instant::now(), delay)))
    }
}
