//! Finding the run that kills nodes, among those that are lost with it.
//!
//! Each death narrows the search: a node takes 64 runs that were lost twice, or 8 that were lost
//! three times, or one that was lost more often. Other runs go on beside them as usual, so a new
//! killer can still take a suspect with it. Therefore the newest suspect goes first, and when a run
//! is given up, the deaths that the others had on their own are forgotten.

use foldhash::HashMap;

use crate::scheduler::error::Result;
use crate::scheduler::store::sql::db::pool::Tx;
use crate::scheduler::store::sql::db::statement::{Row, sql};
use crate::scheduler::store::sql::tables::job::Jobs;
use crate::scheduler::store::sql::tables::lane;
use crate::scheduler::store::sql::tables::run::SUSPECT_CRASHES;

/// From this many deaths, a run is the only suspect on its node.
const SOLE_CRASHES: u32 = SUSPECT_CRASHES + 2;
/// At this many, it is given up.
pub(super) const MAX_CRASHES: u32 = 10;

/// What a node's suspects may weigh together.
const CAPACITY: u32 = weight(SOLE_CRASHES);

/// The bounds of the lanes in which suspects can be.
const WHEREABOUTS: [(i64, i64); 2] = [(0, lane::KIND), (lane::CLAIMED, i64::MAX)];

const fn weight(crashes: u32) -> u32 {
    match crashes {
        ..SUSPECT_CRASHES => 0,
        SUSPECT_CRASHES => 1,
        SOLE_CRASHES.. => 64,
        _ => 8,
    }
}

/// The ids of the suspects that a node may take, by job and newest first.
pub(super) type Picks = HashMap<i64, Vec<i64>>;

/// Picks among the waiting suspects of these jobs.
pub(super) async fn pick(tx: &mut Tx, node: i64, jobs: &[i64]) -> Result<Picks> {
    let mut picks = Picks::default();
    if jobs.is_empty() {
        return Ok(picks);
    }
    let held = sql("SELECT crashes FROM hostling_run WHERE lane = $1 AND crashes > 0");
    let held = held.bind(lane::CLAIMED + node);
    let held: Vec<_> = tx.read(held, |row| weight(row.count())).await?;
    let mut load: u32 = held.iter().sum();
    let waiting = sql(
        "SELECT id, job_id, crashes FROM hostling_run WHERE lane IN $1
        ORDER BY id DESC LIMIT $2",
    );
    let lanes = jobs.iter().map(|&job| lane::ready(lane::SUSPECT_RANK, job));
    let waiting = (waiting.list(lanes)).bind(CAPACITY.saturating_sub(load));
    for mut row in tx.rows(waiting).await? {
        let (id, job) = (row.int(), row.int());
        load += weight(row.count());
        if load > CAPACITY {
            break;
        }
        picks.entry(job).or_default().push(id);
    }
    Ok(picks)
}

/// The jobs that [`pardon`] needs locked.
pub(super) async fn jobs_to_pardon(tx: &mut Tx) -> Result<Vec<i64>> {
    let mut jobs = Vec::new();
    for (after, before) in WHEREABOUTS {
        let find =
            sql("SELECT job_id FROM hostling_run WHERE lane > $1 AND lane < $2 AND crashes > $3");
        let find = find.bind(after).bind(before).bind(SOLE_CRASHES);
        jobs.append(&mut tx.read(find, Row::int).await?);
    }
    Ok(jobs)
}

/// Follows the giving up of a run, which may be what killed the other suspects' nodes.
pub(super) async fn pardon(tx: &mut Tx, jobs: &Jobs) -> Result {
    for (after, before) in WHEREABOUTS {
        let pardon = sql("UPDATE hostling_run SET crashes = $3
            WHERE lane > $1 AND lane < $2 AND crashes > $3 AND job_id IN $4");
        let pardon = pardon.bind(after).bind(before).bind(SOLE_CRASHES);
        tx.run(pardon.list(jobs.keys().copied())).await?;
    }
    Ok(())
}
