//! Turning the triggers that are due into runs.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use super::runs::{Runs, stub};
use super::slots::Slots;
use super::time::{Line, Now};
use super::timetable::{CohortId, Standing, TriggerId};
use super::waiting::JobId;
use crate::clock::wall::later;
use crate::scheduler::job::policy::Misfire;
use crate::scheduler::run::live::{Flag, Run, StopReason, Ticket};
use crate::scheduler::run::record::Outcome;
use crate::scheduler::runner::batch::BATCH;
use crate::scheduler::runner::ledger::Dispatch;
use crate::scheduler::trigger::firing::{self, Backlog, Due, Placement, Then};
use crate::scheduler::trigger::timing::{Cursor, Timing};

/// A due cohort's ticks, under the misfire policy of the member last looked at.
struct Firing {
    timing: Arc<Timing>,
    cursor: Cursor,
    misfire: Misfire,
    due: Due,
}

impl Runs {
    /// Lets go of runs whose delay is over and fires triggers that are due, until the outbox has
    /// about a batch. Says whether it left some.
    pub(super) fn fire_due(&mut self, slots: &mut Slots, now: Now) -> bool {
        // Work is counted, not runs, so that skipped and paused ticks do not hold the lock either.
        let mut work = 0;
        while work < BATCH
            && let Some(run) = self.delayed.pop_due(now.steady)
        {
            self.outbox.push(Dispatch::after_wait(run));
            work += 1;
        }
        while let Some((cohort, cursor)) = slots.timetable.most_due(now) {
            let members = slots.timetable.cohort(cohort).members.len();
            work += members;
            if work > BATCH {
                return true;
            }
            self.outbox.reserve(members);
            self.fire_cohort(slots, cohort, cursor, now);
        }
        self.delayed
            .first_due()
            .is_some_and(|until| until <= now.steady)
    }

    fn fire_cohort(&mut self, slots: &mut Slots, id: CohortId, cursor: Cursor, now: Now) {
        let timing = slots.timetable.cohort(id).timing.clone();
        let line = Line::of(&timing);
        let misfire = Misfire::default();
        let due = firing::due(&timing, cursor, misfire, now.on(line));
        let usual = due.then;
        let mut firing = Firing {
            timing,
            cursor,
            misfire,
            due,
        };
        let standing = |then| match then {
            Then::TicksAt(next) => Some(Standing::Queued(Cursor { next, ..cursor })),
            Then::WaitsForRun => Some(Standing::AwaitingRun),
            Then::Ends => None,
        };
        // Members leave only afterwards, so that the cohort stays as it is meanwhile.
        let mut leaving = Vec::new();
        for index in 0..slots.timetable.cohort(id).members.len() {
            let trigger = slots.timetable.cohort(id).members[index];
            if !slots.may_fire(slots.trigger(trigger)) {
                leaving.push((trigger, Some(Standing::Parked(cursor))));
                continue;
            }
            let then = self.fire_trigger(slots, trigger, &mut firing, now);
            if then != usual || then == Then::Ends {
                leaving.push((trigger, standing(then)));
            }
        }
        if let Some(standing) = standing(usual) {
            slots.timetable.move_cohort(id, standing);
        }
        for (trigger, standing) in leaving {
            match standing {
                Some(standing) => slots.timetable.move_trigger(trigger, standing),
                None => slots.remove_trigger(trigger),
            }
        }
    }

    fn fire_trigger(
        &mut self,
        slots: &mut Slots,
        id: TriggerId,
        firing: &mut Firing,
        now: Now,
    ) -> Then {
        let line = Line::of(&firing.timing);
        let trigger = slots.trigger(id);
        let job = &slots.job(trigger.job).definition;
        if let Some(since) = firing.due.missed_since {
            if firing.misfire != job.settings.misfire {
                firing.misfire = job.settings.misfire;
                firing.due =
                    firing::due(&firing.timing, firing.cursor, firing.misfire, now.on(line));
            }
            let (name, runs) = (trigger.settings.name.as_str(), firing.due.ticks.len());
            self.reporter
                .misfired(&job.key, name, now.to_wall(line, since), runs);
        }
        let backlog = Backlog {
            overlap: job.settings.overlap,
            unfinished: trigger.current.as_ref().map_or(0, |run| {
                1 + self.behind.get(&run.ticket.id).map_or(0, VecDeque::len)
            }),
            remaining: trigger.remaining(),
        };
        firing
            .due
            .place(&firing.timing, backlog, |tick, placement| {
                self.fire_tick(slots, id, now.to_wall(line, tick), placement, now);
            })
    }

    fn fire_tick(
        &mut self,
        slots: &mut Slots,
        id: TriggerId,
        tick: Timestamp,
        placement: Placement,
        now: Now,
    ) {
        let trigger = &mut slots.triggers[id as usize];
        let job = &mut slots.jobs[trigger.job as usize];
        let ahead = trigger.current.clone();
        if placement == Placement::Skipped {
            let is_first = ahead.is_some_and(|run| run.mark(Flag::Overran));
            self.reporter.skipped(
                &job.definition.key,
                trigger.settings.name.as_str(),
                tick,
                is_first,
            );
            self.archive
                .add_skip(job.history.get_or_insert_default(), now.wall);
            return;
        }
        let run = Run::new(Ticket {
            id: self.take_id(),
            job: job.definition.clone(),
            trigger: Some(trigger.settings.name.clone()),
            data: trigger.settings.data.clone(),
            scheduled_at: tick,
            attempt: 1,
            priority: trigger.settings.priority,
            stub: stub(trigger.job, id),
        });
        job.unfinished += 1;
        self.unfinished += 1;
        trigger.fired = trigger.fired.saturating_add(1);
        trigger.previous = tick.into();
        match (placement, ahead) {
            (Placement::Behind, Some(ahead)) => {
                self.behind
                    .entry(ahead.ticket.id)
                    .or_default()
                    .push_back(run);
            }
            (Placement::Instead, Some(ahead)) => self.supersede(slots, &ahead, run, now),
            _ => {
                if placement == Placement::First {
                    trigger.current = Some(run.clone());
                }
                match trigger.settings.draw_jitter() {
                    Duration::ZERO => self.outbox.push(Dispatch {
                        run,
                        handler: job.handler.clone(),
                    }),
                    jitter => {
                        self.delayed
                            .insert(trigger.job, run, Some(later(now.steady, jitter)))
                    }
                }
            }
        }
    }

    fn supersede(&mut self, slots: &mut Slots, ahead: &Run, run: Arc<Run>, now: Now) {
        let job = (run.ticket.stub >> 32) as JobId;
        for dropped in self
            .behind
            .insert(ahead.ticket.id, [run].into())
            .unwrap_or_default()
        {
            self.finish(slots, &dropped.ticket, || Outcome::Interrupted, || now);
        }
        ahead.mark(Flag::Replaced);
        ahead.interrupt(StopReason::Interrupt);
        if self.delayed.remove(job, ahead.ticket.id).is_some() {
            let successor = self.settle(slots, ahead, None, || now);
            self.outbox.extend(successor);
        }
    }
}
