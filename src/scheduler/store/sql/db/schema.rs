//! Creating the tables, and bringing them up to this version.

use super::link::{Link, Purpose, failure};
use super::loan::Loan;
use super::statement::{insert, sql};
use crate::scheduler::error::Result;

/// Each entry makes the next version. They may only add, so that nodes of the version before can
/// go on working during a rolling deploy.
const MIGRATIONS: [&str; 1] = [include_str!("schema-1.sql")];

/// What a store says of itself.
struct Meta {
    version: usize,
    /// Drawn at random, to tell it from other stores in the same database.
    id: i64,
}

/// Sets up the first connection to a store, and gives the store's id. One that is missing or too
/// new is refused before anything is written.
pub(super) async fn open(loan: &mut Loan, work: Purpose, may_create: bool) -> Result<i64> {
    loan.begin(work).await?;
    let meta = read(loan.link_mut()).await?;
    loan.commit("").await?;
    if meta.version == 0 && !may_create {
        return Err(failure(
            "it has no job store; a host creates one at its start",
        ));
    }
    loan.link_mut().configure().await?;
    if meta.version == MIGRATIONS.len() {
        return Ok(meta.id);
    }
    loan.begin(work).await?;
    if !loan.is_open() {
        loan.begin_writing(None).await?;
    }
    let id = migrate(loan.link_mut()).await?;
    loan.commit("").await?;
    Ok(id)
}

async fn migrate(link: &mut dyn Link) -> Result<i64> {
    let dialect = link.dialect();
    link.script(dialect.lock_schema).await?;
    let meta = read(link).await?;
    for migration in &MIGRATIONS[meta.version..] {
        let spell = |text: String, (word, meaning): &(&str, &str)| text.replace(word, meaning);
        let script = (dialect.schema_words.iter()).fold(migration.to_string(), spell);
        link.script(&script).await?;
    }
    let entries = [("version", MIGRATIONS.len() as i64), ("id", meta.id)];
    let entries = insert("hostling_meta", &entries)
        .column("name", |entry| entry.0)
        .column("value", |entry| entry.1)
        .ending("ON CONFLICT (name) DO UPDATE SET value = excluded.value");
    link.insert(entries).await?;
    Ok(meta.id)
}

async fn read(link: &mut dyn Link) -> Result<Meta> {
    let mut meta = Meta {
        version: 0,
        id: fastrand::i64(0..),
    };
    if link.row(sql(link.dialect().find_store)).await?.is_some() {
        for mut row in link
            .rows(sql("SELECT name, value FROM hostling_meta"))
            .await?
        {
            match row.text().as_str() {
                "version" => meta.version = row.count(),
                "id" => meta.id = row.int(),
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
