//! When each trigger is due.
//!
//! Triggers with the same timing, priority and next tick form a group, which has one copy of the timing,
//! one entry in the queue and one next-time computation. A group fires as a whole, so its size is limited
//! to one batch, `MAX_GROUP`.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use jiff::Timestamp;
use slab::Slab;
use slotmap::SecondaryMap;

use super::time::{ClockKind, Now};
use crate::scheduler::model::{Cursor, Timing};
use crate::throttle::priority::Priority;

slotmap::new_key_type! {
    pub(super) struct TriggerId;
}

pub(super) const MAX_GROUP: usize = 128;

pub(super) type GroupId = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum TriggerState {
    /// The host has not started, so the trigger's delays have nothing to count from.
    Unarmed,
    Queued(Cursor),
    /// The trigger came due while it was not allowed to fire. It is queued again when that may have
    /// changed.
    Parked(Cursor),
    AwaitingRun,
}

pub(super) struct TriggerGroup {
    pub(super) timing: Arc<Timing>,
    pub(super) state: TriggerState,
    pub(super) members: Vec<TriggerId>,
    priority: Priority,
    timing_hash: u64,
}

#[derive(Clone, Copy)]
struct GroupPosition {
    group: GroupId,
    index: u32,
}

#[derive(Default)]
pub(super) struct Timetable {
    groups: Slab<TriggerGroup>,
    /// Groups that are not full: at most one for each combination of timing, priority and state.
    open: HashTable<GroupId>,
    hasher: RandomState,
    positions: SecondaryMap<TriggerId, GroupPosition>,
    /// The queued groups of each [`ClockKind`].
    queues: [BTreeSet<(Timestamp, Priority, GroupId)>; 2],
}

impl TriggerGroup {
    fn hash(&self, hasher: &RandomState) -> u64 {
        hasher.hash_one((self.timing_hash, self.priority, self.state))
    }

    fn is_like(&self, other: &Self) -> bool {
        (self.state, self.priority) == (other.state, other.priority) && self.timing == other.timing
    }
}

impl Timetable {
    pub(super) fn group(&self, id: GroupId) -> &TriggerGroup {
        &self.groups[id as usize]
    }

    pub(super) fn of(&self, trigger: TriggerId) -> &TriggerGroup {
        self.group(self.positions[trigger].group)
    }

    pub(super) fn first_due(&self, clock_kind: ClockKind) -> Option<Timestamp> {
        Some(self.queues[clock_kind as usize].first()?.0)
    }

    /// The group that has been due the longest. Ties go to the most urgent priority.
    pub(super) fn most_due(&self, now: Now) -> Option<(GroupId, Cursor)> {
        let firsts = [ClockKind::Wall, ClockKind::Monotonic]
            .into_iter()
            .filter_map(|clock_kind| {
                let &(time, priority, id) = self.queues[clock_kind as usize].first()?;
                (time <= now.on(clock_kind))
                    .then(|| (now.on(clock_kind).duration_until(time), priority, id))
            });
        let (.., id) = firsts.min()?;
        match self.group(id).state {
            TriggerState::Queued(cursor) => Some((id, cursor)),
            _ => None,
        }
    }

    pub(super) fn insert(
        &mut self,
        trigger: TriggerId,
        timing: Arc<Timing>,
        priority: Priority,
        state: TriggerState,
    ) {
        let timing_hash = self.hasher.hash_one(&timing);
        let new = TriggerGroup {
            timing,
            state,
            members: Vec::new(),
            priority,
            timing_hash,
        };
        let group = self.find_open(&new).unwrap_or_else(|| {
            let id = self.groups.insert(new) as GroupId;
            self.list(id);
            id
        });
        let members = &mut self.groups[group as usize].members;
        let index = members.len() as u32;
        members.push(trigger);
        if members.len() == MAX_GROUP {
            self.close(group);
        }
        self.positions
            .insert(trigger, GroupPosition { group, index });
    }

    pub(super) fn remove(&mut self, trigger: TriggerId) -> Arc<Timing> {
        let position = self.positions[trigger];
        let group = &mut self.groups[position.group as usize];
        group.members.swap_remove(position.index as usize);
        if let Some(&moved) = group.members.get(position.index as usize) {
            self.positions[moved] = position;
        }
        if !group.members.is_empty() {
            return group.timing.clone();
        }
        self.unlist(position.group);
        self.groups.remove(position.group as usize).timing
    }

    /// Moves one trigger out of its group.
    pub(super) fn move_trigger(&mut self, trigger: TriggerId, state: TriggerState) {
        let priority = self.of(trigger).priority;
        let timing = self.remove(trigger);
        self.insert(trigger, timing, priority, state);
    }

    pub(super) fn set_priority(&mut self, trigger: TriggerId, priority: Priority) {
        let state = self.of(trigger).state;
        let timing = self.remove(trigger);
        self.insert(trigger, timing, priority, state);
    }

    pub(super) fn move_group(&mut self, id: GroupId, state: TriggerState) {
        self.unlist(id);
        self.groups[id as usize].state = state;
        self.list(id);
    }

    pub(super) fn states(&self) -> impl Iterator<Item = (GroupId, TriggerState)> {
        self.groups
            .iter()
            .map(|(id, group)| (id as GroupId, group.state))
    }

    fn find_open(&self, like: &TriggerGroup) -> Option<GroupId> {
        self.open
            .find(like.hash(&self.hasher), |&id| self.group(id).is_like(like))
            .copied()
    }

    fn list(&mut self, id: GroupId) {
        let group = &self.groups[id as usize];
        if group.members.len() < MAX_GROUP && self.find_open(group).is_none() {
            let hash_of = |&id: &GroupId| self.groups[id as usize].hash(&self.hasher);
            self.open.insert_unique(hash_of(&id), id, hash_of);
        }
        if let TriggerState::Queued(cursor) = group.state {
            self.queues[ClockKind::of(&group.timing) as usize].insert((
                cursor.next,
                group.priority,
                id,
            ));
        }
    }

    fn unlist(&mut self, id: GroupId) {
        self.close(id);
        let group = &self.groups[id as usize];
        if let TriggerState::Queued(cursor) = group.state {
            self.queues[ClockKind::of(&group.timing) as usize].remove(&(
                cursor.next,
                group.priority,
                id,
            ));
        }
    }

    fn close(&mut self, id: GroupId) {
        let hash = self.group(id).hash(&self.hasher);
        if let Ok(entry) = self.open.find_entry(hash, |&other| other == id) {
            entry.remove();
        }
    }
}
