//! `once`, `ready`, `depends_on`, `instances` and `stop_signal`.

use std::net::TcpListener;

use rustix::process::Signal;

use crate::harness::{Site, assert_in_order, until_exists};

/// F1bonacc1/process-compose 274.
#[test]
fn what_depends_on_a_failed_set_up_step_never_starts() {
    let site = Site::new(
        "services.migrate = { command = 'sleep 0.2; exit 3', once = true }\n\
         services.web.command = 'touch started'\n\
         services.worker = { command = 'touch started', depends_on = ['migrate'], instances = 2 }\n\
         jobs.a = { command = 'touch started', after = '0s' }",
    );
    let report = site.hostling(&[]).failure(1);
    assert_in_order(&report, &["error: ", "migrate", "exited with code 3"]);
    assert!(!site.path("started").exists());
}

#[test]
fn an_independent_service_starts_beside_a_step_and_a_stop_ends_the_step() {
    let never = until_exists("never");
    let site = Site::new(&format!(
        "services.step = {{ command = \"trap 'echo >> told; exit 1' TERM; echo >> up; {never}\", once = true }}\n\
         services.late.command = 'touch started'\n\
         services.free = {{ command = 'echo >> up; {never}', depends_on = [] }}"
    ));
    let mut daemon = site.start();
    site.wait_for_lines("up", 2);
    assert_eq!(site.service("step")["state"], "starting");
    assert_eq!(site.service("late")["state"], "pending");
    daemon.signal(Signal::TERM);
    assert_eq!(daemon.exit_code(), Some(0), "{}", daemon.log());
    assert!(site.path("told").exists() && !site.path("started").exists());
}

/// Supervisor/supervisor 723.
#[test]
fn instances_drain_side_by_side() {
    let site = Site::new(
        "host.shutdown_timeout = '1m'\n[services.worker]\ncommand = ['sh', 'work']\n\
         instances = 4\nstop_signal = 'sigquit'\nstop_timeout = '1m'",
    );
    // None ends until all four have been told to.
    let drain = "echo >> told; until [ $(wc -l < told) = 4 ]; do sleep 0.02; done";
    let never = until_exists("never");
    let work = format!("trap '{drain}; echo $INSTANCE >> drained; exit' QUIT; echo >> up; {never}");
    site.write("work", &work);
    let daemon = site.start();
    site.wait_for_lines("up", 4);
    daemon.stop();
    let mut drained = site.lines("drained");
    drained.sort();
    assert_eq!(drained, ["1", "2", "3", "4"]);
}

#[test]
fn a_service_holds_up_the_next_until_its_test_passes() {
    let site = Site::new(&format!(
        "[services.db]\ncommand = '{}'\nenv.MARK = 'open'\n\
         ready.command = 'echo >> tries; test -e $MARK'\n\
         [services.web]\ncommand = 'test -e open && echo >> started'",
        until_exists("never")
    ));
    let daemon = site.start();
    site.wait_for_lines("tries", 2);
    assert_eq!(site.service("web")["state"], "pending");
    site.write("open", "");
    site.wait_for_lines("started", 1);
    daemon.stop();
}

#[test]
fn a_port_that_accepts_is_ready_and_a_service_that_never_is_fails() {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let (address, never) = (listener.local_addr().unwrap(), until_exists("never"));
    let site = |command: &str, ready: &str| {
        Site::new(&format!(
            "services.db = {{ command = '{command}', ready = {{ {ready} }} }}\n\
             services.web.command = 'touch started'"
        ))
    };
    site(&never, &format!("tcp = '{address}'")).start().stop();
    for (command, ready, error) in [
        (
            &*never,
            "command = 'false', timeout = '300ms'",
            "not ready within 300ms",
        ),
        ("true", "command = 'false'", "ended before it was ready"),
    ] {
        let site = site(command, ready);
        assert_in_order(&site.hostling(&[]).failure(1), &["error: ", "db", error]);
        assert!(!site.path("started").exists());
    }
}

#[test]
fn keys_that_cannot_work_are_refused_by_name() {
    let site = Site::new(
        "[services]\n\
         a = { command = 'x', depends_on = ['b'] }\n\
         b = { command = 'x', once = true, restart = 'always' }\n\
         c = { command = 'x', instances = 0, stop_signal = 'STOP' }\n\
         d = { command = 'x', ready = { tcp = '8000' } }\n\
         e = { command = 'x', singleton = true, ready.command = 'x' }\n\
         f = { command = 'x', once = true, instances = 2 }",
    );
    let problems = [
        "services.a.depends_on: \"b\" is not one of",
        "(there are none); write each service after",
        "services.b.restart: cannot be used with `once`",
        "services.c.stop_signal: expected one of TERM",
        "services.c.instances: expected a whole number from 1 to 1000",
        "services.d.ready.tcp: expected a host and a port",
        "services.e.ready: cannot be used with `singleton`",
        "services.f: set only one of",
    ];
    assert_in_order(&site.hostling(&["check"]).failure(2), &problems);
}
