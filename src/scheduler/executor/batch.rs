//! A batch of ticks that one worker has taken, and the attempts from it that have ended.
//!
//! When many ticks are due at once, cores that share one queue spend a quarter of their time contending
//! for it. Other workers can take a batch back, since any run in it may wait or block its thread.

use std::collections::VecDeque;

use super::work::{EndedAttempt, Work};
use crate::sync::Mutex;

pub(super) struct WorkerBatch(Mutex<Runs>);

struct Runs {
    starting: VecDeque<Work>,
    ended: Vec<EndedAttempt>,
    has_moved: bool,
}

impl WorkerBatch {
    pub(super) fn new(starting: VecDeque<Work>) -> Self {
        Self(Mutex::new(Runs {
            ended: Vec::with_capacity(starting.len()),
            starting,
            has_moved: true,
        }))
    }

    /// Takes the next run. If there is one, `ended` is moved into the batch, to be settled later.
    pub(super) fn next(&self, ended: &mut Option<EndedAttempt>) -> Option<Work> {
        let mut runs = self.0.lock();
        let work = runs.starting.pop_front()?;
        runs.ended.extend(ended.take());
        runs.has_moved = true;
        Some(work)
    }

    /// Whether its worker has taken no run since the last call.
    pub(super) fn is_stalled(&self) -> bool {
        !std::mem::take(&mut self.0.lock().has_moved)
    }

    pub(super) fn empty_into(&self, starting: &mut VecDeque<Work>, ended: &mut Vec<EndedAttempt>) {
        let runs = &mut *self.0.lock();
        (runs.starting.drain(..).rev()).for_each(|work| starting.push_front(work));
        match ended.is_empty() {
            true => std::mem::swap(ended, &mut runs.ended),
            false => ended.append(&mut runs.ended),
        }
    }
}
