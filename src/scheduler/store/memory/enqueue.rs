//! Turns requests into runs in the memory store.

use super::entry::Entry;
use super::jobs::JobId;
use super::relations::RunRelations;
use super::state::MemoryState;
use super::time::Now;
use crate::scheduler::model::{Result, RunId, RunRequest, SchedulerError, Unique};
use crate::scheduler::rules::unique::{self, Merge};
use crate::scheduler::rules::{after, request};
use crate::scheduler::store::backend::Receipt;

/// About 3 GB of requests. A backlog like that belongs in a database.
const MAX_UNFINISHED: usize = 10_000_000;

impl MemoryState {
    pub(super) fn enqueue(&mut self, requests: Vec<RunRequest>, now: Now) -> Result<Vec<Receipt>> {
        for request in &requests {
            if !request.is_typed {
                self.jobs.find(&request.job)?;
            }
            if let Some(&run) = request
                .after
                .keys()
                .find(|&&run| self.earlier(run).is_none())
            {
                return Err(SchedulerError::UnknownRun(run));
            }
        }
        if self.unfinished.len() + requests.len() > MAX_UNFINISHED {
            let problem = format!("the memory store holds at most {MAX_UNFINISHED} waiting runs");
            return Err(SchedulerError::invalid(&requests[0].job, problem));
        }
        let has_expired =
            |(expiry, _): &mut (_, _)| !request::is_remembered(*expiry, now.monotonic);
        while let Some((_, key)) = self.key_expiries.pop_front_if(has_expired) {
            self.keys.remove(&key);
        }
        let accept = |mut request: RunRequest| {
            let job = self.find_or_expect_job(&request.job, now);
            let key = request.idempotency_key.take().map(|key| (job, key));
            if let Some(first) = key.as_ref().and_then(|key| self.keys.get(key)) {
                return duplicate_of(first.clone());
            }
            let receipt = self.accept(job, request, now);
            if let Some(key) = key {
                (self.key_expiries).push_back((request::key_expiry(now.monotonic), key.clone()));
                self.keys.insert(key, receipt.clone());
            }
            receipt
        };
        Ok(requests.into_iter().map(accept).collect())
    }

    fn accept(&mut self, job: JobId, request: RunRequest, now: Now) -> Receipt {
        let Some(unique) = &request.unique else {
            return self.add_request(job, request, Vec::new(), now);
        };
        let same_key = self
            .unique
            .get(&(job, unique.key.clone()))
            .into_iter()
            .flatten();
        let id = match unique::merge(same_key.map(|id| &self.unfinished[*id].run)) {
            Merge::New(same_key) => return self.add_request(job, request, same_key, now),
            Merge::Into(id) => id,
        };
        if unique.mode == Unique::Replace {
            self.replace(id, request, now);
        }
        duplicate_of(self.unfinished.get_mut(id).expect("it waits").receipt())
    }

    fn add_request(
        &mut self,
        job: JobId,
        request: RunRequest,
        same_key: Vec<RunId>,
        now: Now,
    ) -> Receipt {
        let id = self.take_id();
        let is_tick = |id| {
            self.unfinished
                .get(id)
                .is_some_and(|it| it.run.tick.is_some())
        };
        let after = after::predecessors(&request, same_key, is_tick);
        let unmet = self.depend(id, &after);
        let (run, effect) = request::accept(&request, id, unmet > 0, now.wall);
        (self.reporter).scheduled(&request.job, None, run.scheduled_at);
        let due = now.when(request::due(&request, Default::default(), now.wall));
        let mut entry = Box::new(Entry::new(run, job, request.input));
        if request.unique.is_some() || !request.after.is_empty() {
            entry.relations = Some(Box::new(RunRelations {
                unique: request.unique.map(|it| (it.key, now.monotonic)),
                after,
                unmet,
                due: Some(due),
                ..RunRelations::default()
            }));
        }
        let receipt = entry.receipt();
        self.add(entry, effect, now);
        receipt
    }

    fn replace(&mut self, id: RunId, request: RunRequest, now: Now) {
        let Some(mut entry) = self.take(id) else {
            return;
        };
        let relations = entry.relations.get_or_insert_default();
        let since = relations
            .unique
            .as_ref()
            .map_or(now.monotonic, |(_, since)| *since);
        let waited = since.duration_until(now.monotonic).unsigned_abs();
        relations.due = Some(now.when(request::due(&request, waited, now.wall)));
        let effect = unique::replace(&mut entry.run, &request, waited, now.wall);
        entry.input = request.input;
        self.put(entry, effect, now);
    }
}

fn duplicate_of(first: Receipt) -> Receipt {
    Receipt {
        is_duplicate: true,
        ..first
    }
}
