//! When each trigger is due.
//!
//! Triggers of equal timing and priority that stand at the same tick form a cohort, which has one
//! copy of the timing, one entry in the queue and one next-time computation. A cohort fires as a
//! whole, so it is no bigger than a drainer's batch.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use jiff::Timestamp;
use slab::Slab;

use super::time::{Line, Now};
use crate::scheduler::runner::batch::BATCH;
use crate::scheduler::trigger::timing::{Cursor, Timing};
use crate::throttle::priority::Priority;

pub(super) type TriggerId = u32;
pub(super) type CohortId = u32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Standing {
    /// The host has not started, so its delays have nothing to count from.
    Unarmed,
    Queued(Cursor),
    /// It came due while it might not fire, and is queued again when that may have changed.
    Parked(Cursor),
    AwaitingRun,
}

pub(super) struct Cohort {
    pub(super) timing: Arc<Timing>,
    pub(super) standing: Standing,
    pub(super) members: Vec<TriggerId>,
    priority: Priority,
    timing_hash: u64,
}

#[derive(Clone, Copy, Default)]
struct Place {
    cohort: CohortId,
    index: u32,
}

#[derive(Default)]
pub(super) struct Timetable {
    cohorts: Slab<Cohort>,
    /// Cohorts that have room, at most one of each kind.
    open: HashTable<CohortId>,
    hasher: RandomState,
    /// By trigger id.
    places: Vec<Place>,
    /// The queued cohorts of each [`Line`].
    queues: [BTreeSet<(Timestamp, Priority, CohortId)>; 2],
}

impl Cohort {
    fn hash(&self, hasher: &RandomState) -> u64 {
        hasher.hash_one((self.timing_hash, self.priority, self.standing))
    }

    fn is_like(&self, other: &Self) -> bool {
        (self.standing, self.priority) == (other.standing, other.priority)
            && self.timing == other.timing
    }
}

impl Timetable {
    pub(super) fn cohort(&self, id: CohortId) -> &Cohort {
        &self.cohorts[id as usize]
    }

    pub(super) fn of(&self, trigger: TriggerId) -> &Cohort {
        self.cohort(self.places[trigger as usize].cohort)
    }

    pub(super) fn first_due(&self, line: Line) -> Option<Timestamp> {
        Some(self.queues[line as usize].first()?.0)
    }

    /// The cohort that has been due the longest, or the most urgent of several.
    pub(super) fn most_due(&self, now: Now) -> Option<(CohortId, Cursor)> {
        let firsts = [Line::Wall, Line::Steady].into_iter().filter_map(|line| {
            let &(time, priority, id) = self.queues[line as usize].first()?;
            (time <= now.on(line)).then(|| (now.on(line).duration_until(time), priority, id))
        });
        let (.., id) = firsts.min()?;
        match self.cohort(id).standing {
            Standing::Queued(cursor) => Some((id, cursor)),
            _ => None,
        }
    }

    pub(super) fn insert(
        &mut self,
        trigger: TriggerId,
        timing: Arc<Timing>,
        priority: Priority,
        standing: Standing,
    ) {
        let timing_hash = self.hasher.hash_one(&timing);
        let new = Cohort {
            timing,
            standing,
            members: Vec::new(),
            priority,
            timing_hash,
        };
        let cohort = self.find_open(&new).unwrap_or_else(|| {
            let id = self.cohorts.insert(new) as CohortId;
            self.list(id);
            id
        });
        let members = &mut self.cohorts[cohort as usize].members;
        let index = members.len() as u32;
        members.push(trigger);
        if members.len() == BATCH {
            self.close(cohort);
        }
        if self.places.len() <= trigger as usize {
            self.places.resize(trigger as usize + 1, Place::default());
        }
        self.places[trigger as usize] = Place { cohort, index };
    }

    pub(super) fn remove(&mut self, trigger: TriggerId) -> Arc<Timing> {
        let place = self.places[trigger as usize];
        let cohort = &mut self.cohorts[place.cohort as usize];
        cohort.members.swap_remove(place.index as usize);
        if let Some(&moved) = cohort.members.get(place.index as usize) {
            self.places[moved as usize] = place;
        }
        if !cohort.members.is_empty() {
            return cohort.timing.clone();
        }
        self.unlist(place.cohort);
        self.cohorts.remove(place.cohort as usize).timing
    }

    /// Moves one trigger out of its cohort.
    pub(super) fn move_trigger(&mut self, trigger: TriggerId, standing: Standing) {
        let priority = self.of(trigger).priority;
        let timing = self.remove(trigger);
        self.insert(trigger, timing, priority, standing);
    }

    pub(super) fn set_priority(&mut self, trigger: TriggerId, priority: Priority) {
        let standing = self.of(trigger).standing;
        let timing = self.remove(trigger);
        self.insert(trigger, timing, priority, standing);
    }

    pub(super) fn move_cohort(&mut self, id: CohortId, standing: Standing) {
        self.unlist(id);
        self.cohorts[id as usize].standing = standing;
        self.list(id);
    }

    pub(super) fn standings(&self) -> impl Iterator<Item = (CohortId, Standing)> {
        self.cohorts
            .iter()
            .map(|(id, cohort)| (id as CohortId, cohort.standing))
    }

    fn find_open(&self, like: &Cohort) -> Option<CohortId> {
        self.open
            .find(like.hash(&self.hasher), |&id| self.cohort(id).is_like(like))
            .copied()
    }

    fn list(&mut self, id: CohortId) {
        let cohort = &self.cohorts[id as usize];
        if cohort.members.len() < BATCH && self.find_open(cohort).is_none() {
            let hash_of = |&id: &CohortId| self.cohorts[id as usize].hash(&self.hasher);
            self.open.insert_unique(hash_of(&id), id, hash_of);
        }
        if let Standing::Queued(cursor) = cohort.standing {
            self.queues[Line::of(&cohort.timing) as usize].insert((
                cursor.next,
                cohort.priority,
                id,
            ));
        }
    }

    fn unlist(&mut self, id: CohortId) {
        self.close(id);
        let cohort = &self.cohorts[id as usize];
        if let Standing::Queued(cursor) = cohort.standing {
            self.queues[Line::of(&cohort.timing) as usize].remove(&(
                cursor.next,
                cohort.priority,
                id,
            ));
        }
    }

    fn close(&mut self, id: CohortId) {
        let hash = self.cohort(id).hash(&self.hasher);
        if let Ok(entry) = self.open.find_entry(hash, |&other| other == id) {
            entry.remove();
        }
    }
}
