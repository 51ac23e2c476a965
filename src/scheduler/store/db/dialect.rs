//! The pieces of SQL that differ between the databases.

use super::statement::{Batch, Statement};

pub(crate) struct SqlDialect {
    /// Whether the database has one writer at a time, and no row locks.
    pub(super) has_one_writer: bool,
    /// Ends a `SELECT` that locks its rows.
    pub(crate) for_update: &'static str,
    /// A condition on `{table}`, whose key is `{key}`: the first `$1` rows by `{order}` for which
    /// `{condition}` holds. It skips locked rows, since a user's transaction may keep a key locked
    /// indefinitely.
    pub(super) first_rows: &'static str,
    /// A condition on `hostling_run`: for each row of `{wanted}`, the first runs that `{head}` selects.
    /// Their number is limited by the row's `runs` (at most `{most}`), and by its `room` unless that is
    /// null. Runs whose data would bring the total past `$1` bytes are left out.
    pub(crate) heads_of_queues: &'static str,
    /// A condition on `{table}`, whose key is `{key}`: the rows for which `{condition}` holds with any
    /// row of `{source}`, which is named `wanted`. Each row of `{source}` costs one index lookup.
    pub(super) rows_for_each: &'static str,
    /// A `FROM` list that joins each row of `{outer}` to the runs that `{inner}` finds for it. `{inner}`
    /// is the rest of a `SELECT` on `hostling_run`, and its rows are named `head`.
    pub(crate) runs_for_each: &'static str,
    /// A condition on an index that ends with `{column}` and `id`: the rows with that `{value}` and an
    /// id below `{before}`. Read backwards, they cost one index lookup.
    pub(crate) ids_below: &'static str,
    /// Follows a value, and tests that it is among the results of `{query}`. The query runs once, and
    /// first.
    pub(crate) in_query: &'static str,
    /// The function that gives the least of its arguments.
    pub(crate) least: &'static str,
    /// The function that makes a JSON array of its arguments.
    pub(crate) json_array: &'static str,
    /// The operator that matches a name against a pattern.
    pub(crate) matches: &'static str,
    /// Builds a pattern that matches a substring. Each list has the alternatives for one character.
    pub(crate) pattern: fn(&[Vec<char>]) -> String,
    /// Ends a `SELECT` that locks its rows, and skips rows that are already locked.
    pub(crate) skip_locked: &'static str,
    /// Sets the transaction's lock timeout to `$1` milliseconds.
    pub(super) set_lock_wait: Option<&'static str>,
    /// Ends a `SELECT` that keeps its rows from being deleted.
    pub(crate) for_key_share: &'static str,
    /// SQL for the change log. In order: this transaction's id, the id from which on no transaction has
    /// ended, and a JSON array of the lower ids that have not ended either.
    pub(super) transaction_id: &'static str,
    pub(super) next_transaction: &'static str,
    pub(super) open_transactions: &'static str,
    /// Sends `$2` to those who listen on the channel `$1`, when the transaction commits.
    pub(super) notify: Option<&'static str>,
    pub(super) spell: fn(Batch) -> Statement,
    /// Gives a row if the store's tables are there.
    pub(super) find_store: &'static str,
    /// Keeps others from migrating until the transaction ends, and makes new tables go in the same
    /// schema as the store's existing tables.
    pub(super) lock_schema: &'static str,
    /// Keeps nodes from joining until the transaction ends.
    pub(super) lock_nodes: &'static str,
    /// What the schema's placeholders stand for.
    pub(super) schema_words: [(&'static str, &'static str); 8],
}

impl SqlDialect {
    pub(crate) fn spell(&self, batch: Batch) -> Statement {
        (self.spell)(batch)
    }

    pub(crate) fn rows_for_each(
        &self,
        source: &str,
        (table, key): (&str, &str),
        condition: &str,
    ) -> String {
        let text = (self.rows_for_each.replace("{table}", table)).replace("{key}", key);
        (text.replace("{source}", source)).replace("{condition}", condition)
    }

    pub(crate) fn first_rows(
        &self,
        (table, key): (&str, &str),
        condition: &str,
        order: &str,
    ) -> String {
        let text = (self.first_rows.replace("{table}", table)).replace("{key}", key);
        text.replace("{condition}", condition)
            .replace("{order}", order)
    }
}
