//! Keeping PostgreSQL's sequences ahead of the ids in the tables.
//!
//! Logical replication copies rows and not sequences, so a new row would take an old one's id.

use crate::scheduler::model::{Refusal, Result, SchedulerError};
use crate::scheduler::store::db::connection::{Connection, Counter};
use crate::scheduler::store::db::error::failure;
use crate::scheduler::store::db::statement::sql;

const INSUFFICIENT_PRIVILEGE: &str = "42501";

/// SQL for the highest id in the tables, or null if none is beyond the sequence. Every new connection
/// runs this, so it must use indexes and scan no dead rows.
fn highest_id(counter: Counter) -> String {
    let columns = match counter {
        Counter::Runs => [
            ("run", "id"),
            ("finished", "last_id"),
            ("outcome", "last_id"),
        ],
        Counter::Others => [("job", "id"), ("trigger", "id"), ("node", "id")],
    };
    let last = format!(
        "(SELECT coalesce(pg_sequence_last_value('{}'), 0))",
        counter.name()
    );
    let highest = columns
        .map(|(table, id)| format!("(SELECT max({id}) FROM hostling_{table} WHERE {id} > {last})"));
    format!("greatest({})", highest.join(", "))
}

/// SQL for an id beyond those in the tables, those of deleted rows, and any being allocated meanwhile.
fn safe_id(counter: Counter) -> String {
    let (name, highest) = (counter.name(), highest_id(counter));
    let past_the_tables = format!("greatest(nextval('{name}'), {highest}) + 1000000");
    match counter {
        // Old runs leave no row, but at under one run a microsecond their ids never reach the time.
        // that.
        Counter::Runs => {
            format!("greatest({past_the_tables}, (extract(epoch FROM now()) * 1000000)::bigint)")
        }
        Counter::Others => past_the_tables,
    }
}

/// Advances both sequences if either is behind, since the cause will have affected both.
pub(super) async fn catch_up(connection: &mut dyn Connection) -> Result {
    match is_behind(connection).await {
        Ok(true) => {}
        // If this role may use only some of the tables, leave the check to the nodes.
        Err(error) if error.sqlstate() == Some(INSUFFICIENT_PRIVILEGE) => return Ok(()),
        other => return other.map(drop),
    }
    connection.script(connection.dialect().lock_schema).await?;
    if is_behind(connection).await? {
        for counter in Counter::ALL {
            let (name, id) = (counter.name(), safe_id(counter));
            let moved = connection
                .script(&format!("SELECT setval('{name}', {id})"))
                .await;
            moved.map_err(explain_denial)?;
        }
        tracing::warn!("the job store's sequences were behind its tables, and have been moved on");
    }
    Ok(())
}

fn explain_denial(error: SchedulerError) -> SchedulerError {
    if error.sqlstate() != Some(INSUFFICIENT_PRIVILEGE) {
        return error;
    }
    let names = Counter::ALL.map(Counter::name).join(", ");
    failure(Refusal {
        message: format!(
            "its sequences are behind its tables, and moving them on needs the UPDATE privilege; \
            run `GRANT UPDATE ON SEQUENCE {names} TO` this role, or connect once as their owner"
        ),
        sqlstate: Some(INSUFFICIENT_PRIVILEGE.into()),
    })
}

async fn is_behind(connection: &mut dyn Connection) -> Result<bool> {
    let conditions = Counter::ALL.map(|counter| {
        let (name, highest) = (counter.name(), highest_id(counter));
        format!("has_sequence_privilege('{name}', 'USAGE, UPDATE') AND {highest} IS NOT NULL")
    });
    let ask = format!("SELECT 1::bigint WHERE {}", conditions.join(" OR "));
    Ok(connection.one::<i64>(sql(ask)).await?.is_some())
}
