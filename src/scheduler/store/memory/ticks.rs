//! Firing the triggers that are due, and making scheduled runs ready.

use jiff::Timestamp;
use slotmap::Key;

use super::state::MemoryState;
use super::time::{ClockKind, Now};
use super::timetable::{GroupId, MAX_GROUP, TriggerId, TriggerState};
use crate::scheduler::model::{Cancellation, Cursor, Misfire, Timing};
use crate::scheduler::rules::command::Command;
use crate::scheduler::rules::fire::{self, DueTrigger, Fired};
use crate::scheduler::rules::ticks::{self, AfterTick, Ticks};

/// A trigger's misfire policy and resume time, which affect its ticks but are not shared by its group.
type Policy = (Misfire, Option<Timestamp>);

impl MemoryState {
    /// Processes one batch of due runs, partitions and triggers. Returns whether more are due.
    pub(super) fn fire_due(&mut self, now: Now) -> bool {
        // Count work rather than runs, so that skipped and paused ticks also cannot hold the lock for
        // long.
        let mut work = 0;
        for clock_kind in [ClockKind::Wall, ClockKind::Monotonic] {
            while let Some(&(time, run)) = self.timers[clock_kind as usize].first()
                && time <= now.on(clock_kind)
            {
                if work == MAX_GROUP {
                    return true;
                }
                self.requeue(run, now);
                work += 1;
            }
        }
        while self.partitions.wake_one(now) {
            work += 1;
            if work >= MAX_GROUP {
                return true;
            }
        }
        while let Some((group, cursor)) = self.jobs.timetable.most_due(now) {
            work += self.jobs.timetable.group(group).members.len();
            if work > MAX_GROUP {
                return true;
            }
            self.fire_group(group, cursor, now);
        }
        false
    }

    fn fire_group(&mut self, id: GroupId, cursor: Cursor, now: Now) {
        let group = self.jobs.timetable.group(id);
        let policy = |&member: &TriggerId| (member, self.policy(member, cursor));
        let (timing, members) = (
            group.timing.clone(),
            Vec::from_iter(group.members.iter().map(policy)),
        );
        let clock_kind = ClockKind::of(&timing);
        let ticks_under = |policy @ (misfire, resumed_at): Policy| {
            let mut ticks = ticks::due(&timing, cursor, misfire, resumed_at, now.on(clock_kind));
            for tick in ticks.to_run.iter_mut().chain(&mut ticks.missed_since) {
                *tick = now.to_wall(clock_kind, *tick);
            }
            (policy, ticks)
        };
        let state_after = |then| match then {
            AfterTick::TicksAt(next) => Some(TriggerState::Queued(Cursor { next, ..cursor })),
            AfterTick::WaitsForRun => Some(TriggerState::AwaitingRun),
            AfterTick::Ends => None,
        };
        let mut last = ticks_under(Policy::default());
        let usual = state_after(last.1.then);
        if let Some(state) = usual {
            self.jobs.timetable.move_group(id, state);
        }
        let mut effects = Vec::new();
        for (member, policy) in members {
            let mut state = Some(TriggerState::Parked(cursor));
            if let Some(policy) = policy {
                if last.0 != policy {
                    last = ticks_under(policy);
                }
                state = state_after(self.fire_trigger(member, &timing, &last.1, &mut effects));
                (effects.drain(..)).for_each(|fired| self.apply(member, fired, now));
            }
            match state {
                None => self.jobs.remove_trigger(member),
                Some(_) if state == usual => {}
                Some(state) => self.jobs.timetable.move_trigger(member, state),
            }
        }
    }

    /// `None` if the trigger may not fire.
    fn policy(&self, id: TriggerId, cursor: Cursor) -> Option<Policy> {
        let trigger = &self.jobs.triggers[id];
        let job = &self.jobs.by_id[trigger.job];
        job.prefetch();
        let misfire = job.definition.settings.misfire;
        let resumed_at = trigger.resumed_at.get().filter(|&it| it >= cursor.next);
        self.jobs.may_fire(trigger).then_some((misfire, resumed_at))
    }

    fn fire_trigger(
        &mut self,
        id: TriggerId,
        timing: &Timing,
        ticks: &Ticks,
        effects: &mut Vec<Fired>,
    ) -> AfterTick {
        let trigger = &mut self.jobs.triggers[id];
        let due = DueTrigger {
            id: id.data().as_ffi(),
            timing,
            settings: &trigger.settings,
            overlap: self.jobs.by_id[trigger.job].definition.settings.overlap,
            unfinished: self.series.count(id),
        };
        let mut progress = trigger.progress();
        let then = fire::fire(&due, &mut progress, ticks, |fired| effects.push(fired));
        trigger.set_progress(progress);
        then
    }

    fn apply(&mut self, id: TriggerId, fired: Fired, now: Now) {
        let trigger = &self.jobs.triggers[id];
        let (job, name) = (
            &mut self.jobs.by_id[trigger.job],
            trigger.settings.name.as_str(),
        );
        match fired {
            Fired::Run(run, effect) => self.add_tick(id, run, effect, now),
            Fired::ReplaceEarlier => {
                for run in self.series.runs(id).into_iter().rev().skip(1) {
                    self.command(run, Command::Cancel(Cancellation::NextTick), None, now);
                }
            }
            Fired::Skipped { tick, is_first } => {
                (self.reporter).skipped(&job.definition.key, name, tick, is_first);
                (self.archive).add_skip(job.history.get_or_insert_default(), now.wall);
            }
            Fired::Misfired { since, runs } => {
                (self.reporter).misfired(&job.definition.key, name, since, runs);
            }
        }
    }
}
