//! A timeout that needs no runtime, so it also holds for tests that block their threads.

use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread;
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(180);

/// Ends the test program, naming this test, unless the result is dropped in time.
#[must_use]
pub fn start() -> Sender<()> {
    let test = thread::current();
    let (guard, dropped) = channel();
    thread::spawn(move || {
        if dropped.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
            let message = format!("{:?} has hung\n", test.name());
            // The test runner would keep what `eprintln!` writes.
            _ = std::io::Write::write_all(&mut std::io::stderr(), message.as_bytes());
            std::process::exit(1);
        }
    });
    guard
}
