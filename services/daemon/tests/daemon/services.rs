//! `[services.NAME]`.

use rustix::process::Signal;

use crate::harness::{Site, TOKEN, assert_in_order, request, until_exists};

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
    // The zombie's parent leaves the session, and never waits.
    let site = Site::new("services.web.command = 'sh parent & exec sleep 600'");
    site.write(
        "parent",
        "true & exec setsid sh -c 'echo $$ > pid; exec sleep 600'",
    );
    let daemon = site.start();
    let parent = rustix::process::Pid::from_raw(site.process("pid").0).unwrap();
    let log = daemon.stop();
    rustix::process::kill_process(parent, Signal::KILL).unwrap();
    assert!(!log.contains("KILL"));
}

/// Stops a server that lets its worker finish a task, and leaves a helper behind.
fn assert_stops_from_the_top(command: &str) {
    let site = Site::new(&format!(
        "host.shutdown_timeout = '1m'\n\
         services.pool = {{ command = {command}, stop_timeout = '1m' }}"
    ));
    let (go, never) = (until_exists("go"), until_exists("never"));
    let worker = format!("echo >> up; {go}; echo worker finished >> trace");
    site.write("worker", &worker);
    let helper = format!("trap 'echo helper termed >> trace; exit' TERM; echo >> up; {never}");
    site.write("helper", &helper);
    site.write(
        "server",
        "sh helper & sh worker & worker=$!\n\
         trap 'echo server termed >> trace; wait $worker; exit' TERM; echo >> up; wait",
    );
    let mut daemon = site.start();
    site.wait_for_lines("up", 3);
    daemon.wait_for("host started");
    daemon.signal(Signal::TERM);
    site.wait_for_lines("trace", 1);
    site.write("go", "");
    assert_eq!(daemon.exit_code(), Some(0), "{}", daemon.log());
    let expected = ["server termed", "worker finished", "helper termed"];
    assert_eq!(site.lines("trace"), expected);
}

#[test]
fn the_main_process_gets_term_first_and_the_rest_once_it_has_gone() {
    assert_stops_from_the_top("['sh', 'server']");
}

#[test]
#[cfg(target_os = "linux")]
fn a_server_under_a_shell_still_gets_term_before_its_workers() {
    assert_stops_from_the_top("'sh server; true'");
}

#[test]
#[cfg(target_os = "linux")]
fn a_server_in_another_group_gets_term_and_is_waited_for() {
    let site = Site::new("services.web.command = 'timeout 600 sh server; true'");
    let (on_term, wait) = ("sleep 0.3; touch stopped; exit", until_exists("never"));
    site.write(
        "server",
        &format!("trap 'trap \"\" TERM; {on_term}' TERM; echo is up; {wait}"),
    );
    let daemon = site.start();
    daemon.wait_for("is up");
    daemon.stop();
    assert!(site.path("stopped").exists());
}

#[test]
fn with_no_limit_written_restarts_go_on() {
    for (restart, code) in [("on-failure", 1), ("always", 0)] {
        let site = Site::new(&format!(
            "[services.web]\ncommand = 'echo >> starts; exit {code}'\n\
             restart = '{restart}'\nmax_backoff = '10ms'"
        ));
        let daemon = site.start();
        site.wait_for_lines("starts", 20);
        assert!(!daemon.log().contains("host stopping"));
    }
}

#[test]
fn readiness_fails_while_a_service_waits_to_restart() {
    let site = Site::new(&format!(
        "dashboard = {{ listen = '127.0.0.1:0', token = '{TOKEN}' }}\n\
         services.web = {{ command = '{}', restart = 'always', backoff = '1h' }}\n\
         services.optional = {{ command = 'exit 1', restart = 'ignore' }}\n\
         services.done = {{ command = 'true', restart = 'on-failure' }}",
        until_exists("go")
    ));
    let daemon = site.start();
    let get = |path| request(&daemon.log(), path, TOKEN);
    for event in ["host started", "exited with code 1", "service finished"] {
        daemon.wait_for(event);
    }
    assert!(get("/readyz").starts_with("HTTP/1.0 200"));
    site.write("go", "");
    site.wait_until("a 503", || get("/readyz").starts_with("HTTP/1.0 503"));
    assert!(get("/api/health").contains("not running: web\""));
    assert!(get("/healthz").starts_with("HTTP/1.0 200"));
    daemon.stop();
}

#[test]
fn readiness_fails_and_the_log_says_why_while_leftovers_are_being_stopped() {
    for (restart, code, answer) in [
        ("always", 0, "503"),
        ("on-failure", 1, "503"),
        ("never", 1, "503"),
        ("on-failure", 0, "200"),
        ("ignore", 1, "200"),
    ] {
        let site = Site::new(&format!(
            "dashboard = {{ listen = '127.0.0.1:0', token = '{TOKEN}' }}\n\
             host.shutdown_timeout = '1h'\n\
             services.web = {{ command = 'sh web', restart = '{restart}', stop_timeout = '1h' }}"
        ));
        let (go, never) = (until_exists("go"), until_exists("never"));
        site.write(
            "web",
            &format!("trap '' TERM; ({never}) & {go}; exit {code}"),
        );
        let daemon = site.start();
        daemon.wait_for("host started");
        site.write("go", "");
        daemon.wait_for("stopping the processes that it left");
        let response = request(&daemon.log(), "/readyz", TOKEN);
        assert!(
            response.starts_with(&format!("HTTP/1.0 {answer}")),
            "{restart} {code}: {response}"
        );
    }
}
