//! The JSON API. Names travel in the query or the body, since a path cannot hold every name: a
//! browser would resolve a job called `..`.

pub(crate) mod actions;
mod filter;
pub(crate) mod host;
mod input;
pub(crate) mod jobs;
mod paging;
pub(crate) mod run_actions;
pub(crate) mod runs;
mod shapes;
