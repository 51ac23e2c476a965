//! The bounded queue between the code that logs and the thread that writes to standard error.
//!
//! 1. Only that thread writes, and never under the lock, so a stalled reader holds up nobody else.
//! 2. `unwritten` counts the bytes in `pending` and in the batch that the thread has taken.
//! 3. Events are dropped only while `pending` is full, so a batch always follows, and the thread
//!    reports the count when it takes that batch: at the place in the log where they are missing.
//!
//! tracing-appender's queue is bounded in lines of any size, can be flushed only by ending it, and
//! gives async code no way to wait for room.

use std::cell::Cell;
use std::io::{self, ErrorKind, Write};
use std::sync::LazyLock;
use std::time::Duration;
use std::{mem, thread};

use parking_lot::{Condvar, Mutex};
use tokio::sync::Notify;
use tokio::time::Instant;

use crate::clock::alarm;

/// Beyond this many pending bytes, events are dropped.
const CAPACITY: usize = 8 << 20;
/// Beyond this many unwritten bytes, [`ready`] waits. The rest is room for those who cannot.
const BACKLOG: usize = 64 << 10;
/// A pipe takes a write of up to this size whole, so other writers cannot split its lines.
const ATOMIC_WRITE: usize = 4096;
/// How long an orderly end waits for the reader.
const FLUSH_TIMEOUT: Duration = Duration::from_secs(1);
const RETRY_PERIOD: Duration = Duration::from_millis(10);

static QUEUE: Mutex<Queue> = Mutex::new(Queue {
    pending: Vec::new(),
    unwritten: 0,
    dropped: 0,
});
static HAS_PENDING: Condvar = Condvar::new();
static IS_WRITTEN: Condvar = Condvar::new();
/// Notified after each write that leaves no more than `BACKLOG`.
static HAS_ROOM: Notify = Notify::const_new();

/// Starts the thread at the first event, so a program with its own subscriber never has one.
static HAS_THREAD: LazyLock<bool> = LazyLock::new(|| {
    shutdown_hooks::add_shutdown_hook(flush_at_exit);
    let thread = thread::Builder::new().name("hostling-log".into());
    thread.spawn(write_batches).is_ok()
});

thread_local! {
    /// The count of dropped events must not be dropped itself.
    static IS_LOG_THREAD: Cell<bool> = const { Cell::new(false) };
}

struct Queue {
    /// Whole lines.
    pending: Vec<u8>,
    unwritten: usize,
    dropped: u64,
}

/// Takes one formatted event with each write.
pub(super) struct QueueWriter;

impl Write for QueueWriter {
    fn write(&mut self, event: &[u8]) -> io::Result<usize> {
        if !*HAS_THREAD {
            return io::stderr().write(event);
        }
        let mut queue = QUEUE.lock();
        if queue.pending.len() < CAPACITY || IS_LOG_THREAD.get() {
            queue.pending.extend_from_slice(event);
            queue.unwritten += event.len();
            HAS_PENDING.notify_one();
        } else {
            queue.dropped += 1;
        }
        Ok(event.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// Waits until the default log has room for another line.
///
/// Call it before each line that is passed on from a source that can wait, such as a child process.
/// That source then keeps to the reader's pace, and crowds out no other event. With a subscriber of
/// the program's own, it returns at once.
///
/// ```
/// async fn pass_on(lines: Vec<String>) {
///     for line in lines {
///         hostling::logging::ready().await;
///         tracing::info!("{line}");
///     }
/// }
/// ```
///
/// # Cancel safety
///
/// Dropping the future loses nothing.
pub async fn ready() {
    // With no second look, every waiter gets a line in, and a noisy one cannot starve the others.
    let has_room = HAS_ROOM.notified();
    if unwritten() > BACKLOG {
        has_room.await;
    }
}

/// Waits for what has been logged to be written, up to `FLUSH_TIMEOUT`.
pub(crate) async fn flush() {
    let deadline = Instant::now() + FLUSH_TIMEOUT;
    loop {
        let has_room = HAS_ROOM.notified();
        if unwritten() == 0 {
            return;
        }
        tokio::select! {
            biased;
            () = alarm::sleep_until(deadline) => return,
            () = has_room => {}
        }
    }
}

/// As [`flush`], for a thread that is about to end the process.
pub(crate) fn flush_blocking(timeout: Duration) {
    IS_WRITTEN.wait_while_for(&mut QUEUE.lock(), |queue| queue.unwritten > 0, timeout);
}

/// Covers the end of `main` and `process::exit`, whenever they come.
extern "C" fn flush_at_exit() {
    flush_blocking(FLUSH_TIMEOUT);
}

fn unwritten() -> usize {
    QUEUE.lock().unwritten
}

fn write_batches() {
    IS_LOG_THREAD.set(true);
    loop {
        let (batch, count) = {
            let mut queue = QUEUE.lock();
            HAS_PENDING.wait_while(&mut queue, |queue| queue.pending.is_empty());
            (mem::take(&mut queue.pending), mem::take(&mut queue.dropped))
        };
        if count > 0 {
            tracing::error!(
                count,
                "log events were dropped; the log's reader is too slow"
            );
        }
        let mut rest = batch.as_slice();
        while !rest.is_empty() {
            let lines;
            (lines, rest) = split_lines(rest);
            write_to_stderr(lines);
            mark_written(lines.len());
        }
    }
}

/// The lines that fit in an atomic write, or else the first, and what follows them.
fn split_lines(bytes: &[u8]) -> (&[u8], &[u8]) {
    let is_end = |byte: &u8| *byte == b'\n';
    let fitting = &bytes[..bytes.len().min(ATOMIC_WRITE)];
    let end = (fitting.iter().rposition(is_end)).or_else(|| bytes.iter().position(is_end));
    bytes.split_at(end.map_or(bytes.len(), |end| end + 1))
}

fn write_to_stderr(mut bytes: &[u8]) {
    let mut stderr = io::stderr().lock();
    while !bytes.is_empty() {
        match stderr.write(bytes).map_err(|error| error.kind()) {
            Ok(count @ 1..) => bytes = &bytes[count..],
            Err(ErrorKind::Interrupted) => {}
            // A process that shares the pipe has made it non-blocking.
            Err(ErrorKind::WouldBlock) => thread::sleep(RETRY_PERIOD),
            // There is nowhere to report a closed pipe or a full disk.
            Ok(0) | Err(_) => return,
        }
    }
}

fn mark_written(count: usize) {
    let unwritten = {
        let mut queue = QUEUE.lock();
        queue.unwritten -= count;
        queue.unwritten
    };
    if unwritten <= BACKLOG {
        HAS_ROOM.notify_waiters();
    }
    if unwritten == 0 {
        IS_WRITTEN.notify_all();
    }
}
