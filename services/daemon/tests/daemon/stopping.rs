//! How commands end when the daemon, or their time, does.

use rustix::process::Signal;

use crate::harness::{Site, assert_in_order, until_exists};

/// A command with a child, both of which note TERM and carry on.
fn stubborn_job(keys: &str) -> Site {
    let site = Site::new(&format!("[jobs.a]\ncommand = ['sh', 'parent']\n{keys}"));
    let note = |name| {
        let wait = until_exists("never");
        format!("trap 'echo {name} >> termed' TERM; echo $$ > {name}.pid; echo ready; {wait}")
    };
    site.write("child", &note("child"));
    site.write("parent", &format!("sh child &\n{}", note("parent")));
    site
}

#[track_caller]
fn assert_both_got_term_then_kill(site: &Site) {
    site.wait_for_end(site.process("parent.pid"));
    site.wait_for_end(site.process("child.pid"));
    let mut termed = site.lines("termed");
    termed.sort();
    assert_eq!(termed, ["child", "parent"]);
}

#[test]
fn ctrl_c_reaches_only_the_daemon_so_a_running_job_finishes() {
    let script = format!("echo begun; {}; echo finished", until_exists("go"));
    let site = Site::new(&format!(
        "jobs.a = {{ command = '{script}', every = '50ms' }}"
    ));
    let mut daemon = site.start();
    daemon.wait_for("begun");
    daemon.press_ctrl_c();
    daemon.wait_for("host stopping");
    site.write("go", "");
    assert_eq!(daemon.exit_code(), Some(0));
    let log = daemon.log();
    assert_in_order(
        &log,
        &[
            "host stopping",
            "finished",
            "command succeeded",
            "host stopped",
        ],
    );
    assert_eq!(log.matches("begun").count(), 1);
}

#[test]
fn a_timeout_sends_term_then_kill_to_the_whole_group() {
    let site = stubborn_job("after = '0s'\ntimeout = '2s'\ngrace = '2s'");
    let daemon = site.start();
    daemon.wait_for("timed out");
    assert_both_got_term_then_kill(&site);
    daemon.stop();
}

#[test]
fn the_shutdown_deadline_sends_term_then_kill_to_the_whole_group() {
    let site = stubborn_job("after = '0s'\n[host]\nshutdown_timeout = '8s'");
    let mut daemon = site.start();
    site.process("parent.pid");
    site.process("child.pid");
    daemon.signal(Signal::TERM);
    assert_eq!(daemon.exit_code(), Some(1), "{}", daemon.log());
    assert_both_got_term_then_kill(&site);
}

#[test]
fn a_child_that_outlives_its_parents_term_is_still_killed() {
    let site = stubborn_job("after = '0s'\ntimeout = '2s'\ngrace = '500ms'");
    site.write("parent", "sh child & wait");
    let daemon = site.start();
    let child = site.process("child.pid");
    daemon.wait_for("timed out");
    site.wait_for_end(child);
    daemon.stop();
}

#[test]
fn a_second_ctrl_c_ends_the_daemon_and_its_commands() {
    let site = stubborn_job("after = '0s'");
    let mut daemon = site.start();
    let processes = [site.process("parent.pid"), site.process("child.pid")];
    daemon.press_ctrl_c();
    daemon.wait_for("host stopping");
    // As a person would, and unlike a wrapper that passes one signal on twice.
    std::thread::sleep(std::time::Duration::from_millis(500));
    daemon.press_ctrl_c();
    assert_eq!(daemon.exit_code(), Some(130));
    processes.into_iter().for_each(|it| site.wait_for_end(it));
}

#[test]
fn commands_do_not_outlive_a_daemon_that_is_killed() {
    let site = stubborn_job("after = '0s'");
    let daemon = site.start();
    let processes = [site.process("parent.pid"), site.process("child.pid")];
    daemon.wait_for("ready");
    daemon.signal(Signal::KILL);
    processes.into_iter().for_each(|it| site.wait_for_end(it));
}

/// A stubborn job whose child is in a process group of its own.
#[cfg(target_os = "linux")]
fn job_with_two_groups(keys: &str) -> Site {
    let site = stubborn_job(keys);
    // Once the daemon is gone, the shell's "Terminated" would end it with SIGPIPE before its trap.
    site.write("parent", "timeout 600 sh child 2> errors; echo end");
    site
}

#[test]
#[cfg(target_os = "linux")]
fn a_timeout_reaches_a_child_in_another_group() {
    let site = job_with_two_groups("after = '0s'\ntimeout = '2s'\ngrace = '1s'");
    let daemon = site.start();
    let child = site.process("child.pid");
    daemon.wait_for("timed out");
    site.wait_for_end(child);
    assert!(site.read("termed").contains("child"));
    daemon.stop();
}

#[test]
#[cfg(target_os = "linux")]
fn a_child_in_another_group_does_not_outlive_a_daemon_that_is_killed() {
    let site = job_with_two_groups("after = '0s'");
    let daemon = site.start();
    let child = site.process("child.pid");
    daemon.wait_for("ready");
    daemon.signal(Signal::KILL);
    site.wait_for_end(child);
    assert!(site.read("termed").contains("child"));
}
