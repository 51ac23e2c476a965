//! The dependencies and partitions that listed runs are waiting for.

use foldhash::HashMap;

use crate::scheduler::model::{EARLIER_LISTED, PartitionKey, Result, RunId, RunInfo, RunState};
use crate::scheduler::rules::limits::PartitionView;
use crate::scheduler::rules::partition::PartitionLoad;
use crate::scheduler::store::db::pool::Tx;
use crate::scheduler::store::db::statement::{rows, sql};
use crate::scheduler::store::sql::tables::dependency::{Judgement, UNMET};
use crate::scheduler::store::sql::tables::run::{RunRow, Status};
use crate::scheduler::store::sql::tables::{epoch, turn};

#[derive(Default)]
pub(super) struct Waits {
    partitions: HashMap<(i64, PartitionKey), PartitionView>,
    /// For each blocked run, the runs that it waits for, and whether each has failed.
    earlier: HashMap<i64, Vec<(u64, bool)>>,
}

impl Waits {
    pub(super) async fn find(tx: &mut Tx, runs: Vec<&RunRow>) -> Result<Self> {
        let mut earlier = Vec::new();
        for row in runs
            .iter()
            .filter(|row| row.follows && row.run.state == RunState::Blocked)
        {
            let held = Judgement::Held;
            let select = sql(format!(
                "SELECT earlier, CASE WHEN state = {held} THEN $3 ELSE 0 END FROM hostling_dependency
                WHERE {UNMET} AND later = $1 ORDER BY state DESC, earlier LIMIT $2"
            ));
            let select = select.bind(row.id()).bind(EARLIER_LISTED).bind(true);
            earlier.push((row.id(), tx.queue(select).await?));
        }
        let ready = runs.iter().filter(|row| row.run.state == RunState::Ready);
        let mut partitions =
            Vec::from_iter(ready.filter_map(|row| Some((row.job, row.run.partition.clone()?))));
        partitions.sort();
        partitions.dedup();
        let partitions = view_partitions(tx, &partitions).await?;
        tx.flush().await?;
        let earlier = earlier
            .into_iter()
            .map(|(run, found)| Ok((run, found.rows()?)));
        Ok(Self {
            partitions,
            earlier: earlier.collect::<Result<_>>()?,
        })
    }

    pub(super) fn partition(&self, row: &RunRow) -> Option<&PartitionView> {
        self.partitions.get(&(row.job, row.run.partition.clone()?))
    }

    pub(super) fn list_dependencies(&self, info: &mut RunInfo) {
        let earlier = self
            .earlier
            .get(&(info.id.number() as i64))
            .into_iter()
            .flatten();
        info.held_by = earlier
            .clone()
            .find(|it| it.1)
            .map(|it| RunId::stored(it.0));
        info.after = earlier.map(|it| RunId::stored(it.0)).collect();
        info.after.sort();
    }
}

async fn view_partitions(
    tx: &mut Tx,
    partitions: &[(i64, PartitionKey)],
) -> Result<HashMap<(i64, PartitionKey), PartitionView>> {
    let claimed = epoch::claimed_of("wanted.job");
    let claimed = format!("FROM hostling_run WHERE {claimed} AND partition_key || '' = wanted.key");
    let own = "partition_key = wanted.key AND job_id = wanted.job AND until > $1";
    let oldest = turn::runs_in_order("wanted.job", "wanted.key", "0") + " LIMIT 1";
    let select = sql(format!(
        "SELECT job, key, (SELECT id {oldest}), (SELECT state {oldest}),
            (SELECT count(*) {claimed}), (SELECT min(id + 0) {claimed}),
            (SELECT max(full_at) FROM hostling_turn WHERE {own}),
            (SELECT max(held_until) FROM hostling_turn WHERE {own})
        FROM {{rows}} AS wanted"
    ));
    let wanted = rows(partitions)
        .column("job", |(job, _)| *job)
        .column("key", |(_, key)| key.as_str());
    type Found = (
        i64,
        String,
        (Option<u64>, Option<Status>),
        (usize, Option<u64>),
        PartitionLoad,
    );
    let now = tx.now;
    let view = |(job, key, (unclaimed, status), (running, claimed), load): Found| {
        let load = PartitionLoad { running, ..load };
        let firsts = [unclaimed.zip(status), claimed.zip(Some(Status::Running))];
        let oldest = firsts.into_iter().flatten().min();
        let oldest = oldest.map(|(id, status)| (RunId::stored(id), status.state()));
        ((job, key.into()), PartitionView { load, oldest, now })
    };
    Ok(tx
        .send_returning(wanted.within(select.bind(now)))
        .await?
        .into_iter()
        .map(view)
        .collect())
}
