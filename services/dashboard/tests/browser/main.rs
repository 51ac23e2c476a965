//! The page, in headless Chromium. Run with `--ignored`.
#![cfg(unix)]

mod addresses;
mod basics;
mod chromium;
mod cluster;
mod confirmations;
mod jobs;
mod nginx;
mod operator;
mod proxies;
mod runs;
mod services;
mod sessions;
mod steadiness;
#[path = "../support/mod.rs"]
mod support;
