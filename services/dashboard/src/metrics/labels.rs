//! The bound on label values.

/// How many jobs, services or throttles get series of their own.
pub(super) const MAX_NAMES: usize = 100;

/// The label value that the rest share.
pub(super) const OTHER: &str = "(other)";

/// The label value for the item at `position` in its list.
pub(super) fn bounded(position: usize, name: &str) -> String {
    if position < MAX_NAMES { name } else { OTHER }.to_owned()
}
