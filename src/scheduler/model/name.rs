//! What may name a job, a group, a trigger, a handler or a throttle.

pub(super) const MAX_BYTES: usize = 255;

/// Names reach logs, URLs and database indexes, so they are short and printable.
pub(crate) fn check_name(what: &str, name: &str) -> Result<(), String> {
    if name.trim().is_empty() {
        Err(format!("the {what} is empty"))
    } else if name.len() > MAX_BYTES {
        Err(format!(
            "the {what} is {} bytes long; the limit is {MAX_BYTES}",
            name.len()
        ))
    } else if name.contains(char::is_control) {
        Err(format!("the {what} {name:?} has a control character"))
    } else {
        Ok(())
    }
}
