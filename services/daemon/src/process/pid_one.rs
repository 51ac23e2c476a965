//! What the daemon does as a container's first process.
//!
//! Process 1 inherits every orphan and must reap it. If the daemon did that itself, it would steal
//! exit statuses from the runs that wait for them. So process 1 runs the real daemon as its child,
//! and only forwards signals and reaps: each process has one owner of `wait`.

use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Context, bail};
use hostling::Result;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, wait};
use signal_hook::consts::{SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM};
use signal_hook::iterator::Signals;

/// Runs this program again with the same arguments, and ends as it does.
pub fn supervise() -> Result<ExitCode> {
    // Process 1 gets only the signals that it has a handler for.
    let mut signals = Signals::new([SIGCHLD, SIGHUP, SIGINT, SIGQUIT, SIGTERM])?;
    let mut arguments = std::env::args_os();
    let invoked_as = arguments.next().unwrap_or_default();
    // A bare container may have no /proc to ask.
    let program = std::env::current_exe().unwrap_or_else(|_| invoked_as.into());
    let daemon = Command::new(program)
        .args(arguments)
        // Otherwise a terminal's Ctrl-C would arrive twice, and the second ends the daemon at once.
        .process_group(0)
        .spawn()
        .context("cannot start the daemon as a child of process 1")?;
    let daemon = Pid::from_child(&daemon);
    for signal in &mut signals {
        if signal == SIGCHLD {
            if let Some(code) = reap_all(daemon) {
                return Ok(code);
            }
        } else if let Some(signal) = Signal::from_named_raw(signal) {
            // If the daemon has just ended, its SIGCHLD follows.
            let _ = kill_process(daemon, signal);
        }
    }
    bail!("process 1 stopped receiving signals")
}

/// Reaps every child that has ended. Gives the daemon's exit code if it is one of them.
fn reap_all(daemon: Pid) -> Option<ExitCode> {
    while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
        if pid == daemon {
            let by_signal = status.terminating_signal().map(|signal| 128 + signal);
            let code = status.exit_status().or(by_signal).map(u8::try_from);
            return Some(code.and_then(Result::ok).unwrap_or(1).into());
        }
    }
    None
}
