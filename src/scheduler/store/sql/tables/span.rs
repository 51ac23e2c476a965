//! Spans of consecutive run ids. A whole span costs one index lookup.

use crate::scheduler::store::db::statement::{Rows, rows};

#[derive(Clone, Copy, Debug)]
pub(crate) struct Span {
    pub(crate) first: i64,
    pub(crate) last: i64,
}

impl Span {
    /// The ids must be in ascending order.
    pub(crate) fn all_of(ids: impl IntoIterator<Item = i64>) -> Vec<Self> {
        let mut spans = Vec::<Self>::new();
        for id in ids {
            match spans.last_mut() {
                Some(span) if span.last + 1 == id => span.last = id,
                _ => spans.push(Self {
                    first: id,
                    last: id,
                }),
            }
        }
        spans
    }

    /// The spans as rows with the columns `low` and `high`, for a statement that calls them `wanted`.
    pub(crate) fn rows(spans: &[Self]) -> Rows<'_, Self> {
        (rows(spans).column("low", |span| span.first)).column("high", |span| span.last)
    }

    /// A condition: `column` is within the span `wanted`.
    pub(crate) fn covers(column: &str) -> String {
        format!("{column} BETWEEN wanted.low AND wanted.high")
    }
}
