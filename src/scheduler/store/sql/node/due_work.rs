//! When each of a node's steps is next due. It reads no clock.

use std::time::Duration;

use tokio::time::Instant;

pub(super) const POLL: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub(super) enum Step {
    /// Take over from the nodes that have died.
    TakeOver,
    /// Find the queues and the lost runs from the tables.
    Survey,
    /// Read the jobs that have queues again.
    Jobs,
    /// Warn of runs that no node can run.
    Orphans,
    /// Look for cancellations and pauses.
    Watch,
    /// Fire triggers, and make scheduled runs ready.
    Fire,
    /// Judge dependencies, and apply the requests that users' transactions have left.
    FollowUp,
    /// Read the change log.
    Poll,
    /// Read it again, in case a notification was held back.
    Recheck,
}

const STEPS: usize = Step::Recheck as usize + 1;

pub(super) struct Steps([Option<Instant>; STEPS]);

impl Steps {
    pub(super) fn all_due_at(time: Instant) -> Self {
        Self([Some(time); STEPS])
    }

    /// Says whether the step is due and, if so, has it come again at `then`.
    pub(super) fn take(&mut self, step: Step, now: Instant, then: Option<Duration>) -> bool {
        let due = &mut self.0[step as usize];
        let is_due = due.is_some_and(|due| due <= now);
        if is_due {
            *due = then.map(|period| now + period);
        }
        is_due
    }

    pub(super) fn no_later_than(&mut self, step: Step, time: impl Into<Option<Instant>>) {
        let due = &mut self.0[step as usize];
        *due = due.iter().copied().chain(time.into()).min();
    }

    pub(super) fn cancel(&mut self, steps: impl IntoIterator<Item = Step>) {
        steps
            .into_iter()
            .for_each(|step| self.0[step as usize] = None);
    }

    pub(super) fn first(&self) -> Option<Instant> {
        self.0.into_iter().flatten().min()
    }
}
