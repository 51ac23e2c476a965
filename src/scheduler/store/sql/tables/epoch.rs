//! Finding a job's claimed runs, without scanning every run that was ever claimed.
//!
//! While an old snapshot is open, PostgreSQL keeps the index entry of every run that was claimed. So
//! each claim is indexed by its job's *epoch*, a number that advances every few thousand runs. Every
//! claimed run is in the current epoch or the one before, and only those two are scanned.

use foldhash::HashMap;

use super::job_state::Field;
use super::run::CLAIMED;
use crate::scheduler::model::Result;
use crate::scheduler::store::db::pool::Tx;
use crate::scheduler::store::db::statement::sql;

/// An epoch lasts about `RUNS` runs, or `BATCHES` batches if that is longer.
const RUNS: usize = 2048;
const BATCHES: usize = 8;

/// SQL for the epoch of the job with that id.
pub(crate) fn of(job: &str) -> String {
    Field::Epoch.of(job)
}

/// A condition on `hostling_run`: the claimed runs of the job with that id.
pub(crate) fn claimed_of(job: &str) -> String {
    format!("{CLAIMED} AND job_id = {job} AND epoch >= {} - 1", of(job))
}

/// A condition on `hostling_run`: the claimed runs of the jobs in the list `$1`.
pub(crate) fn claimed_of_listed(tx: &Tx) -> String {
    claimed_of_each(tx, "(SELECT listed.value AS job FROM EACH $1 AS listed)")
}

/// A condition on `hostling_run`: the claimed runs of each `job` in the table `jobs`.
pub(super) fn claimed_of_each(tx: &Tx, jobs: &str) -> String {
    let runs = ("hostling_run", "hostling_run.id");
    (tx.dialect()).rows_for_each(jobs, runs, &claimed_of("wanted.job"))
}

/// Advances the epochs of some jobs, chosen at random so that no node has to count runs. `ended` has the
/// job of each run that has just ended. The jobs must be locked.
pub(crate) async fn move_on(tx: &mut Tx, ended: impl Iterator<Item = i64>) -> Result {
    let mut runs = HashMap::<i64, usize>::default();
    ended.for_each(|job| *runs.entry(job).or_default() += 1);
    runs.retain(|_, &mut runs| fastrand::usize(..RUNS) < runs.min(RUNS / BATCHES));
    for job in runs.into_keys() {
        let old = format!("{CLAIMED} AND job_id = $1 AND epoch = {} - 1", of("$1"));
        let carry_over = sql(format!(
            "UPDATE hostling_run SET epoch = epoch + 2 WHERE {old}"
        ));
        tx.queue(carry_over.bind(job)).await?;
        Field::Epoch.change(tx, &[(job, 1_i64)]).await?;
    }
    Ok(())
}
