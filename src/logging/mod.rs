//! The log that [`Host::run`](crate::Host::run) sets up if the program has no subscriber.
//!
//! A thread writes it to standard error from behind a queue, so logging never blocks. While 8 MiB
//! are waiting for a slow reader, further events are dropped, and the log then says how many. Code
//! that would rather wait than lose lines calls [`ready`] before each.

mod fields;
pub(crate) mod queue;
pub(crate) mod subscriber;

pub use queue::ready;

/// For what may keep a program from ever reaching `run`, which is what installs the subscriber.
pub(crate) fn warn_even_during_set_up(warning: &str) {
    match tracing::dispatcher::has_been_set() {
        true => tracing::warn!("{warning}"),
        false => eprintln!("hostling: {warning}"),
    }
}
