//! What the API and the metrics call each outcome.

use hostling::scheduler::Outcome;

pub(crate) fn outcome_name(outcome: &Outcome) -> &'static str {
    match outcome {
        Outcome::Succeeded => "succeeded",
        Outcome::Failed(_) => "failed",
        Outcome::TimedOut => "timed-out",
        Outcome::Interrupted => "interrupted",
        Outcome::Vetoed => "vetoed",
        Outcome::Cancelled => "cancelled",
        Outcome::Snoozed => "snoozed",
        _ => "other",
    }
}
