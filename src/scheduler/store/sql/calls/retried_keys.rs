//! Keeping a failed run that is retried from overlapping another with its unique key.

use foldhash::{HashMap, HashSet};

use crate::scheduler::model::{Need, Result, Run, RunId, RunState};
use crate::scheduler::rules;
use crate::scheduler::store::db::pool::Tx;
use crate::scheduler::store::db::statement::sql;
use crate::scheduler::store::sql::tables::job::JobRow;
use crate::scheduler::store::sql::tables::unique::{self, UniqueKey};

#[derive(Default)]
pub(super) struct RetriedKeys {
    of_runs: HashMap<i64, UniqueKey>,
    unfinished: HashMap<UniqueKey, Vec<Run>>,
    /// Those of the runs that have keys, each with a run that needs it to succeed.
    needed: HashSet<(u64, u64)>,
}

impl RetriedKeys {
    /// The runs' jobs must be locked.
    pub(super) async fn read(tx: &mut Tx, runs: Vec<i64>) -> Result<Self> {
        let keys = sql("SELECT id, job_id, unique_key FROM hostling_run WHERE id IN $1");
        let keys: Vec<(i64, i64, Option<String>)> = tx.all(keys.list(runs)).await?;
        let keyed = |(run, job, key): (_, _, Option<_>)| Some((run, (job, key?)));
        let of_runs = HashMap::from_iter(keys.into_iter().filter_map(keyed));
        if of_runs.is_empty() {
            return Ok(Self::default());
        }
        let needed =
            sql("SELECT earlier, later FROM hostling_dependency WHERE earlier IN $1 AND need = $2");
        let needed = needed
            .list(of_runs.keys().copied())
            .bind(Need::Success as i64);
        let needed = tx.all(needed).await?.into_iter().collect();
        let keys = unique::read(&mut **tx, of_runs.values().cloned().collect(), "").await?;
        let mut unfinished = HashMap::<_, Vec<_>>::default();
        for (row, key, _) in unique::runs_with(&mut **tx, &keys).await? {
            if row.run.state != RunState::Failed {
                unfinished.entry((row.job, key)).or_default().push(row.run);
            }
        }
        Ok(Self {
            of_runs,
            unfinished,
            needed,
        })
    }

    /// Counts the run as unfinished, or gives the one that it could overlap.
    pub(super) fn take_for(&mut self, run: &Run, job: &JobRow) -> Option<RunId> {
        let key = self.of_runs.remove(&(run.id.number() as i64))?;
        let runs = self.unfinished.entry(key).or_default();
        let comes_after = |later: RunId| self.needed.contains(&(run.id.number(), later.number()));
        let settings = job.settings().unwrap_or_default();
        let rival = rules::unique::rival(run, &settings, runs.iter(), comes_after);
        runs.extend(rival.is_none().then(|| run.clone()));
        rival
    }
}
