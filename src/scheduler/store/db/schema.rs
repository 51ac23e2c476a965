//! Creating the tables, and bringing them up to this version.

use jiff::Timestamp;
use serde::Deserialize;

use super::connection::{Connection, Purpose};
use super::error::failure;
use super::pooled::PooledConnection;
use super::statement::{insert, sql, update};
use crate::scheduler::model::{Outcome, Result};
use crate::scheduler::store::settings::Settings;

/// Each entry makes the next version from the one before.
const MIGRATIONS: [&str; 2] = [include_str!("schema-1.sql"), include_str!("schema-2.sql")];

/// The store's metadata, from `hostling_meta`.
struct Meta {
    version: usize,
    /// Random, to tell this store from others in the same database.
    id: i64,
}

/// Sets up the first connection to a store, and gives the store's id. A store that is too new, or is
/// missing and may not be created, is refused before anything is written.
pub(super) async fn open(
    pooled: &mut PooledConnection,
    work: Purpose,
    settings: &Settings,
) -> Result<i64> {
    pooled.begin(work).await?;
    let meta = read(pooled.connection_mut()).await?;
    if (1..MIGRATIONS.len()).contains(&meta.version) && !settings.may_migrate {
        return Err(failure(format!(
            "it has schema version {}, and a client does not upgrade it; stop the old nodes \
            and start a new one, run `hostling migrate`, or call `Store::migrate`",
            meta.version
        )));
    }
    pooled.commit().await?;
    if meta.version == 0 && !settings.may_create {
        return Err(failure(
            "it has no job store; a host creates one at its start",
        ));
    }
    pooled.connection_mut().configure().await?;
    if meta.version == MIGRATIONS.len() {
        return Ok(meta.id);
    }
    pooled.begin(work).await?;
    if !pooled.is_open() {
        pooled.begin_writing(None).await?;
    }
    let id = migrate(pooled.connection_mut()).await?;
    pooled.commit().await?;
    Ok(id)
}

async fn migrate(connection: &mut dyn Connection) -> Result<i64> {
    let dialect = connection.dialect();
    connection.script(dialect.lock_schema).await?;
    let meta = read(connection).await?;
    if (1..MIGRATIONS.len()).contains(&meta.version) {
        // Check first without the lock, which would block live nodes' heartbeats.
        refuse_live_nodes(connection).await?;
        connection.script(dialect.lock_nodes).await?;
        refuse_live_nodes(connection).await?;
    }
    for migration in &MIGRATIONS[meta.version..] {
        let spell = |text: String, (word, meaning): &(&str, &str)| text.replace(word, meaning);
        let script = (dialect.schema_words.iter()).fold(migration.to_string(), spell);
        for statement in script.split(";\n").filter(|it| !it.trim().is_empty()) {
            connection
                .run(sql(statement.to_owned()).without_timeout())
                .await?;
        }
    }
    if meta.version == 1 {
        complete_failed_runs(connection).await?;
    }
    let entries = [("version", MIGRATIONS.len() as i64), ("id", meta.id)];
    let entries = insert("hostling_meta", &entries)
        .column("name", |entry| entry.0)
        .column("value", |entry| entry.1)
        .ending("ON CONFLICT (name) DO UPDATE SET value = excluded.value");
    connection.send(entries).await?;
    // A change of role can move the search path, and so start a second, empty store.
    let schema: Option<String> = match dialect.has_one_writer {
        true => None,
        false => connection.one(sql("SELECT current_schema()::text")).await?,
    };
    match (meta.version, MIGRATIONS.len()) {
        (0, _) => tracing::info!(schema, "created a new, empty job store"),
        (from, to) if from < to => tracing::info!(schema, from, to, "upgraded the job store"),
        _ => {}
    }
    Ok(meta.id)
}

/// Fails if any node is live, since a node of the old version would keep executing runs that it could no
/// longer finish. The query is for schema 1.
async fn refuse_live_nodes(connection: &mut dyn Connection) -> Result {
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
async fn complete_failed_runs(connection: &mut dyn Connection) -> Result {
    #[derive(Deserialize)]
    struct Record {
        trigger: Option<String>,
        attempt: u32,
        scheduled_at: Timestamp,
        started_at: Timestamp,
        duration: std::time::Duration,
        outcome: Outcome,
    }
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
            .column("ended_at", |(_, it)| {
                it.started_at.checked_add(it.duration).ok()
            })
            .column("outcome", |(_, it)| serde_json::to_string(&it.outcome).ok());
        connection.send(rows.plain()).await?;
    }
}

async fn read(connection: &mut dyn Connection) -> Result<Meta> {
    let mut meta = Meta {
        version: 0,
        id: fastrand::i64(0..),
    };
    let find_store = sql(connection.dialect().find_store);
    if connection.one::<i64>(find_store).await?.is_some() {
        let entries = sql("SELECT name, value FROM hostling_meta");
        for (name, value) in connection.all::<(String, i64)>(entries).await? {
            match name.as_str() {
                "version" => meta.version = value.try_into().map_err(failure)?,
                "id" => meta.id = value,
                _ => {}
            }
        }
    }
    if meta.version > MIGRATIONS.len() {
        return Err(failure(format!(
            "it has schema version {}, from a newer hostling; this one knows up to version {}",
            meta.version,
            MIGRATIONS.len(),
        )));
    }
    Ok(meta)
}
