//! What the daemon inherits from its parent, and what its commands inherit from it.

use std::ffi::{OsStr, c_int};
use std::fs;
use std::process::Command;
use std::sync::Arc;

use anyhow::Context;
use hostling::Result;
use nix::sys::signal::SigSet;
use rustix::process::{Resource, getrlimit, setrlimit};
use signal_hook::consts::{SIGALRM, SIGCHLD, SIGUSR1, SIGUSR2};

/// Addressed to the daemon: a command must not answer systemd in its name.
const SYSTEMD_VARIABLES: [&str; 3] = ["NOTIFY_SOCKET", "WATCHDOG_PID", "WATCHDOG_USEC"];

/// `program`, with the daemon's environment less its settings, which may hold secrets.
pub fn command(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    for (name, _) in std::env::vars_os() {
        if is_for_the_daemon(&name.to_string_lossy()) {
            command.env_remove(name);
        }
    }
    command
}

fn is_for_the_daemon(variable: &str) -> bool {
    variable.starts_with("HOSTLING__")
        || variable == "HOSTLING_ENV"
        || SYSTEMD_VARIABLES.contains(&variable)
}

/// Undoes the parent's blocking and ignoring of signals, for the daemon and for its commands. Each
/// thread has its own mask, so this comes before any other thread.
pub fn reset_signals() -> Result {
    (SigSet::empty().thread_set_mask()).context("cannot unblock signals")?;
    // While SIGCHLD is ignored, the kernel discards exit statuses. Unlike ignoring, a handler is
    // not passed on to commands. The host has its own for the signals that stop or reload it.
    let ignored = [SIGALRM, SIGUSR1, SIGUSR2].into_iter().filter(is_ignored);
    for signal in ignored.chain([SIGCHLD]) {
        signal_hook::flag::register(signal, Arc::default()).context("cannot handle signals")?;
    }
    Ok(())
}

/// False where there is no /proc to tell.
fn is_ignored(signal: &c_int) -> bool {
    let status = fs::read_to_string("/proc/self/status").unwrap_or_default();
    let mask = status.lines().find_map(|line| line.strip_prefix("SigIgn:"));
    let mask = mask.and_then(|mask| u128::from_str_radix(mask.trim(), 16).ok());
    mask.is_some_and(|mask| mask & (1 << (signal - 1)) != 0)
}

/// Each running command holds two descriptors, so under the usual limit of 1,024 some of a thousand
/// jobs that are due at midnight could not start.
pub fn raise_file_limit() {
    const ENOUGH: u64 = 16_384;
    let mut limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.map_or(ENOUGH, |maximum| maximum.min(ENOUGH));
    limit.current = limit.current.map(|current| current.max(wanted));
    // If the system refuses, the old limit still serves most.
    let _ = setrlimit(Resource::Nofile, limit);
}
