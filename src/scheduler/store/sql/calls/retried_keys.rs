//! Keeping a retried run from overlapping another run with the same unique key.

use foldhash::{HashMap, HashSet};

use crate::scheduler::model::{Need, Result, Run, RunId};
use crate::scheduler::rules;
use crate::scheduler::store::db::change_log::LogEntries;
use crate::scheduler::store::db::pool::Tx;
use crate::scheduler::store::db::statement::sql;
use crate::scheduler::store::sql::tables::job::JobRow;
use crate::scheduler::store::sql::tables::unique::{self, KeyStates, UniqueKey};

#[derive(Default)]
pub(super) struct RetriedKeys {
    of_runs: HashMap<i64, UniqueKey>,
    keys: KeyStates,
    unfinished: HashMap<UniqueKey, Vec<Run>>,
    /// Pairs of a run to retry and a run that needs it to succeed.
    needed: HashSet<(u64, u64)>,
}

impl RetriedKeys {
    /// Locks the runs' unique keys. This must be done before their jobs are locked.
    pub(super) async fn lock(tx: &mut Tx, runs: Vec<i64>) -> Result<Self> {
        let keys = sql("SELECT id, job_id, unique_key FROM hostling_run WHERE id IN $1");
        let keys: Vec<(i64, i64, Option<String>)> = tx.all(keys.list(runs)).await?;
        let keyed = |(run, job, key): (_, _, Option<_>)| Some((run, (job, key?)));
        let of_runs = HashMap::from_iter(keys.into_iter().filter_map(keyed));
        tx.write().await?;
        let now = tx.now;
        Ok(Self {
            keys: unique::lock(&mut **tx, of_runs.values().cloned().collect(), now).await?,
            of_runs,
            ..Self::default()
        })
    }

    /// Reads the keys' unfinished runs, once their jobs are locked.
    pub(super) async fn read_runs(&mut self, tx: &mut Tx) -> Result {
        if self.keys.is_empty() {
            return Ok(());
        }
        let needed =
            sql("SELECT earlier, later FROM hostling_dependency WHERE earlier IN $1 AND need = $2");
        let needed = needed
            .list(self.of_runs.keys().copied())
            .bind(Need::Success as i64);
        self.needed = tx.all(needed).await?.into_iter().collect();
        for (row, key, _) in unique::runs_with(&mut **tx, &self.keys).await? {
            let runs = self.unfinished.entry((row.job, key)).or_default();
            runs.push(row.run);
        }
        Ok(())
    }

    /// Returns an unfinished run that `run` could overlap. If there is none, records `run` under its key.
    pub(super) fn take_for(&mut self, run: &Run, job: &JobRow) -> Option<RunId> {
        let key = self.of_runs.remove(&(run.id.number() as i64))?;
        let runs = self.unfinished.entry(key).or_default();
        let comes_after = |later: RunId| self.needed.contains(&(run.id.number(), later.number()));
        let settings = job.settings().unwrap_or_default();
        let rival = rules::unique::rival(run, &settings, runs.iter(), comes_after);
        runs.extend(rival.is_none().then(|| run.clone()));
        rival
    }

    pub(super) async fn write(mut self, tx: &mut Tx) -> Result {
        for (key, state) in &mut self.keys {
            let runs = self.unfinished.get(key).into_iter().flatten();
            state.runs = runs.map(|run| run.id.number() as i64).collect();
        }
        let (mut log, now) = (LogEntries::default(), tx.now);
        unique::put(&mut **tx, self.keys, &mut log, now).await?;
        tx.log.merge(log);
        Ok(())
    }
}
