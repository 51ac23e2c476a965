//! A run that is queued for a worker, and an ended attempt that is queued to be settled.

use std::sync::Arc;

use super::attempt::Attempt;
use super::source::Start;
use crate::scheduler::model::AttemptResult;
use crate::scheduler::rules::admit::{Admitted, RunSlot};

pub(super) enum Work {
    Admitted(Admitted),
    Unlimited(Start, RunSlot),
}

pub(super) struct EndedAttempt {
    pub(super) attempt: Arc<Attempt>,
    pub(super) slot: RunSlot,
    pub(super) result: AttemptResult,
}
