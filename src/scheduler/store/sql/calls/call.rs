//! The requests of one call, and what becomes of them once they have ids.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::scheduler::model::{Result, RunId, RunRequest, SchedulerError};
use crate::scheduler::rules::request;
use crate::scheduler::store::backend::Receipt;
use crate::scheduler::store::db::news::News;
use crate::scheduler::store::sql::tables::run::{self, NewRun};

/// Requests that are enqueued all or none.
pub(super) struct Call {
    pub(super) requests: Vec<RunRequest>,
    /// Encoded beforehand, since a transaction must not sit idle while a million are.
    pub(super) data: Vec<Option<String>>,
    /// Roughly its bytes in a statement.
    pub(super) size: usize,
}

impl Call {
    /// The size of what is worth one statement.
    pub(super) const MAX_SHARED: usize = 256 << 10;

    pub(super) fn new(requests: Vec<RunRequest>) -> Self {
        let data = Vec::from_iter(requests.iter().map(|it| it.data.encode()));
        let size = data
            .iter()
            .map(|it| 100 + it.as_ref().map_or(0, String::len));
        Self {
            size: size.sum(),
            requests,
            data,
        }
    }
}

/// Each job's id and idempotency key, with the run that was first given it.
pub(super) type Keys = BTreeMap<(i64, String), i64>;

/// What the database has given some calls. It has an entry for each of their requests, in order.
pub(super) struct Drawn {
    pub(super) now: Timestamp,
    /// `None` if there is no such job.
    pub(super) jobs: Vec<Option<i64>>,
    /// Only for the calls whose jobs all exist.
    pub(super) ids: Vec<i64>,
    pub(super) keys: Keys,
}

#[derive(Default)]
pub(super) struct Accepted {
    /// For each call.
    pub(super) receipts: Vec<Result<Vec<Receipt>>>,
    pub(super) runs: Vec<NewRun>,
    pub(super) news: News,
}

impl Drawn {
    /// The calls, each with the ids of its jobs or the error for one that is unknown.
    pub(super) fn jobs_of(&self, calls: &[Call]) -> Vec<Result<Vec<i64>>> {
        let mut rest = &self.jobs[..];
        let of_call = |call: &Call| {
            let own = rest.split_off(..call.requests.len()).unwrap_or_default();
            let known = |(id, request): (&Option<i64>, &RunRequest)| {
                id.ok_or_else(|| SchedulerError::UnknownJob(request.job.clone()))
            };
            own.iter().zip(&call.requests).map(known).collect()
        };
        calls.iter().map(of_call).collect()
    }

    /// Takes the calls' data for their runs.
    pub(super) fn accept(&self, calls: &mut [Call]) -> Accepted {
        let (mut accepted, mut ids) = (Accepted::default(), self.ids.iter().copied());
        for (jobs, call) in self.jobs_of(calls).into_iter().zip(calls) {
            let receipts = jobs.map(|jobs| {
                let requests = call.requests.iter().zip(&mut call.data);
                let each = requests.zip(jobs).zip(&mut ids);
                let receipt =
                    |(((request, data), job), id): (((&RunRequest, &mut Option<_>), _), _)| {
                        let key = request.idempotency_key.clone();
                        let first = key.map_or(id, |key| self.keys[&(job, key)]);
                        let mut receipt = Receipt::of(RunId::stored(first.unsigned_abs()));
                        receipt.is_duplicate = first != id;
                        if !receipt.is_duplicate {
                            let (run, effect) = request::accept(request, receipt.id, self.now);
                            accepted.news.count_unfinished(job, 1);
                            run::announce(&mut accepted.news, job, &run, &effect, self.now);
                            accepted.runs.push(NewRun {
                                run,
                                job,
                                due_at: run::due_at(&effect, self.now),
                                data: data.take(),
                            });
                        }
                        receipt
                    };
                each.map(receipt).collect()
            });
            accepted.receipts.push(receipts);
        }
        accepted
    }
}

/// Ends an insert into `hostling_key`: a key that is still remembered at `now` keeps its run.
pub(super) fn on_known_key(now: &str) -> String {
    let kept = |column| {
        format!(
            "{column} = CASE WHEN {now} < hostling_key.expires_at
            THEN hostling_key.{column} ELSE excluded.{column} END"
        )
    };
    let (run, expiry) = (kept("run_id"), kept("expires_at"));
    format!("ON CONFLICT (job_id, key) DO UPDATE SET {run}, {expiry} RETURNING job_id, key, run_id")
}
