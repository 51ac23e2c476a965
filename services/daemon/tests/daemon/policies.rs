//! The scheduler's policies, set from the configuration.

use hostling::scheduler::{RunRequest, Scheduler, Store};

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

/// A site whose job `backup` notes each run in `trace`, and runs until the file `go` exists.
fn backup_site(keys: &str) -> Site {
    Site::new(&format!(
        "store.url = 'sqlite:jobs.db'\njobs.other.log = 'x'\n\
         [jobs.backup]\ncommand = 'echo in >> trace; {}; echo out >> trace'\n{keys}",
        until_exists("go")
    ))
}

#[test]
fn a_requested_run_of_a_scheduled_command_waits_for_the_one_that_is_running() {
    let site = backup_site("every = '50ms'\ntimes = 1");
    let _daemon = site.start();
    site.wait_for_lines("trace", 1);
    site.hostling(&["trigger", "backup"]).success();
    site.hostling(&["trigger", "backup"]).success();
    // The daemon has now looked at the queue.
    site.hostling(&["trigger", "other", "--wait"]).success();
    assert_eq!(site.hostling(&["list", "--json"]).json()[0]["running"], 1);
    site.write("go", "");
    assert_eq!(site.wait_for_lines("trace", 6), ["in", "out"].repeat(3));
}

#[test]
fn requested_runs_go_side_by_side_if_that_is_allowed_or_there_is_no_schedule() {
    for keys in [
        "every = '1h'\noverlap = 'allow'",
        "every = '1h'\nmax_concurrency = 2",
        "",
    ] {
        let site = backup_site(keys);
        let daemon = site.start();
        daemon.wait_for("host started");
        site.hostling(&["trigger", "backup"]).success();
        site.hostling(&["trigger", "backup"]).success();
        assert_eq!(site.wait_for_lines("trace", 2), ["in", "in"]);
    }
}

#[tokio::test]
async fn a_backlog_of_commands_is_held_to_the_stores_bound() {
    let site = Site::new(
        "store.url = 'sqlite:jobs.db'\nhost.shutdown_timeout = '2s'\n\
         jobs.backlog.command = 'echo >> begun; exec sleep 600'\njobs.other.log = 'x'",
    );
    site.start().wait_for("host started");
    let url = format!("sqlite:{}", site.path("config/jobs.db").display());
    let client = Scheduler::client(Store::open(&url).unwrap()).unwrap();
    for _ in 0..600 {
        client.enqueue(RunRequest::new("backlog")).await.unwrap();
    }
    let mut daemon = site.start();
    site.wait_for_lines("begun", 100);
    site.hostling(&["trigger", "other", "--wait"]).success();
    let running = client.job("backlog").await.unwrap().unwrap().running;
    // Killed in the middle of starting a command, it would leave that one behind.
    daemon.press_ctrl_c();
    daemon.exit_code();
    assert!(running <= 512, "{running} are running");
}
