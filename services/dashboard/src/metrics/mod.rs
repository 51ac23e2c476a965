//! Prometheus metrics: `runs` counts events as they happen, and `scrape` adds the present state.

pub(crate) mod runs;
pub(crate) mod scrape;

mod labels;
