//! The daemon as a container's first process.

#![cfg(target_os = "linux")]

use std::fs;

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{BINARY, Daemon, Site};

fn start_as_pid_one(site: &Site) -> Daemon<'_> {
    let namespaces = ["--map-root-user", "--pid", "--fork", "--kill-child", BINARY];
    site.start_with(site.command("unshare").args(namespaces))
}

/// Zombies included.
fn children(parent: i32) -> Vec<i32> {
    let child = |entry: fs::DirEntry| {
        let stat = fs::read_to_string(entry.path().join("stat")).ok()?;
        let its_parent = stat.rsplit(')').next()?.split_whitespace().nth(1)?;
        (its_parent.parse() == Ok(parent)).then_some(())?;
        entry.file_name().to_str()?.parse().ok()
    };
    fs::read_dir("/proc")
        .unwrap()
        .flatten()
        .filter_map(child)
        .collect()
}

#[test]
#[ignore = "needs `unshare` and user namespaces"]
fn it_reaps_orphans_steals_no_exit_status_and_forwards_signals() {
    let site = Site::new(
        "[jobs.a]\ncommand = '(sleep 0.01 &); exit 3'\nevery = '10ms'\ntimes = 40\noverlap = 'allow'",
    );
    let mut daemon = start_as_pid_one(&site);
    daemon.wait_for_count("exited with code 3", 40);
    let first = children(daemon.id() as i32)[0];
    site.wait_until("only the daemon under process 1", || {
        children(first).len() == 1
    });

    let signal = |signal| kill_process(Pid::from_raw(first).unwrap(), signal).unwrap();
    signal(Signal::HUP);
    daemon.wait_for("configuration reloaded");
    signal(Signal::TERM);
    assert_eq!(daemon.exit_code(), Some(0));
}

#[test]
#[ignore = "needs `unshare` and user namespaces"]
fn it_exits_with_the_daemons_code() {
    let site = Site::new("[jobs");
    assert_eq!(start_as_pid_one(&site).exit_code(), Some(2));
}
