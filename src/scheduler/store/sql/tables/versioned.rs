//! Rows that are written again and again.
//!
//! While an old snapshot is open, PostgreSQL keeps every dead version of a row, and a lookup by its key
//! passes them all. So each write gives the row a higher version, which ends its key. The last is then
//! found at once, by reading the index backwards.

use crate::scheduler::store::db::dialect::SqlDialect;

pub(super) struct Versioned {
    pub(super) table: &'static str,
    /// The columns of the primary key before `version`.
    pub(super) key: &'static [&'static str],
    pub(super) version: &'static str,
}

impl Versioned {
    /// A column of the row that has those values as its key. With a join, every version could be read.
    pub(super) fn column(&self, column: &str, values: &str) -> String {
        let (Self { table, version, .. }, key) = (self, self.key.join(", "));
        format!(
            "(SELECT {column} FROM {table} AS last WHERE ({key}) = ({values})
                ORDER BY last.{version} DESC LIMIT 1)"
        )
    }

    /// A condition for that row. It also holds for a version that is committed while it waits for a lock.
    pub(super) fn row(&self, values: &str) -> String {
        let (Self { table, version, .. }, key) = (self, self.qualified_key());
        let last = self.column(version, values);
        format!("({key}) = ({values}) AND {table}.{version} >= {last}")
    }

    /// A condition for the row of each in `source`, which the values call `wanted`. It misses one that
    /// another transaction is writing, so writers need a lock that is elsewhere.
    pub(super) fn rows(&self, dialect: &SqlDialect, source: &str, values: &str) -> String {
        let key = format!("{}, {}", self.qualified_key(), self.version);
        dialect.rows_for_each(source, (self.table, &key), &self.row(values))
    }

    fn qualified_key(&self) -> String {
        Vec::from_iter(self.key.iter().map(|it| format!("{}.{it}", self.table))).join(", ")
    }
}
