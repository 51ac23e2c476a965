//! `[services.NAME]`.

use rustix::process::Signal;

use crate::harness::{Site, assert_in_order, until_exists};

#[test]
fn services_start_in_the_order_written_and_stop_in_reverse() {
    let site = Site::new(
        "services.zebra.command = 'exec sh serve zebra'\n\
         services.ant.command = ['sh', 'serve', 'ant']\n\
         services.mouse.command = ['sh', 'serve', 'mouse']",
    );
    let wait = until_exists("never");
    site.write(
        "serve",
        &format!("trap 'echo $1 >> down; exit' TERM; echo $1 is up; {wait}"),
    );
    let daemon = site.start();
    daemon.wait_for_count("is up", 3);
    let log = daemon.stop();
    let started = ["zebra", "ant", "mouse"].map(|name| format!("{name}\"}}: service started"));
    assert_in_order(&log, &started.each_ref().map(String::as_str));
    assert_eq!(site.lines("down"), ["mouse", "ant", "zebra"]);
}

#[test]
fn by_default_a_failed_service_stops_the_daemon_with_an_error() {
    let site = Site::new("services.web.command = 'exit 7'");
    let report = site.hostling(&[]).failure(1);
    assert_in_order(&report, &["error: ", "web", "exited with code 7"]);
}

#[test]
fn a_service_that_cannot_start_keeps_later_ones_and_jobs_from_starting() {
    let site = Site::new(
        "services.first.heartbeat = { file = 'no/such/folder', every = '1s' }\n\
         services.second.command = 'touch started'\n\
         jobs.a = { command = 'touch started', after = '0s' }",
    );
    let report = site.hostling(&[]).failure(1);
    assert!(
        report.contains("cannot append to no/such/folder"),
        "{report}"
    );
    assert!(!site.path("started").exists());
}

#[test]
fn restarts_go_on_up_to_their_limit() {
    for (restart, code) in [("on-failure", 1), ("always", 0)] {
        let site = Site::new(&format!(
            "[services.web]\ncommand = 'echo up >> starts; exit {code}'\n\
             restart = '{restart}'\nrestart_limit = 2\nbackoff = '10ms'"
        ));
        assert!(site.hostling(&[]).failure(1).contains("limit of 2"));
        assert_eq!(site.lines("starts").len(), 3);
    }
}

#[test]
fn an_ignored_failure_leaves_the_daemon_up_and_no_worker_behind() {
    let site = Site::new(
        "[services.web]\ncommand = 'sleep 600 & echo $! > worker; exit 1'\nrestart = 'ignore'",
    );
    let daemon = site.start();
    daemon.wait_for("exited with code 1");
    site.wait_for_end(site.process("worker"));
    daemon.stop();
}

#[test]
fn a_service_that_ignores_term_is_killed_and_named() {
    let site = Site::new(
        "[services.deaf]\ncommand = \"trap '' TERM; echo $$ > pid; sleep 600\"\n\
         stop_timeout = '200ms'",
    );
    let mut daemon = site.start();
    let process = site.process("pid");
    daemon.wait_for("host started");
    daemon.signal(Signal::TERM);
    assert_eq!(daemon.exit_code(), Some(1));
    site.wait_for_end(process);
    assert_in_order(&daemon.log(), &["error: ", "deaf"]);
}

#[test]
#[cfg(target_os = "linux")]
fn a_zombie_that_nobody_reaps_does_not_count_as_outlasting_term() {
    use std::os::unix::process::CommandExt;

    let site = Site::new("services.web.command = 'echo $$ > pid; exec sleep 600'");
    let daemon = site.start();
    let group = site.process("pid").0;
    let mut zombie = site.command("true").process_group(group).spawn().unwrap();
    assert!(!daemon.stop().contains("KILL"));
    zombie.wait().unwrap();
}
