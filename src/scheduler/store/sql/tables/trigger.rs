//! Rows of `hostling_trigger`.
//!
//! A trigger's *series* is its unfinished runs, if those run one at a time. While an old snapshot is
//! open, PostgreSQL keeps a dead run for each tick, so the trigger's row stores the id where its series
//! begins.

use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;

use super::codec::decode;
use super::pause::Pause;
use super::versioned::Versioned;
use crate::cron::zone::{self, parse_zone, system_zone};
use crate::scheduler::model::{Cursor, Result, Timing};
use crate::scheduler::rules::fire::TriggerProgress;
use crate::scheduler::rules::{declare, ticks};
use crate::scheduler::store::db::connection::Connection;
use crate::scheduler::store::db::dialect::SqlDialect;
use crate::scheduler::store::db::row::{FromRow, Row};
use crate::scheduler::store::db::statement::{Statement, insert, sql};

const TRIGGERS: Versioned = Versioned {
    table: "hostling_trigger",
    key: &["id"],
    version: "version",
};

#[derive(Clone, Debug, Default)]
pub(crate) struct TriggerRow {
    pub(crate) id: i64,
    pub(crate) version: i64,
    pub(crate) job: i64,
    pub(crate) name: String,
    pub(crate) timing: String,
    pub(crate) settings: String,
    /// Whether it came with its job's declaration, and so fires only on nodes that declare it.
    pub(crate) is_declared: bool,
    pub(crate) pause: Pause,
    pub(crate) anchor: Timestamp,
    pub(crate) next: Option<Timestamp>,
    pub(crate) progress: TriggerProgress,
    /// A lower bound on the ids of the runs in the trigger's series.
    pub(crate) first_run: Option<i64>,
    /// The zone in which every node reads a timing that names none. See `zones.rs`.
    pub(crate) system_zone: Option<String>,
    pub(crate) armed_at: Timestamp,
    /// While it awaits a `system_zone`, its first tick in the zone of the process that added it. That is
    /// only for display: `next` is due meanwhile, so that a node with its code soon arms it again.
    pub(crate) provisional: Option<Timestamp>,
}

impl TriggerRow {
    /// The next tick that users are shown.
    pub(crate) fn next_tick(&self) -> Option<Timestamp> {
        self.provisional.or(self.next)
    }

    /// Its timing, in its `system_zone` if this process knows that zone.
    pub(crate) fn timing(&self) -> Result<Timing, String> {
        decode(&self.timing).map(|timing| self.in_its_zone(timing))
    }

    fn in_its_zone(&self, mut timing: Timing) -> Timing {
        if let Some(Ok(zone)) = self.system_zone.as_deref().map(parse_zone) {
            timing.set_zone(zone);
        }
        timing
    }

    /// If `timing` names no zone, stores this process's zone for every node to use.
    pub(crate) fn use_own_zone(&mut self, timing: &Timing) {
        let own = timing.follows_system_zone().then(system_zone);
        self.system_zone = own.and_then(|own| zone::name(&own.ok()?));
    }

    /// Starts its schedule anew.
    pub(crate) fn arm(&mut self, timing: &Timing, now: Timestamp) {
        let timing = self.in_its_zone(timing.clone());
        let cursor = declare::arm(&timing, self.progress.previous, now);
        let first = cursor.map(|cursor| cursor.next);
        self.anchor = cursor.map_or(now, |cursor| cursor.anchor);
        (self.armed_at, self.progress.fired) = (now, 0);
        let awaits_zone = self.system_zone.is_none() && timing.follows_system_zone();
        (self.next, self.provisional) = match awaits_zone {
            true => (Some(now), first.or(Some(now))),
            false => (first, None),
        };
    }

    /// Its next time under `timing`, whose zone or rules may differ from those that gave `next`.
    pub(crate) fn rechecked(&self, timing: &Timing, now: Timestamp) -> Option<Timestamp> {
        let (anchor, next) = (self.anchor, self.next?);
        let (cursor, previous) = (Cursor { anchor, next }, self.progress.previous);
        ticks::recheck(timing, cursor, self.armed_at, previous, now)
    }
}

impl FromRow for TriggerRow {
    fn from_row(row: &mut Row) -> Result<Self> {
        Ok(Self {
            id: row.get()?,
            version: row.get()?,
            job: row.get()?,
            name: row.get()?,
            timing: row.get()?,
            settings: row.get()?,
            is_declared: row.get()?,
            pause: row.get()?,
            anchor: row.get()?,
            next: row.get()?,
            progress: TriggerProgress {
                previous: row.get()?,
                fired: row.get()?,
                is_skipping: row.get()?,
            },
            first_run: row.get()?,
            system_zone: row.get()?,
            armed_at: row.get()?,
            provisional: row.get()?,
        })
    }
}

