//! Turning requests into runs, once the rows that they depend on have been read. It does no I/O.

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

/// Maps a job's id and an idempotency key to the first run that was requested with that key.
pub(super) type Keys = BTreeMap<(i64, String), i64>;

#[derive(Default)]
pub(super) struct Acceptance {
    pub(super) now: Timestamp,
    /// The ids of the requests' jobs, where those exist.
    pub(super) jobs: HashMap<JobKey, i64>,
    /// The requests' predecessors that have ended, with `None` for those that the store does not know.
    pub(super) ended: HashMap<i64, Option<StoredEnding>>,
    /// The predecessors that are unfinished runs of a trigger.
    pub(super) ticks: HashSet<u64>,
    pub(super) keys: Keys,
    pub(super) unique: UniqueKeys,
    /// The new runs to insert.
    pub(super) runs: Vec<NewRun>,
    pub(super) dependencies: Vec<DependencyRow>,
    /// The idempotency keys that must be rewritten, because the request was merged into another run.
    pub(super) moved_keys: Keys,
}

impl Acceptance {
    /// With `expects_jobs`, a typed request passes even if its job does not exist yet.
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

    /// Checks the call and, if it passes, accepts each request with an id taken from `ids`.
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

    /// Returns the id of the request's run: `id` if it is new, or that of the run it was merged into.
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
            // Only "met" is final. Any other verdict may change before this commits, so it is judged later.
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

/// The conflict clause of an insert into `hostling_key`: a key that is unexpired at `now` keeps its run.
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

/// The result of accepting a batch of calls.
pub(super) struct Accepted {
    /// One entry for each call.
    pub(super) receipts: Vec<Result<Vec<Receipt>>>,
    pub(super) log: LogEntries,
    pub(super) now: Timestamp,
}
