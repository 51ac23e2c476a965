//! The one thread that watches signals for every host in the process.
//!
//! It is a thread because one blocked task can hide signals from a tokio runtime. Handlers cannot
//! be removed, so while no host runs, it does what the signal would have done without one.

use std::ffi::c_int;
use std::io;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use parking_lot::Mutex;
use signal_hook::low_level;
use tokio::sync::Notify;
use tokio::time::Instant;

use super::lifetime::Lifetime;
use super::reload::Reloader;
use crate::logging::queue;

/// From the shutdown deadline to the forced exit.
const FORCED_EXIT_AFTER: Duration = Duration::from_secs(3);
/// How long shutdown waits for the "signal received" line to be logged.
const SHUTDOWN_LOG_WAIT: Duration = Duration::from_secs(1);
/// How long a forced exit waits for its reason to be logged.
const EXIT_LOG_WAIT: Duration = Duration::from_millis(50);
/// How long an exit waits for the default log to be written.
const LAST_FLUSH: Duration = Duration::from_millis(250);

static WATCH: Mutex<Watch> = Mutex::new(Watch {
    source: None,
    hosts: Vec::new(),
    told_to_stop: false,
});

struct Watch {
    source: Option<source::Source>,
    hosts: Vec<Arc<SignalListener>>,
    told_to_stop: bool,
}

struct SignalListener {
    lifetime: Lifetime,
    reloader: Reloader,
    hangup: Notify,
}

/// One host's subscription, which ends when it is dropped.
pub(super) struct Subscription {
    listener: Arc<SignalListener>,
}

impl Subscription {
    pub(super) fn new(lifetime: Lifetime, reloader: Reloader) -> io::Result<Self> {
        let listener = Arc::new(SignalListener {
            lifetime,
            reloader,
            hangup: Notify::new(),
        });
        {
            let mut watch = WATCH.lock();
            if watch.source.is_none() {
                watch.source = Some(source::Source::spawn(dispatch)?);
            }
            watch.hosts.push(listener.clone());
            // A signal has armed the forced exit, which would cut off whatever this host started.
            if watch.told_to_stop {
                listener.lifetime.stop();
            }
        }
        listener.reloader.when_wanted(catch_hangups);
        Ok(Self { listener })
    }

    /// Reloads at each SIGHUP. It never returns.
    pub(super) async fn reload_on_hangup(&self) {
        loop {
            self.listener.hangup.notified().await;
            // The reloader has logged the outcome.
            let _ = self.listener.reloader.reload().await;
        }
    }
}

fn catch_hangups() {
    let added = WATCH.lock().source.as_ref().map(source::Source::add_hangup);
    if let Some(Err(error)) = added {
        tracing::error!(%error, "cannot watch SIGHUP");
    }
}

impl Drop for Subscription {
    fn drop(&mut self) {
        (WATCH.lock().hosts).retain(|host| !Arc::ptr_eq(host, &self.listener));
    }
}

fn dispatch(signal: c_int) {
    let mut watch = WATCH.lock();
    let name = low_level::signal_name(signal).unwrap_or("signal");
    if source::is_hangup(signal) {
        let hosts = watch.hosts.iter();
        let reloading: Vec<_> = hosts.filter(|host| host.reloader.is_wanted()).collect();
        if !reloading.is_empty() {
            return reloading.iter().for_each(|host| host.hangup.notify_one());
        }
    } else if watch.told_to_stop {
        exit(128 + signal, move || {
            tracing::warn!(signal = name, "second signal; exiting now")
        });
    } else if !watch.hosts.is_empty() {
        watch.told_to_stop = true;
        log_within(SHUTDOWN_LOG_WAIT, move || {
            tracing::info!(signal = name, "signal received")
        });
        watch.hosts.iter().for_each(|host| host.lifetime.stop());
        let deadlines = watch.hosts.iter().map(|host| host.lifetime.stop_deadline());
        let left = deadlines
            .max()
            .map_or(Duration::ZERO, |it| it - Instant::now());
        return in_thread(move || {
            thread::sleep(left + FORCED_EXIT_AFTER);
            exit(1, || {
                tracing::error!("still running after the shutdown deadline; exiting now")
            });
        });
    }
    queue::flush_blocking(LAST_FLUSH);
    let _ = low_level::emulate_default_handler(signal);
    // Reached in PID 1, for which the kernel ignores a signal's default action.
    low_level::exit(128 + signal);
}

