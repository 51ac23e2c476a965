//! What becomes of requests, once the database has said what they depend on. It does no I/O.

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;

use super::call::EnqueueCall;
use super::unique_keys::UniqueKeys;
use crate::scheduler::model::{JobKey, Result, RunId, RunRequest, SchedulerError};
use crate::scheduler::rules::after::{self, Dependency, PredecessorState};
use crate::scheduler::rules::request;
use crate::scheduler::rules::unique::Merge;
use crate::scheduler::store::backend::Receipt;
use crate::scheduler::store::db::change_log::LogEntries;
use crate::scheduler::store::sql::tables::dependency::{DependencyRow, Judgement};
use crate::scheduler::store::sql::tables::new_run::NewRun;
use crate::scheduler::store::sql::tables::outcome::StoredEnding;

/// Each job's id and idempotency key, with the run that was first given it.
pub(super) type Keys = BTreeMap<(i64, String), i64>;

#[derive(Default)]
pub(super) struct Acceptance {
    pub(super) now: Timestamp,
    /// Those of the requests' jobs that exist.
    pub(super) jobs: HashMap<JobKey, i64>,
    /// Of the runs that they come after, those that are not unfinished.
    pub(super) ended: HashMap<i64, Option<StoredEnding>>,
    /// And those that are unfinished ticks.
    pub(super) ticks: HashSet<u64>,
    pub(super) keys: Keys,
    pub(super) unique: UniqueKeys,
    /// What they come to.
    pub(super) runs: Vec<NewRun>,
    pub(super) dependencies: Vec<DependencyRow>,
    /// The idempotency keys whose requests were given other runs than they were stored with.
    pub(super) moved_keys: Keys,
}

impl Acceptance {
    /// `expects_jobs` lets typed requests through whose jobs are not there yet.
    pub(super) fn check(&self, call: &EnqueueCall, expects_jobs: bool) -> Result {
        for request in &call.requests {
            if !(self.jobs.contains_key(&request.job) || (expects_jobs && request.is_typed)) {
                return Err(SchedulerError::UnknownJob(request.job.clone()));
            }
            let is_unknown =
                |run: &&RunId| matches!(self.ended.get(&(run.number() as i64)), Some(None));
            if let Some(&run) = request.after.keys().find(is_unknown) {
                return Err(SchedulerError::UnknownRun(run));
            }
        }
        Ok(())
    }

    /// Takes an id for each request of a call that passes.
    pub(super) fn accept_call(
        &mut self,
        call: &EnqueueCall,
        ids: &mut impl Iterator<Item = i64>,
    ) -> Result<Vec<Receipt>> {
        self.check(call, false)?;
        let receipt = |(request, id): (&RunRequest, i64)| {
            let job = self.jobs[&request.job];
            let key = request.idempotency_key.clone().map(|key| (job, key));
            let given = match key.as_ref().map(|key| self.keys[key]) {
                Some(first) if first != id => first,
                _ => self.accept(job, request, id),
            };
            if let Some(key) = key.filter(|key| self.keys[key] != given) {
                self.keys.insert(key.clone(), given);
                self.moved_keys.insert(key, given);
            }
            Receipt {
                is_duplicate: given != id,
                ..Receipt::of(RunId::stored(given.unsigned_abs()))
            }
        };
        Ok(call.requests.iter().zip(ids).map(receipt).collect())
    }

    /// Gives the request's run, which has that id if it is new.
    pub(super) fn accept(&mut self, job: i64, request: &RunRequest, id: i64) -> i64 {
        let Some(unique) = &request.unique else {
            let new = self.make_run(job, request, Vec::new(), id);
            self.runs.push(new);
            return id;
        };
        let same_key = match self.unique.merge(job, unique, request, self.now) {
            Merge::Into(known) => return known.number() as i64,
            Merge::New(same_key) => same_key,
        };
        let mut new = self.make_run(job, request, same_key, id);
        new.unique = Some((unique.key.clone(), self.now));
        self.unique.add(new);
        id
    }

    fn make_run(
        &mut self,
        job: i64,
        request: &RunRequest,
        same_key: Vec<RunId>,
        id: i64,
    ) -> NewRun {
        let after = after::predecessors(request, same_key, |id| self.ticks.contains(&id.number()));
        let (follows, mut is_blocked) = (!after.is_empty(), false);
        for earlier in after {
            let ended = self
                .ended
                .get(&(earlier.id.number() as i64))
                .and_then(Option::as_ref);
            let earlier_state = ended.map_or(PredecessorState::Unfinished, |it| it.earlier_state);
            // Anything else may have changed by the time that this commits.
            let is_met = after::judge(earlier.need, earlier_state) == Dependency::Met;
            is_blocked |= !is_met;
            self.dependencies.push(DependencyRow {
                earlier,
                later: id,
                judgement: if is_met {
                    Judgement::Met
                } else {
                    Judgement::Due
                },
            });
        }
        let (run, effect) = request::accept(
            request,
            RunId::stored(id.unsigned_abs()),
            is_blocked,
            self.now,
        );
        NewRun {
            follows,
            ..NewRun::new(run, job, effect, request.encoded_input.clone())
        }
    }

    pub(super) fn log(&self) -> LogEntries {
        let mut log = LogEntries::default();
        (self.runs.iter()).for_each(|new| new.announce(&mut log, self.now));
        if (self.dependencies.iter()).any(|it| it.judgement == Judgement::Due) {
            log.follow_up(self.now);
        }
        log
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

/// What some calls have come to.
pub(super) struct Accepted {
    /// For each call.
    pub(super) receipts: Vec<Result<Vec<Receipt>>>,
    pub(super) log: LogEntries,
    pub(super) now: Timestamp,
}
