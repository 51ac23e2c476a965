//! What becomes of a run when an attempt has ended. Every store decides with this.

use std::time::Duration;

use super::live::Ending;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Ends,
    /// It ends, and is kept as a failed run.
    Fails,
    /// That attempt follows after the delay.
    Again {
        attempt: u32,
        delay: Duration,
    },
}

impl Verdict {
    /// A run is no longer wanted once its job is removed, or a later tick has replaced it.
    pub(crate) fn after(attempt: u32, ending: &Ending, is_wanted: bool) -> Self {
        match ending.retry_in {
            Some(delay) if is_wanted => Self::Again {
                attempt: attempt.saturating_add(1),
                delay,
            },
            _ if ending.outcome.is_failure() => Self::Fails,
            _ => Self::Ends,
        }
    }
}
