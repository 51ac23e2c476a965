//! When each trigger is due.
//!
//! Triggers with equal timings that stand at the same tick form a cohort, which has one copy of
//! the timing, one entry in the queue and one next-time computation.

use std::collections::BTreeSet;
use std::hash::BuildHasher;
use std::sync::Arc;

use foldhash::fast::RandomState;
use hashbrown::HashTable;
use jiff::Timestamp;
use slab::Slab;

use super::time::{Line, Now};
use crate::scheduler::trigger::timing::{Cursor, Timing};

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
    /// Every cohort, by timing and standing. Two may come to be equal, which does no harm.
    index: HashTable<CohortId>,
    hasher: RandomState,
    /// By trigger id.
    places: Vec<Place>,
    /// The queued cohorts of each [`Line`].
    queues: [BTreeSet<(Timestamp, CohortId)>; 2],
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

    /// The cohorts that are due, earliest first on each line.
    pub(super) fn due(&self, now: Now) -> impl Iterator<Item = (CohortId, Cursor)> {
        let ids = [Line::Wall, Line::Steady]
            .into_iter()
            .flat_map(move |line| {
                self.queues[line as usize].range(..=(now.on(line), CohortId::MAX))
            });
        ids.filter_map(|&(_, id)| match self.cohort(id).standing {
            Standing::Queued(cursor) => Some((id, cursor)),
            _ => None,
        })
    }

    pub(super) fn insert(&mut self, trigger: TriggerId, timing: Arc<Timing>, standing: Standing) {
        let timing_hash = self.hasher.hash_one(&timing);
        let is_alike = |&id: &CohortId| {
            let cohort = self.cohort(id);
            cohort.standing == standing && cohort.timing == timing
        };
        let alike = self
            .index
            .find(self.hasher.hash_one((timing_hash, standing)), is_alike);
        let cohort = alike.copied().unwrap_or_else(|| {
            let members = Vec::with_capacity(1);
            let id = self.cohorts.insert(Cohort {
                timing,
                standing,
                members,
                timing_hash,
            });
            self.list(id as CohortId);
            id as CohortId
        });
        let members = &mut self.cohorts[cohort as usize].members;
        let index = members.len() as u32;
        members.push(trigger);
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
        let timing = self.remove(trigger);
        self.insert(trigger, timing, standing);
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

    fn list(&mut self, id: CohortId) {
        let hash_of = |&id: &CohortId| {
            let cohort = &self.cohorts[id as usize];
            self.hasher.hash_one((cohort.timing_hash, cohort.standing))
        };
        self.index.insert_unique(hash_of(&id), id, hash_of);
        let cohort = &self.cohorts[id as usize];
        if let Standing::Queued(cursor) = cohort.standing {
            self.queues[Line::of(&cohort.timing) as usize].insert((cursor.next, id));
        }
    }

    fn unlist(&mut self, id: CohortId) {
        let cohort = &self.cohorts[id as usize];
        let hash = self.hasher.hash_one((cohort.timing_hash, cohort.standing));
        if let Ok(entry) = self.index.find_entry(hash, |&other| other == id) {
            entry.remove();
        }
        if let Standing::Queued(cursor) = cohort.standing {
            self.queues[Line::of(&cohort.timing) as usize].remove(&(cursor.next, id));
        }
    }
}
