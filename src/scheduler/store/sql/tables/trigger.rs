//! Rows of `hostling_trigger`.

use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;

use super::codec::decode;
use crate::scheduler::error::Result;
use crate::scheduler::store::sql::db::link::Link;
use crate::scheduler::store::sql::db::statement::{Row, Statement, insert, sql};
use crate::scheduler::trigger::timing::Timing;

#[derive(Clone, Debug, Default)]
pub(crate) struct TriggerRow {
    pub(crate) id: i64,
    pub(crate) job: i64,
    pub(crate) name: String,
    pub(crate) timing: String,
    pub(crate) settings: String,
    /// Whether it came with its job's declaration, and so fires only on nodes that declare it.
    pub(crate) is_declared: bool,
    pub(crate) is_paused: bool,
    pub(crate) anchor: Timestamp,
    pub(crate) next: Option<Timestamp>,
    pub(crate) previous: Option<Timestamp>,
    pub(crate) fired: u32,
    pub(crate) is_skipping: bool,
}

impl TriggerRow {
    fn read(row: &mut Row) -> Self {
        Self {
            id: row.int(),
            job: row.int(),
            name: row.text(),
            timing: row.text(),
            settings: row.text(),
            is_declared: row.flag(),
            is_paused: row.flag(),
            anchor: row.time(),
            next: row.maybe_time(),
            previous: row.maybe_time(),
            fired: row.count(),
            is_skipping: row.flag(),
        }
    }
}

/// A statement for [`load`].
pub(crate) fn select(condition: &str) -> Statement {
    sql(format!(
        "SELECT id, job_id, name, timing, settings, declared, paused, anchor, next_at, previous_at,
            fired, skipping FROM hostling_trigger WHERE {condition}"
    ))
}

pub(crate) async fn load(link: &mut dyn Link, select: Statement) -> Result<Vec<TriggerRow>> {
    link.read(select, TriggerRow::read).await
}

pub(crate) async fn find(link: &mut dyn Link, job: i64, name: &str) -> Result<Option<TriggerRow>> {
    let find = select("job_id = $1 AND name = $2").bind(job).bind(name);
    Ok(load(link, find).await?.pop())
}

/// Writes the triggers that go on, and deletes those that have ended.
pub(crate) async fn save(link: &mut dyn Link, rows: &[TriggerRow], ended: &[i64]) -> Result {
    if !ended.is_empty() {
        let delete = sql("DELETE FROM hostling_trigger WHERE id IN $1");
        link.run(delete.list(ended.iter().copied())).await?;
    }
    let rows = insert("hostling_trigger", rows)
        .column("id", |row| row.id)
        .column("job_id", |row| row.job)
        .column("name", |row| row.name.as_str())
        .column("timing", |row| row.timing.as_str())
        .column("settings", |row| row.settings.as_str())
        .column("declared", |row| row.is_declared)
        .column("paused", |row| row.is_paused)
        .column("anchor", |row| row.anchor)
        .column("next_at", |row| row.next)
        .column("previous_at", |row| row.previous)
        .column("fired", |row| row.fired)
        .column("skipping", |row| row.is_skipping)
        .ending(
            "ON CONFLICT (id) DO UPDATE SET timing = excluded.timing, settings = excluded.settings,
                declared = excluded.declared, paused = excluded.paused, anchor = excluded.anchor,
                next_at = excluded.next_at, previous_at = excluded.previous_at,
                fired = excluded.fired, skipping = excluded.skipping",
        );
    link.insert(rows).await.map(drop)
}

/// Reads stored timings. Many triggers tend to share one, which is then parsed once.
#[derive(Default)]
pub(crate) struct Timings(HashMap<String, Result<Arc<Timing>, String>>);

impl Timings {
    /// It fails for one that this process cannot follow, such as in a zone that it does not know.
    pub(crate) fn read(&mut self, row: &TriggerRow) -> Result<Arc<Timing>, String> {
        let parse = |text: &String| {
            let timing: Timing = decode(text)?;
            timing.check().map(|()| Arc::new(timing))
        };
        let known = self.0.entry(row.timing.clone());
        known.or_insert_with_key(parse).clone()
    }
}
