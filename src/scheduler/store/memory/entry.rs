//! An unfinished run, and where it is listed.

use std::collections::VecDeque;
use std::sync::Arc;

use jiff::Timestamp;
use tokio::sync::SetOnce;

use super::jobs::JobId;
use super::relations::RunRelations;
use super::time::ClockKind;
use crate::scheduler::model::{Input, Outcome, Run, RunId, RunRecord, RunState, ValueKey};
use crate::scheduler::rules::admit::Candidate;
use crate::scheduler::store::backend::Receipt;

pub(super) struct Entry {
    pub(super) run: Run,
    pub(super) job: JobId,
    pub(super) input: Input,
    pub(super) relations: Option<Box<RunRelations>>,
    pub(super) position: RunLocation,
    /// Created when a caller first needs to await the outcome.
    pub(super) outcome: Option<Arc<SetOnce<Outcome>>>,
    pub(super) attempts: VecDeque<RunRecord>,
}

/// Where an unfinished run is listed.
#[derive(Clone, Copy)]
pub(super) enum RunLocation {
    /// The run is blocked, or it is ready but its job may not start runs now.
    Held,
    Timer(ClockKind, Timestamp),
    Offered(Candidate),
    /// The run is ready, and its partition will offer it to admission when its turn comes.
    InPartition,
    Running {
        /// The attempt's key in `MemoryState::attempts`.
        attempt: usize,
        /// Whether the run bypassed admission, which therefore does not count it against its job's limit.
        is_unlimited: bool,
    },
}

impl Entry {
    pub(super) fn new(run: Run, job: JobId, input: Input) -> Self {
        Self {
            run,
            job,
            input,
            relations: None,
            position: RunLocation::Held,
            outcome: None,
            attempts: VecDeque::new(),
        }
    }

    pub(super) fn waiting_key(&self) -> ((JobId, bool), RunId) {
        ((self.job, self.run.state == RunState::Ready), self.run.id)
    }

    pub(super) fn unique_key(&self) -> Option<(JobId, String)> {
        Some((
            self.job,
            self.relations.as_ref()?.unique.as_ref()?.0.clone(),
        ))
    }

    pub(super) fn keep(&mut self, value_key: ValueKey, json: String) {
        self.relations
            .get_or_insert_default()
            .values
            .insert(value_key, json);
    }

    pub(super) fn receipt(&mut self) -> Receipt {
        Receipt {
            id: self.run.id,
            is_duplicate: false,
            outcome: Some(self.outcome.get_or_insert_default().clone()),
        }
    }
}
