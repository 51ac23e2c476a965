//! Which runs a request is about.

use hostling::scheduler::{Outcome, Query, RunId, RunState};
use serde::Deserialize;

use super::paging::Limit;
use crate::problem::{Problem, Result};

/// An empty `job`, `group` or `partition` finds nothing, so that a script's unset variable cannot
/// widen an action.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Filter {
    pub(super) state: Option<RunState>,
    pub(super) job: Option<String>,
    group: Option<String>,
    search: Option<String>,
    partition: Option<String>,
    error: Option<String>,
    #[serde(default)]
    timed_out: bool,
    up_to: Option<RunId>,
    after: Option<String>,
    limit: Option<usize>,
}

impl Filter {
    /// For all that it finds.
    pub(super) fn whole(&self) -> Result<Query> {
        match self.after.is_some() || self.limit.is_some() {
            true => Err(Problem::bad_request(
                "this covers all that the filter finds, so it takes no `after` or `limit`",
            )),
            false => self.conditions(),
        }
    }

    /// For one page of it.
    pub(super) fn page(&self) -> Result<(Query, Limit)> {
        let limit = Limit::new(self.limit)?;
        Ok((
            limit.query(self.conditions()?, self.after.as_deref()),
            limit,
        ))
    }

    /// For the first items of a ranking, which has no further pages.
    pub(super) fn top(&self) -> Result<Query> {
        match self.after {
            Some(_) => Err(Problem::bad_request(
                "this list has no pages, so it takes no `after`",
            )),
            None => Ok(self.conditions()?.limit(Limit::new(self.limit)?.0)),
        }
    }

    fn conditions(&self) -> Result<Query> {
        let mut query = Query::all().search(self.search.as_deref().unwrap_or_default().trim());
        if let Some(state) = self.state {
            query = query.state(state);
        }
        if let Some(job) = &self.job {
            query = query.job(job);
        }
        if let Some(group) = &self.group {
            query = query.group(group);
        }
        if let Some(partition) = &self.partition {
            query = query.partition(partition);
        }
        if let Some(newest) = self.up_to {
            query = query.up_to(newest);
        }
        match (&self.error, self.timed_out) {
            (None, false) => Ok(query),
            (None, true) => Ok(query.failed_with(&Outcome::TimedOut)),
            (Some(error), false) => Ok(query.failed_with(&Outcome::Failed(error.clone()))),
            (Some(_), true) => Err(Problem::bad_request(
                "give `error` or `timed_out`, not both",
            )),
        }
    }
}
