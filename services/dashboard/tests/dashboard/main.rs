//! The dashboard over real HTTP.

mod actions;
mod client;
mod cross_site;
mod listing;
mod metrics;
mod nesting;
mod probes;
mod runs;
mod service;
mod settings;
mod stores;
#[path = "../support/mod.rs"]
mod support;
mod tokens;
