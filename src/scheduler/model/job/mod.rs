//! Jobs: named work and its policies.

pub(super) mod args;
pub(super) mod definition;
pub(super) mod key;
pub(super) mod no_retry;
pub(super) mod policy;
pub(super) mod snooze;
