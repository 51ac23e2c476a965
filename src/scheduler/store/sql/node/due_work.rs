//! When each of a node's routines is next due. It reads no clock.

use std::time::Duration;

use tokio::time::Instant;

pub(super) const POLL: Duration = Duration::from_millis(250);

#[derive(Clone, Copy)]
pub(super) enum Routine {
    /// Take over from the nodes that have died.
    TakeOver,
    /// Find the queues and the lost runs by scanning the tables, without the log or its summary.
    Survey,
    /// Reread the rows of the jobs that have queues.
    Jobs,
    /// Warn of runs that no node can run.
    Orphans,
    /// Look for cancellations and pauses.
    Watch,
    /// Fire triggers, and make scheduled runs ready.
    Fire,
    /// Judge dependencies, and apply the requests that users' transactions have deferred.
    FollowUp,
    /// Read the change log.
    Poll,
    /// Read the change log again, in case a notification was held back.
    Recheck,
}

const ROUTINES: usize = Routine::Recheck as usize + 1;

pub(super) struct Routines([Option<Instant>; ROUTINES]);

impl Routines {
    pub(super) fn all_due_at(time: Instant) -> Self {
        Self([Some(time); ROUTINES])
    }

    /// Returns whether the routine is due. If so, it is next due after `then`, or unscheduled for `None`.
    pub(super) fn take(&mut self, routine: Routine, now: Instant, then: Option<Duration>) -> bool {
        let due = &mut self.0[routine as usize];
        let is_due = due.is_some_and(|due| due <= now);
        if is_due {
            *due = then.map(|period| now + period);
        }
        is_due
    }

    pub(super) fn no_later_than(&mut self, routine: Routine, time: impl Into<Option<Instant>>) {
        let due = &mut self.0[routine as usize];
        *due = due.iter().copied().chain(time.into()).min();
    }

    pub(super) fn postpone(&mut self, routine: Routine, time: Instant) {
        let due = &mut self.0[routine as usize];
        *due = Some(time).max(*due);
    }

    pub(super) fn cancel(&mut self, routines: impl IntoIterator<Item = Routine>) {
        routines
            .into_iter()
            .for_each(|routine| self.0[routine as usize] = None);
    }

    pub(super) fn first(&self) -> Option<Instant> {
        self.0.into_iter().flatten().min()
    }
}
