//! Rows that are updated often.
//!
//! While an old snapshot is open, PostgreSQL keeps every dead version of a row, and a lookup by key
//! scans them all. So each write gives the row a higher version number, which is the last column of its
//! primary key. The latest version is then found at once, by reading the index backwards.

use crate::scheduler::store::db::dialect::SqlDialect;

pub(super) struct Versioned {
    pub(super) table: &'static str,
    /// The columns of the primary key before `version`.
    pub(super) key: &'static [&'static str],
    pub(super) version: &'static str,
}

impl Versioned {
    /// A subquery for one column of the row whose key is `values`. A join could read every version.
    pub(super) fn column(&self, column: &str, values: &str) -> String {
        let (Self { table, version, .. }, key) = (self, self.key.join(", "));
        format!(
            "(SELECT {column} FROM {table} AS last WHERE ({key}) = ({values})
                ORDER BY last.{version} DESC LIMIT 1)"
        )
    }

    /// A condition that matches the row whose key is `values`. It also matches a newer version that is
    /// committed while the statement waits for a lock.
    pub(super) fn row(&self, values: &str) -> String {
        let (Self { table, version, .. }, key) = (self, self.qualified_key());
        let last = self.column(version, values);
        format!("({key}) = ({values}) AND {table}.{version} >= {last}")
    }

    /// A condition that matches one row for each row of `source`, which `values` refers to as `wanted`.
    /// It misses a row that another transaction is writing, so writers must first lock something else.
    pub(super) fn rows(&self, dialect: &SqlDialect, source: &str, values: &str) -> String {
        let key = format!("{}, {}", self.qualified_key(), self.version);
        dialect.rows_for_each(source, (self.table, &key), &self.row(values))
    }

    fn qualified_key(&self) -> String {
        Vec::from_iter(self.key.iter().map(|it| format!("{}.{it}", self.table))).join(", ")
    }
}
