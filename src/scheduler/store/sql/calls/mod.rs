//! The scheduler's API, on the database.

pub(super) mod declarations;
pub(super) mod gates;
pub(super) mod jobs;
pub(super) mod listing;
pub(super) mod outcomes;
pub(super) mod overview;
pub(super) mod registry;
pub(super) mod runs;
pub(super) mod triggers;
