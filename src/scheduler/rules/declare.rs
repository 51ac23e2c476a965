//! What adding or replacing a job or a trigger does when it already exists.

use jiff::Timestamp;

use crate::scheduler::model::{Cursor, JobKey, Pattern, SchedulerError, Timing, Trigger};

/// Whether the job or trigger is expected to exist already.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Put {
    /// Fails as a duplicate if it exists.
    Add,
    /// Fails as unknown if it does not exist.
    Replace,
    Either,
}

impl Put {
    pub(crate) fn allows(self, exists: bool) -> bool {
        self != if exists { Self::Add } else { Self::Replace }
    }

    pub(crate) fn refusal_of_job(self, job: &JobKey) -> SchedulerError {
        match self {
            Self::Add => SchedulerError::DuplicateJob(job.clone()),
            _ => SchedulerError::UnknownJob(job.clone()),
        }
    }

    pub(crate) fn refusal_of_trigger(self, job: &JobKey, name: &str) -> SchedulerError {
        match self {
            Self::Add => SchedulerError::DuplicateTrigger(job.clone(), name.into()),
            _ => SchedulerError::UnknownTrigger(job.clone(), name.into()),
        }
    }
}

/// How a trigger was added to its job.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Origin {
    /// Declared with the job, as happens each time a program starts.
    Job,
    /// Added by a separate call.
    Call,
}

/// Whether a trigger keeps its next time when `new` replaces it. `old` is the existing trigger's timing
/// and its limit on the number of runs.
pub(crate) fn keeps_its_time(old: (&Timing, Option<u32>), new: &Trigger, origin: Origin) -> bool {
    let counts_from_call =
        origin == Origin::Call && matches!(new.timing.pattern, Pattern::After(_));
    !counts_from_call && old == (&new.timing, new.settings.times)
}

/// The first tick of a schedule that replaces one whose last tick was `previous`. If the clock has
/// stepped back, the new schedule must not repeat the old schedule's ticks.
pub(crate) fn arm(timing: &Timing, previous: Option<Timestamp>, now: Timestamp) -> Option<Cursor> {
    let floor = previous.filter(|_| !timing.is_one_shot());
    timing.arm(floor.map_or(now, |previous| previous.max(now)))
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const TEN: Duration = Duration::from_secs(10);

    #[test]
    fn only_the_same_schedule_keeps_its_time() {
        let (every, after) = (|| Trigger::every(TEN), || Trigger::after(TEN));
        for (old, new, origin, expected) in [
            (every(), every().data([("a", 1)]), Origin::Call, true),
            (every(), Trigger::every(TEN * 2), Origin::Call, false),
            (every(), every().times(3), Origin::Job, false),
            (after(), after(), Origin::Job, true),
            (after(), after(), Origin::Call, false),
        ] {
            let old = (&old.timing, old.settings.times);
            assert_eq!(keeps_its_time(old, &new, origin), expected, "{new}");
        }
    }

    #[test]
    fn a_recurring_schedule_starts_after_the_last_tick_of_the_old_one() {
        let at = |second| Timestamp::constant(second, 0);
        for (trigger, previous, expected) in [
            (Trigger::every(TEN), 50, 110),
            (Trigger::every(TEN), 150, 160),
            (Trigger::after(TEN), 150, 110),
        ] {
            let cursor = arm(&trigger.timing, Some(at(previous)), at(100));
            assert_eq!(cursor.unwrap().next, at(expected));
        }
    }
}