fn exit(code: c_int, last_words: impl FnOnce() + Send + 'static) -> ! {
    log_within(EXIT_LOG_WAIT, last_words);
    queue::flush_blocking(LAST_FLUSH);
    low_level::exit(code)
}

/// A program's own subscriber can block on a line for ever, so the wait for it has a limit.
fn log_within(patience: Duration, log: impl FnOnce() + Send + 'static) {
    let (logged, wait) = std::sync::mpsc::channel();
    in_thread(move || {
        log();
        let _ = logged.send(());
    });
    let _ = wait.recv_timeout(patience);
}

/// Runs `work` on a new thread, to keep the signal thread free. If no thread can be spawned, the
/// graceful shutdown and the second signal still work.
fn in_thread(work: impl FnOnce() + Send + 'static) {
    let _ = thread::Builder::new()
        .name("hostling-exit".into())
        .spawn(work);
}

#[cfg(unix)]
mod source {
    use std::collections::BTreeSet;
    use std::ffi::c_int;
    use std::time::Duration;
    use std::{io, thread};

    use signal_hook::consts::{SIGHUP, SIGINT, SIGQUIT, SIGTERM};
    use signal_hook::iterator::{Handle, Signals};

    /// `timeout`, `npm` and other wrappers deliver one signal twice: to their child, and to its
    /// process group. Waiting this long before acting merges the two, and cannot swallow a signal
    /// that was sent in answer to the first.
    const DUPLICATE_SIGNAL_WINDOW: Duration = Duration::from_millis(20);

    pub(super) struct Source(Handle);

    impl Source {
        pub(super) fn spawn(dispatch: fn(c_int)) -> io::Result<Self> {
            // The thread comes first, since a handler with no thread would swallow its signal.
            let mut signals = Signals::new::<_, c_int>([])?;
            let handle = signals.handle();
            let thread = thread::Builder::new().name("hostling-signals".into());
            thread.spawn(move || {
                loop {
                    let mut received: BTreeSet<_> = signals.wait().collect();
                    thread::sleep(DUPLICATE_SIGNAL_WINDOW);
                    received.extend(signals.pending());
                    received.into_iter().for_each(dispatch);
                }
            })?;
            for signal in [SIGINT, SIGTERM, SIGQUIT] {
                handle.add_signal(signal)?;
            }
            Ok(Self(handle))
        }

        pub(super) fn add_hangup(&self) -> io::Result<()> {
            self.0.add_signal(SIGHUP)
        }
    }

    pub(super) fn is_hangup(signal: c_int) -> bool {
        signal == SIGHUP
    }
}

#[cfg(not(unix))]
mod source {
    use std::ffi::c_int;
    use std::sync::Arc;
    use std::sync::atomic::{AtomicBool, Ordering};
    use std::time::Duration;
    use std::{io, thread};

    use signal_hook::consts::SIGINT;

    pub(super) struct Source;

    impl Source {
        pub(super) fn spawn(dispatch: fn(c_int)) -> io::Result<Self> {
            let raised = Arc::new(AtomicBool::new(false));
            let flag = raised.clone();
            let thread = thread::Builder::new().name("hostling-signals".into());
            thread.spawn(move || {
                loop {
                    thread::sleep(Duration::from_millis(50));
                    if raised.swap(false, Ordering::AcqRel) {
                        dispatch(SIGINT);
                    }
                }
            })?;
            signal_hook::flag::register(SIGINT, flag)?;
            Ok(Self)
        }

        pub(super) fn add_hangup(&self) -> io::Result<()> {
            Ok(())
        }
    }

    pub(super) fn is_hangup(_: c_int) -> bool {
        false
    }
}
