//! Keeping a failed run that is retried from overlapping another with its unique key.

use foldhash::HashMap;

use crate::scheduler::model::{Result, Run, RunId, RunState};
use crate::scheduler::rules;
use crate::scheduler::store::db::pool::Tx;
use crate::scheduler::store::db::statement::sql;
use crate::scheduler::store::sql::tables::job::JobRow;
use crate::scheduler::store::sql::tables::unique::{self, UniqueKey};

#[derive(Default)]
pub(super) struct RetriedKeys {
    of_runs: HashMap<i64, UniqueKey>,
    unfinished: HashMap<UniqueKey, Vec<Run>>,
}

impl RetriedKeys {
    /// Locks the keys of the runs, which has to come before their jobs are locked.
    pub(super) async fn lock(tx: &mut Tx, runs: Vec<i64>) -> Result<Self> {
        tx.write().await?;
        let keys = sql("SELECT id, job_id, unique_key FROM hostling_run WHERE id IN $1");
        let keys: Vec<(i64, i64, Option<String>)> = tx.all(keys.list(runs)).await?;
        let keyed = |(run, job, key): (_, _, Option<_>)| Some((run, (job, key?)));
        let of_runs = HashMap::from_iter(keys.into_iter().filter_map(keyed));
        let keys = of_runs.values().cloned().collect();
        let now = tx.now;
        unique::lock(&mut **tx, &keys, now).await?;

        let mut unfinished = HashMap::<_, Vec<_>>::default();
        for (row, key, _) in unique::runs_with(&mut **tx, &Vec::from_iter(&keys)).await? {
            if row.run.state != RunState::Failed {
                unfinished.entry((row.job, key)).or_default().push(row.run);
            }
        }
        Ok(Self {
            of_runs,
            unfinished,
        })
    }

    /// Counts the run as unfinished, or gives the one that it could overlap.
    pub(super) fn take_for(&mut self, run: &Run, job: &JobRow) -> Option<RunId> {
        let key = self.of_runs.remove(&(run.id.number() as i64))?;
        let runs = self.unfinished.entry(key).or_default();
        let rival = rules::unique::rival(run, &job.settings().unwrap_or_default(), runs.iter());
        runs.extend(rival.is_none().then(|| run.clone()));
        rival
    }
}
