//! The steps of the upgrade from schema 1 that its script cannot take.

use std::time::Duration;

use jiff::Timestamp;
use serde::Deserialize;

use super::connection::Connection;
use super::error::failure;
use super::statement::{rows, sql, update};
use crate::scheduler::model::{Outcome, Result};

/// An attempt, as schema 1 recorded it.
#[derive(Deserialize)]
struct Record {
    trigger: Option<String>,
    attempt: u32,
    scheduled_at: Timestamp,
    started_at: Timestamp,
    duration: Duration,
    outcome: Outcome,
}

impl Record {
    fn ended_at(&self) -> Option<Timestamp> {
        self.started_at.checked_add(self.duration).ok()
    }
}

/// Fails if any node is live, since a node of the old version would keep executing runs that it could no
/// longer finish.
pub(super) async fn refuse_live_nodes(connection: &mut dyn Connection) -> Result {
    let live =
        sql("SELECT name FROM hostling_node WHERE expires_at >= $1").bind(connection.now().await?);
    let live: Vec<String> = connection.all(live).await?;
    match live.is_empty() {
        true => Ok(()),
        false => Err(failure(format!(
            "it cannot be upgraded while nodes of the old version are live: {live:?}; stop them, \
            and if one was killed, wait for its lease to end"
        ))),
    }
}

/// Fills in failed runs' rows with the fields that schema 1 kept only in their attempt records.
pub(super) async fn complete_failed_runs(connection: &mut dyn Connection) -> Result {
    let mut after = 0_i64;
    loop {
        let page = "SELECT run_id, record FROM hostling_attempt WHERE run_id > $1
            ORDER BY run_id LIMIT 500";
        let page: Vec<(i64, String)> = connection.all(sql(page).bind(after)).await?;
        let Some(last) = page.last() else {
            return Ok(());
        };
        after = last.0;
        let read = |(id, text): &(i64, String)| Some((*id, serde_json::from_str(text).ok()?));
        let records: Vec<(i64, Record)> = page.iter().filter_map(read).collect();
        let rows = update("hostling_run", &records, |(id, _)| *id)
            .column("trigger_name", |(_, it)| it.trigger.as_deref())
            .column("attempt", |(_, it)| it.attempt)
            .column("scheduled_at", |(_, it)| it.scheduled_at)
            .column("ended_at", |(_, it)| it.ended_at())
            .column("outcome", |(_, it)| serde_json::to_string(&it.outcome).ok());
        connection.send(rows.plain()).await?;
    }
}

/// Sets when each job last succeeded, from its history. Each batch still holds one attempt.
pub(super) async fn find_last_successes(connection: &mut dyn Connection) -> Result {
    let successes = sql(
        r#"SELECT job_id, attempts, records FROM hostling_batch WHERE (job_id, attempts) IN (
            SELECT job_id, max(attempts) FROM hostling_batch
            WHERE records LIKE '%"status":"succeeded"%' GROUP BY job_id)"#,
    );
    let successes: Vec<(i64, i64, String)> = connection.all(successes.without_timeout()).await?;
    let successes = rows(&successes)
        .column("job", |(job, _, _)| *job)
        .column("number", |(_, number, _)| *number)
        .column("ended_at", |(_, _, records)| {
            let [record]: [Record; 1] = serde_json::from_str(records).ok()?;
            record.ended_at()
        });
    let set = "UPDATE hostling_batch SET succeeded_at = success.ended_at FROM {rows} AS success
        WHERE job_id = success.job AND attempts >= success.number";
    connection
        .send(successes.within(sql(set).without_timeout()))
        .await
}
