//! Turns a request into a run.

use std::time::Duration;

use jiff::Timestamp;

use crate::clock::wall::later;
use crate::scheduler::model::{Due, Effect, Run, RunId, RunRequest};

const KEY_LIFETIME: Duration = Duration::from_hours(24);

/// Makes the request's run. `is_blocked` means that the run has to wait for a predecessor.
pub(crate) fn accept(
    request: &RunRequest,
    id: RunId,
    is_blocked: bool,
    now: Timestamp,
) -> (Run, Effect) {
    let due = due(request, Duration::ZERO, now);
    let mut run = Run::new(id, request.priority, time_of(due, now));
    run.partition.clone_from(&request.partition);
    let effect = match is_blocked {
        true => run.block(),
        false => run.wait(due, now),
    };
    (run, effect)
}

/// When the request's run is due, given that the run has already `waited` since it was first requested.
pub(crate) fn due(request: &RunRequest, waited: Duration, now: Timestamp) -> Due {
    match request.max_wait.map(|most| most.saturating_sub(waited)) {
        Some(left) if later(now, left) < time_of(request.due, now) => Due::After(left),
        _ => request.due,
    }
}

pub(crate) fn time_of(due: Due, now: Timestamp) -> Timestamp {
    match due {
        Due::After(Duration::ZERO) => now,
        Due::After(delay) => later(now, delay),
        Due::At(time) => time,
    }
}

/// When an idempotency key that is first used now expires. Using the key again does not extend it.
pub(crate) fn key_expiry(now: Timestamp) -> Timestamp {
    later(now, KEY_LIFETIME)
}

/// Whether an idempotency key with this expiry is still live, so that a request with it is a duplicate.
pub(crate) fn is_remembered(expiry: Timestamp, now: Timestamp) -> bool {
    now < expiry
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scheduler::model::RunState::{Ready, Scheduled};

    fn at(second: i64) -> Timestamp {
        Timestamp::constant(second, 0)
    }

    #[test]
    fn a_request_is_scheduled_only_for_a_time_to_come() {
        let request = || RunRequest::new("a");
        for (request, state, scheduled_at) in [
            (request(), Ready, 100),
            (request().delay(Duration::from_secs(5)), Scheduled, 105),
            (
                request().at(at(200)).max_wait(Duration::from_secs(9)),
                Scheduled,
                109,
            ),
            (request().at(at(101)), Scheduled, 101),
            (request().at(at(100)), Ready, 100),
            (request().delay(Duration::MAX).at(at(7)), Ready, 7),
        ] {
            let (run, _) = accept(&request, RunId::stored(1), false, at(100));
            assert_eq!((run.state, run.scheduled_at), (state, at(scheduled_at)));
        }
    }

    #[test]
    fn a_key_is_remembered_for_a_day() {
        for (now, expected) in [(0, true), (86_399, true), (86_400, false)] {
            assert_eq!(is_remembered(key_expiry(at(0)), at(now)), expected);
        }
    }
}
