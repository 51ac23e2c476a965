//! `[dashboard]`.

use crate::harness::{Site, TOKEN, request};

#[test]
fn it_shows_a_commands_failure_and_the_end_of_its_output_to_the_tokens_holder() {
    let site = Site::new(&format!(
        "dashboard = {{ listen = '127.0.0.1:0', token = '{TOKEN}' }}\n\
         log.level = 'info,hostling::output=off'\n\
         jobs.a = {{ command = 'echo first; seq 20000; echo last; exit 4', after = '0s' }}"
    ));
    let daemon = site.start();
    daemon.wait_for("exited with code 4");
    let history = |token| request(&daemon.log(), "/api/history?job=a", token);
    site.wait_until("the run in history", || history(TOKEN).contains("code 4"));
    let shown = history(TOKEN);
    assert!(
        shown.contains(r"20000\nlast\n") && !shown.contains("first"),
        "{shown}"
    );
    assert!(history("wrong").starts_with("HTTP/1.0 401"));
    assert!(!daemon.stop().contains(TOKEN));
}

#[test]
fn it_shows_what_a_crashed_service_wrote_last_and_when_it_restarts() {
    let site = Site::new(&format!(
        "dashboard = {{ listen = '127.0.0.1:0', token = '{TOKEN}' }}\n\
         log.level = 'info,hostling::output=off'\n\
         [services.web]\n\
         command = 'echo first; seq 20000; echo no port; exit 3'\n\
         restart = 'on-failure'\n\
         backoff = '4m'"
    ));
    let daemon = site.start();
    daemon.wait_for("exited with code 3");
    let service = || request(&daemon.log(), "/api/service?service=web", TOKEN);
    site.wait_until("the back-off", || {
        service().contains(r#""next_restart_at":"2"#)
    });
    let shown = service();
    assert!(
        shown.contains(r#"20000\nno port\n","output_cut":true"#) && !shown.contains("first"),
        "{shown}"
    );
    daemon.stop();
}

#[test]
fn check_covers_its_section() {
    let site =
        Site::new("dashboard = { listen = '127.0.0.1:0', token = 'hunter2', readonl = true }");
    let report = site.hostling(&["check"]).failure(2);
    assert!(
        report.contains("dashboard.token: ") && report.contains("`read_only`?"),
        "{report}"
    );
    assert!(!report.contains("hunter2"), "{report}");
}

#[test]
fn each_of_many_jobs_has_its_last_success_and_oldest_wait_as_metrics() {
    let jobs = String::from_iter((0..150).map(|n| format!("jobs.j{n}.log = 'x'\n")));
    let site = Site::new(&format!(
        "dashboard = {{ listen = '127.0.0.1:0', token = '{TOKEN}' }}\n{jobs}"
    ));
    let daemon = site.started();
    let text = request(&daemon.log(), "/metrics", TOKEN);
    for name in [
        "last_success_timestamp_seconds",
        "oldest_ready_run_age_seconds",
    ] {
        assert_eq!(text.matches(&format!("\nhostling_{name}{{")).count(), 150);
    }
    daemon.stop();
}
