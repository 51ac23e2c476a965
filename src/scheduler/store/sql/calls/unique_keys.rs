//! The unique keys of one transaction, and the unfinished runs that have them.
//!
//! Changing an existing run, or relying on it not having begun, needs its job's lock. A user's
//! transaction on PostgreSQL must not take that lock. So it *defers* its request: it stores the
//! request in the key's row, and the next transaction to lock the key applies it first. If the run has
//! begun by then, the request makes a successor.

use std::collections::BTreeMap;

use jiff::Timestamp;

use crate::scheduler::model::{Effect, Result, RunRequest, Unique, Uniqueness};
use crate::scheduler::rules::request::time_of;
use crate::scheduler::rules::unique::{self, Merge};
use crate::scheduler::store::db::change_log::LogEntries;
use crate::scheduler::store::db::connection::Connection;
use crate::scheduler::store::db::statement::sql;
use crate::scheduler::store::sql::tables::job;
use crate::scheduler::store::sql::tables::new_run::NewRun;
use crate::scheduler::store::sql::tables::unique::{self as table, KeyStates, UniqueKey};

#[derive(Default)]
pub(super) struct UniqueKeys {
    runs: BTreeMap<UniqueKey, Vec<(NewRun, RunChange)>>,
    has_job_locks: bool,
    keys: KeyStates,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum RunChange {
    None,
    Added,
    /// The run's row is deleted and inserted again, with the same id.
    Replaced,
}

impl UniqueKeys {
    /// Locks the keys, and returns their deferred requests, each with its job's id.
    pub(super) async fn lock(
        &mut self,
        connection: &mut dyn Connection,
        keys: impl Iterator<Item = UniqueKey>,
        now: Timestamp,
    ) -> Result<Vec<(i64, RunRequest)>> {
        self.keys = table::lock(connection, keys.collect(), now).await?;
        let left = self.keys.iter_mut();
        Ok(Vec::from_iter(left.filter_map(|(key, state)| {
            Some((key.0, state.request.take()?))
        })))
    }

    /// Reads the keys' unfinished runs. With `may_lock`, it locks their jobs first.
    pub(super) async fn read_runs(
        &mut self,
        connection: &mut dyn Connection,
        may_lock: bool,
    ) -> Result {
        self.has_job_locks = may_lock;
        if may_lock && !self.keys.is_empty() {
            job::lock_only(
                connection,
                Vec::from_iter(self.keys.keys().map(|key| key.0)),
            )
            .await?;
        }
        let found = table::runs_with(connection, &self.keys).await?;
        (self.keys.values_mut()).for_each(|state| state.runs.clear());
        for (row, key, since) in found {
            self.note_run((row.job, key.clone()), row.id());
            let known = NewRun {
                follows: row.follows,
                has_new_id: false,
                unique: Some((key.clone(), since)),
                ..NewRun::new(row.run, row.job, Effect::Block, None)
            };
            (self.runs.entry((row.job, key)).or_default()).push((known, RunChange::None));
        }
        Ok(())
    }

    fn note_run(&mut self, key: UniqueKey, run: i64) {
        self.keys.entry(key).or_default().runs.push(run);
    }

    /// Decides whether the request merges into an existing run. If so, applies the request or defers it.
    pub(super) fn merge(
        &mut self,
        job: i64,
        unique: &Uniqueness,
        request: &RunRequest,
        now: Timestamp,
    ) -> Merge {
        let key = (job, unique.key.clone());
        let runs = self.runs.entry(key.clone()).or_default();
        let id = match unique::merge(runs.iter().map(|(it, _)| &it.run)) {
            Merge::Into(id) => id,
            new => return new,
        };
        let (known, change) =
            (runs.iter_mut().find(|(it, _)| it.run.id == id)).expect("it is one of them");
        if *change == RunChange::None && !self.has_job_locks {
            let left = &mut self.keys.entry(key).or_default().request;
            if left.is_none() || unique.mode == Unique::Replace {
                *left = Some(request.clone().at(time_of(request.due, now)));
            }
        } else if unique.mode == Unique::Replace {
            let since = known.unique.as_ref().map_or(now, |(_, since)| *since);
            let waited = since.duration_until(now).try_into().unwrap_or_default();
            known.effect = unique::replace(&mut known.run, request, waited, now);
            known.data.clone_from(&request.encoded_input);
            *change = if *change == RunChange::None {
                RunChange::Replaced
            } else {
                *change
            };
        }
        Merge::Into(id)
    }

    pub(super) fn add(&mut self, new: NewRun) {
        if let Some((key, _)) = &new.unique {
            self.note_run((new.job, key.clone()), new.id());
            (self.runs.entry((new.job, key.clone())).or_default()).push((new, RunChange::Added));
        }
    }

    /// Writes the keys and deletes the rows that are replaced. Gives the runs to insert.
    pub(super) async fn write(
        self,
        connection: &mut dyn Connection,
        log: &mut LogEntries,
        now: Timestamp,
    ) -> Result<Vec<NewRun>> {
        table::put(connection, self.keys, log, now).await?;
        let runs = Vec::from_iter(
            self.runs
                .into_values()
                .flatten()
                .filter(|it| it.1 != RunChange::None),
        );
        let replaced = Vec::from_iter(
            runs.iter()
                .filter(|it| it.1 == RunChange::Replaced)
                .map(|it| &it.0),
        );
        for rows in ["hostling_run WHERE id", "hostling_data WHERE run_id"] {
            if !replaced.is_empty() {
                let delete = sql(format!("DELETE FROM {rows} IN $1"));
                connection
                    .queue(delete.list(replaced.iter().map(|it| it.id())))
                    .await?;
            }
        }
        Ok(runs.into_iter().map(|(run, _)| run).collect())
    }
}
