//! Dependencies between runs: a later run waits for earlier runs to end.

use super::relations::RunRelations;
use super::state::MemoryState;
use super::time::Now;
use crate::scheduler::model::{Cancellation, Due, EARLIER_LISTED, Need, RunId, RunInfo};
use crate::scheduler::rules::after::{self, Dependency, Predecessor, PredecessorState};
use crate::scheduler::rules::command::Command;

impl MemoryState {
    /// The state of a predecessor. `None` if the store never had the run, or no longer knows how it ended.
    pub(super) fn earlier(&self, id: RunId) -> Option<PredecessorState> {
        match self.unfinished.get(id).is_some() {
            true => Some(PredecessorState::Unfinished),
            false if id.number() > self.last_number => None,
            false => self.finished.ending_of(id),
        }
    }

    fn judge(&self, need: Need, earlier: RunId) -> Dependency {
        after::judge(
            need,
            self.earlier(earlier).unwrap_or(PredecessorState::Gone),
        )
    }

    /// Makes the new run `later` depend on the runs in `after`. Returns how many of them it has to wait
    /// for.
    pub(super) fn depend(&mut self, later: RunId, after: &[Predecessor]) -> usize {
        let before = self.dependencies.len();
        for &Predecessor {
            id: earlier, need, ..
        } in after
        {
            self.finished.pin(earlier);
            let dependency = self.judge(need, earlier);
            if dependency != Dependency::Met {
                self.dependencies.insert((earlier, later), need);
            }
            self.just_ended
                .extend((dependency == Dependency::Broken).then_some(earlier));
        }
        self.dependencies.len() - before
    }

    /// Removes the dependencies of a run that will not run again, and unpins its predecessors.
    pub(super) fn stop_depending(&mut self, later: RunId, relations: &mut RunRelations) {
        for Predecessor { id: earlier, .. } in std::mem::take(&mut relations.after) {
            self.dependencies.remove(&(earlier, later));
            self.finished.unpin(earlier);
        }
    }

    /// Unblocks or cancels the dependents of the runs that have just ended. Cancellations cascade.
    pub(super) fn tell_dependents(&mut self, now: Now) {
        while let Some(earlier) = self.just_ended.pop() {
            let all = (earlier, earlier)..=(earlier, RunId::in_memory(u64::MAX));
            let dependents = self.dependencies.range(all);
            for (later, need) in Vec::from_iter(dependents.map(|(ids, &need)| (ids.1, need))) {
                match self.judge(need, earlier) {
                    Dependency::Pending | Dependency::Held => {}
                    Dependency::Met => self.meet(earlier, later, now),
                    Dependency::Broken => {
                        self.command(later, Command::Cancel(Cancellation::Caller), None, now);
                    }
                }
            }
        }
    }

    fn meet(&mut self, earlier: RunId, later: RunId, now: Now) {
        self.dependencies.remove(&(earlier, later));
        let Some(relations) = (self.unfinished.get_mut(later)).and_then(|it| it.relations.as_mut())
        else {
            return;
        };
        relations.unmet -= 1;
        let due = relations.due.map_or(Due::At(now.wall), |due| now.due(due));
        if relations.unmet == 0
            && let Some(mut entry) = self.take(later)
        {
            let effect = entry.run.wait(due, now.wall);
            self.put(entry, effect, now);
        }
    }

    pub(super) fn list_dependencies(&self, info: &mut RunInfo, relations: &RunRelations) {
        let later = info.id;
        let unmet =
            (relations.after.iter()).filter(|it| self.dependencies.contains_key(&(it.id, later)));
        let is_held = |it: &&Predecessor| self.judge(it.need, it.id) == Dependency::Held;
        info.held_by = unmet.clone().find(is_held).map(|it| it.id);
        info.after = unmet.take(EARLIER_LISTED).map(|it| it.id).collect();
    }
}
