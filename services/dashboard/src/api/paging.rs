//! Pages of a listing.

use axum::Json;
use hostling::scheduler::Query;
use serde_json::{Value, json};

use crate::problem::{Problem, Result};

const DEFAULT_LIMIT: usize = 50;
pub(super) const MAX_LIMIT: usize = 500;

/// How many items a page holds.
#[derive(Clone, Copy)]
pub(super) struct Limit(pub(super) usize);

impl Limit {
    pub(super) fn new(limit: Option<usize>) -> Result<Self> {
        match limit.unwrap_or(DEFAULT_LIMIT) {
            limit @ 1..=MAX_LIMIT => Ok(Self(limit)),
            limit => Err(Problem::bad_request(format!(
                "the limit is {limit}; use 1 to {MAX_LIMIT}"
            ))),
        }
    }

    /// Asks for one item more than a page holds, to learn whether another page follows.
    pub(super) fn query(self, query: Query, after: Option<&str>) -> Query {
        let query = query.limit(self.0 + 1);
        match after {
            None | Some("") => query,
            Some(after) => query.after(after),
        }
    }

    /// `cursor` is the field of an item that `after` refers to.
    pub(super) fn page<T>(self, found: &[T], shape: fn(&T) -> Value, cursor: &str) -> Json<Value> {
        let items: Vec<Value> = found.iter().take(self.0).map(shape).collect();
        let next = (found.len() > self.0).then(|| &items[self.0 - 1][cursor]);
        Json(json!({ "items": items, "next": next }))
    }
}
