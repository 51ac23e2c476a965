//! The scheduler's policies, set from the configuration.

use crate::harness::{Site, until_exists};

#[test]
fn a_failed_command_is_retried() {
    let site = Site::new(
        "[jobs.a]\ncommand = 'echo $JOB_ATTEMPT >> attempts; [ $JOB_ATTEMPT = 3 ]'\n\
         after = '0s'\nretries = 5\nbackoff = '10ms'",
    );
    site.start().wait_for("command succeeded");
    assert_eq!(site.lines("attempts"), ["1", "2", "3"]);
}

#[test]
fn overlap_allow_runs_side_by_side_and_times_ends_the_trigger() {
    let site = Site::new(&format!(
        "[jobs.a]\ncommand = 'echo >> begun; {}'\nevery = '20ms'\ntimes = 3\noverlap = 'allow'",
        until_exists("go")
    ));
    let daemon = site.start();
    site.wait_for_lines("begun", 3);
    site.write("go", "");
    daemon.wait_for_count("command succeeded", 3);
    daemon.stop();
    assert_eq!(site.lines("begun").len(), 3);
}

#[test]
fn overlap_replace_sends_term_to_the_previous_run() {
    let site = Site::new("[jobs.a]\ncommand = 'sleep 600'\nevery = '200ms'\noverlap = 'replace'");
    let daemon = site.start();
    daemon.wait_for_count("interrupted", 2);
    assert!(!daemon.log().contains("KILL"));
}

#[test]
fn each_kind_of_limit_keeps_runs_apart() {
    let command = "command = 'echo in >> trace; sleep 0.2; echo out >> trace'";
    let job = |name, keys| format!("[jobs.{name}]\n{command}\nafter = '0s'\n{keys}\n");
    let throttled = job("a", "throttle = 'api'") + &job("b", "throttle = 'api'");
    for config in [
        format!("throttles.api.max_concurrency = 1\n{throttled}"),
        format!(
            "scheduler.max_concurrency = 1\n{}{}",
            job("a", ""),
            job("b", "")
        ),
        job("a", "max_concurrency = 1\ntriggers.again.after = '0s'"),
    ] {
        let site = Site::new(&config);
        let _daemon = site.start();
        assert_eq!(site.wait_for_lines("trace", 4), ["in", "out", "in", "out"]);
    }
}

#[test]
fn a_date_that_has_passed_is_reported_and_left() {
    let site = Site::new(
        "jobs.old = { log = 'stale', at = 2001-01-01 }\njobs.new = { log = 'fresh', after = '200ms' }",
    );
    let daemon = site.start();
    daemon.wait_for("fresh");
    let log = daemon.stop();
    assert!(
        log.contains("the date has passed") && !log.contains("stale"),
        "{log}"
    );
}