/// A statement that gives [`TriggerRow`]s.
pub(crate) fn select(condition: &str) -> Statement {
    sql(format!(
        "SELECT id, version, job_id, name, timing, settings, declared, paused_until, anchor, next_at,
            previous_at, fired, skipping, first_run, system_zone, armed_at, provisional_at
        FROM hostling_trigger WHERE {condition}"
    ))
}

pub(crate) async fn load(
    connection: &mut dyn Connection,
    ids: impl IntoIterator<Item = i64>,
) -> Result<Vec<TriggerRow>> {
    let rows = TRIGGERS.rows(connection.dialect(), "EACH $1", "wanted.value");
    connection.all(select(&rows).list(ids)).await
}

/// A condition on `hostling_run`: the series of the triggers in the list `$1`.
pub(crate) fn in_series(dialect: &SqlDialect) -> String {
    let runs = ("hostling_run", "hostling_run.id");
    dialect.rows_for_each("EACH $1", runs, &series_of_wanted())
}

/// A condition on `hostling_run`: the series of the trigger whose id is `wanted.value`.
pub(crate) fn series_of_wanted() -> String {
    let first = TRIGGERS.column("first_run", "wanted.value");
    format!(
        "(series, hostling_run.id) >= (wanted.value, coalesce({first}, 0)) AND series <= wanted.value"
    )
}

pub(crate) async fn find(
    connection: &mut dyn Connection,
    job: i64,
    name: &str,
) -> Result<Option<TriggerRow>> {
    let find = select("job_id = $1 AND name = $2").bind(job).bind(name);
    connection.one(find).await
}

/// Writes `rows`, and deletes the triggers in `ended`. All must have been read under their jobs' locks.
pub(crate) async fn save(
    connection: &mut dyn Connection,
    rows: &[TriggerRow],
    ended: &[i64],
) -> Result {
    if !ended.is_empty() {
        let delete = sql("DELETE FROM hostling_trigger WHERE id IN $1");
        connection.run(delete.list(ended.iter().copied())).await?;
    }
    let rows = insert("hostling_trigger", rows)
        .column("id", |row| row.id)
        .column("version", |row| row.version)
        .column("job_id", |row| row.job)
        .column("name", |row| row.name.as_str())
        .column("timing", |row| row.timing.as_str())
        .column("settings", |row| row.settings.as_str())
        .column("declared", |row| row.is_declared)
        .column("paused_until", |row| row.pause.0)
        .column("anchor", |row| row.anchor)
        .column("next_at", |row| row.next)
        .column("previous_at", |row| row.progress.previous)
        .column("fired", |row| row.progress.fired)
        .column("skipping", |row| row.progress.is_skipping)
        .column("first_run", |row| row.first_run)
        .column("system_zone", |row| row.system_zone.as_deref())
        .column("armed_at", |row| row.armed_at)
        .column("provisional_at", |row| row.provisional)
        .ending(
            "ON CONFLICT (id, version) DO UPDATE SET version = excluded.version + 1,
                first_run = excluded.first_run, timing = excluded.timing, settings = excluded.settings,
                declared = excluded.declared, anchor = excluded.anchor,
                armed_at = excluded.armed_at, provisional_at = excluded.provisional_at,
                next_at = excluded.next_at, previous_at = excluded.previous_at,
                fired = excluded.fired, skipping = excluded.skipping, system_zone = excluded.system_zone",
        );
    connection.send(rows).await
}

/// Writes the triggers that have a next tick. Deletes the others, from the table and from `rows`.
pub(crate) async fn save_or_end(
    connection: &mut dyn Connection,
    rows: &mut Vec<TriggerRow>,
) -> Result {
    let ended = rows.extract_if(.., |row| row.next.is_none());
    let ended = Vec::from_iter(ended.map(|row| row.id));
    save(connection, rows, &ended).await
}

/// Reads stored timings. Many triggers tend to share one, which is then parsed once.
#[derive(Default)]
pub(crate) struct Timings(HashMap<TimingAndZone, Result<Arc<Timing>, String>>);

type TimingAndZone = (String, Option<String>);

impl Timings {
    /// Fails for a timing that this process cannot evaluate, such as one in an unknown zone.
    pub(crate) fn read(&mut self, row: &TriggerRow) -> Result<Arc<Timing>, String> {
        let parse = || {
            let timing = row.timing()?;
            timing.check().map(|()| Arc::new(timing))
        };
        let known = self.0.entry((row.timing.clone(), row.system_zone.clone()));
        known.or_insert_with(parse).clone()
    }
}
