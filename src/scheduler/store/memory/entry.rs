//! One unfinished run.

use std::collections::VecDeque;
use std::sync::Arc;

use jiff::Timestamp;
use tokio::sync::SetOnce;

use super::jobs::JobId;
use super::time::Line;
use crate::scheduler::model::{JobData, Outcome, Run, RunRecord};
use crate::scheduler::rules::admit::Candidate;
use crate::scheduler::store::backend::Receipt;

pub(super) struct Entry {
    pub(super) run: Run,
    pub(super) job: JobId,
    pub(super) data: JobData,
    pub(super) position: Position,
    /// Made when someone first wants it.
    pub(super) outcome: Option<Arc<SetOnce<Outcome>>>,
    pub(super) attempts: VecDeque<RunRecord>,
}

/// Where an unfinished run is listed.
#[derive(Clone, Copy)]
pub(super) enum Position {
    /// It is blocked, or it is ready and its job may not start it.
    Held,
    Timer(Line, Timestamp),
    Offered(Candidate),
    Running {
        /// Its key in `attempts`.
        attempt: usize,
        /// Whether it went past admission, which then does not count it against its job.
        is_unlimited: bool,
    },
}

impl Entry {
    pub(super) fn new(run: Run, job: JobId, data: JobData) -> Box<Self> {
        Box::new(Self {
            run,
            job,
            data,
            position: Position::Held,
            outcome: None,
            attempts: VecDeque::new(),
        })
    }

    pub(super) fn receipt(&mut self) -> Receipt {
        Receipt {
            id: self.run.id,
            is_duplicate: false,
            outcome: Some(self.outcome.get_or_insert_default().clone()),
        }
    }
}
