//! Creating the tables, and bringing them up to this version.

use super::connection::{Connection, Purpose};
use super::error::failure;
use super::pooled::PooledConnection;
use super::schema_1::{complete_failed_runs, find_last_successes, refuse_live_nodes};
use super::statement::{insert, sql};
use crate::scheduler::model::Result;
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
        find_last_successes(connection).await?;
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
