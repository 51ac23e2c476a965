//! Cron expressions, through the public API.

mod clock_changes;
mod descriptions;
mod dialects;
mod errors;
mod extremes;
mod fuzz;
mod grammar;
mod identity;
mod naive_scan;
mod presets;
mod support;
mod zones;
