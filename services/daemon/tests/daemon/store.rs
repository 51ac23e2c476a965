//! `[store]`, and the commands that work through it.

use jiff::{SignedDuration, Timestamp};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::harness::{BINARY, Site, finish, until_exists};

const SQLITE: &str = "store.url = 'sqlite:jobs.db'";

fn site(jobs: &str) -> Site {
    Site::new(&format!("{SQLITE}\n{jobs}"))
}

fn first_job(site: &Site) -> Value {
    site.hostling(&["list", "--json"]).json()[0].take()
}

#[test]
fn trigger_runs_a_job_with_data_and_history_shows_it() {
    let site = site("jobs.bill = { command = 'echo $JOB_DATA', data = { size = 50, id = 0 } }");
    let daemon = site.start();
    daemon.wait_for("host started");
    let trigger = [
        "trigger",
        "bill",
        "--data",
        r#"{"id": 7}"#,
        "--wait",
        "--json",
    ];
    assert_eq!(
        site.hostling(&trigger).json()["outcome"]["status"],
        "succeeded"
    );
    daemon.stop();

    let history = site.hostling(&["history", "bill", "--json"]).json();
    let output: Value = serde_json::from_str(history[0]["output"].as_str().unwrap()).unwrap();
    assert_eq!(output, json!({ "size": 50, "id": 7 }));
    assert!(history[0]["duration_seconds"].is_f64(), "{history}");
    assert_eq!(site.hostling(&["history", "--json"]).json(), history);
}

#[test]
fn tables_show_failures_and_keep_output_inert() {
    let site =
        site(r#"jobs.bad = { command = 'printf "\033[2Jwiped"; exit 3', cron = "0 0 1 1 *" }"#);
    let daemon = site.start();
    daemon.wait_for("host started");
    site.hostling(&["trigger", "bad", "--wait"]).failure(1);
    let list = site.hostling(&["list"]).success();
    assert!(
        list.contains("-01-01 00:00:00 UTC") && list.contains("failed"),
        "{list}"
    );
    let history = site.hostling(&["history", "--output"]).success();
    assert!(
        history.contains("failed: the command exited with code 3"),
        "{history}"
    );
    assert!(
        history.contains("wiped") && !history.contains('\x1b'),
        "{history}"
    );
}

#[test]
fn a_pause_and_a_queued_run_wait_in_the_store_for_the_next_daemon() {
    let site = site(
        "jobs.a = { command = 'echo $JOB_DATA >> runs', every = '100ms' }\njobs.other.log = 'x'",
    );
    site.start().stop();
    assert_eq!(
        site.hostling(&["pause", "a", "--json"]).json()["paused"],
        true
    );
    site.hostling(&["trigger", "a", "--data", "\u{feff}{\"asked\":1}\r"])
        .success();

    let daemon = site.started();
    // The daemon has now looked at the queue.
    site.hostling(&["trigger", "other", "--wait"]).success();
    assert_eq!(first_job(&site)["paused"], true);
    assert!(!site.read("runs").contains("asked"));
    let before = site.lines("runs").len();
    assert_eq!(site.hostling(&["resume", "a"]).success(), "a is active.\n");
    site.wait_until("the requested run", || site.read("runs").contains("asked"));
    site.wait_for_lines("runs", before + 3);
    daemon.stop();
}

#[test]
fn a_restart_keeps_the_next_time_of_every_and_arms_after_again() {
    let site = site(
        "jobs.a = { log = 'mixed ran', every = '1h', triggers.boot.after = '0s' }\n\
         jobs.warm = { log = 'warm ran', after = '0s' }",
    );
    let next_times = [(); 2].map(|()| {
        let daemon = site.start();
        daemon.wait_for("warm ran");
        daemon.wait_for("mixed ran");
        daemon.stop();
        first_job(&site)["next_trigger"]["next_run"].take()
    });
    assert!(next_times[0].is_string());
    assert_eq!(next_times[0], next_times[1]);
}

#[test]
fn a_stored_date_that_passes_while_the_daemon_is_down_runs_once() {
    let at = Timestamp::now() + SignedDuration::from_secs(5);
    let site = site(&format!(
        "jobs.a = {{ command = 'echo >> runs', at = '{at}' }}\n\
         jobs.clock = {{ log = 'a while', after = '500ms' }}"
    ));
    site.start().stop();
    site.wait_until("the date pass", || Timestamp::now() > at);
    for _ in 0..2 {
        let daemon = site.start();
        site.wait_for_lines("runs", 1);
        daemon.wait_for("a while");
        daemon.stop();
    }
    assert_eq!(site.lines("runs").len(), 1);
}

#[test]
fn a_run_that_shutdown_cuts_off_runs_again_as_the_same_attempt() {
    let site = site(&format!(
        "host.shutdown_timeout = '4s'\njobs.a.command = 'echo $JOB_ATTEMPT >> begun; {}'",
        until_exists("go")
    ));
    let mut daemon = site.start();
    daemon.wait_for("host started");
    site.hostling(&["trigger", "a"]).success();
    site.wait_for_lines("begun", 1);
    daemon.signal(Signal::TERM);
    daemon.exit_code();
    site.write("go", "");
    site.start().wait_for("command succeeded");
    assert_eq!(site.lines("begun"), ["1", "1"]);
}

#[test]
fn a_relative_path_starts_from_the_configurations_folder() {
    let site = site("jobs.a.log = 'x'");
    site.start().stop();
    assert!(site.path("config/jobs.db").exists());
    let elsewhere = Site::empty();
    let mut list = elsewhere.command(BINARY);
    list.args(["list", "--json", "--config"])
        .arg(site.path("config"));
    assert_eq!(finish(&mut list).json()[0]["key"], "a");
}

#[test]
fn management_refuses_a_memory_store_a_missing_one_and_an_unknown_job() {
    assert!(
        Site::new("")
            .hostling(&["list"])
            .failure(2)
            .contains("memory store")
    );

    let site = site("jobs.a.log = 'x'");
    site.hostling(&["check"]).success();
    assert!(site.hostling(&["list"]).failure(1).contains("jobs.db"));
    assert!(!site.path("config/jobs.db").exists());

    site.start().stop();
    for command in ["history", "trigger", "pause", "resume", "remove"] {
        assert!(
            site.hostling(&[command, "b"])
                .failure(1)
                .contains("no job \"b\"")
        );
    }
    assert!(
        site.hostling(&["trigger", "a", "--data", "[1]"])
            .failure(2)
            .contains("JSON object")
    );
    for command in ["trigger", "try"] {
        let refused = site.hostling(&[command, "a", "--data", r#"{"id": 18446744073709551616}"#]);
        assert!(refused.failure(2).contains("would be rounded"));
    }
}

#[test]
fn a_pause_holds_a_stored_jobs_after_trigger_too() {
    let site = site("jobs.a = { log = 'a ran', every = '1h', triggers.boot.after = '0s' }");
    let daemon = site.start();
    daemon.wait_for("a ran");
    daemon.stop();
    site.hostling(&["pause", "a"]).success();
    let daemon = site.start();
    site.wait_until("the trigger set", || first_job(&site)["triggers"] == 2);
    assert!(!daemon.stop().contains("a ran"));

    let daemon = site.start();
    daemon.wait_for("host started");
    site.wait_until("the trigger set", || first_job(&site)["triggers"] == 2);
    site.hostling(&["resume", "a"]).success();
    daemon.wait_for("a ran");
    daemon.stop();
    // One job, and one run for all the starts during the pause.
    let history = site.hostling(&["history", "--json"]).json();
    let runs = history.as_array().unwrap().iter();
    let runs = Vec::from_iter(runs.map(|run| json!([run["job"], run["trigger"]])));
    assert_eq!(runs, [json!(["a", "boot"]), json!(["a", "boot"])]);
}

#[test]
fn remove_deletes_only_what_no_daemon_declares() {
    let site = site("jobs.kept = { log = 'x', every = '1h' }\njobs.old.log = 'x'");
    site.start().stop();
    site.configure(&format!("{SQLITE}\njobs.kept.log = 'x'"));
    let daemon = site.start();
    daemon.wait_for("host started");
    let refusal = site.hostling(&["remove", "kept"]).failure(1);
    assert!(refusal.contains("still in use"), "{refusal}");
    site.hostling(&["remove", "old"]).success();
    site.hostling(&["remove", "kept", "--trigger", "default"])
        .success();
    let jobs = site.hostling(&["list", "--json"]).json();
    assert_eq!(jobs.as_array().unwrap().len(), 1);
    assert_eq!(
        (&jobs[0]["key"], &jobs[0]["triggers"]),
        (&json!("kept"), &json!(0))
    );
}

#[test]
fn trigger_says_when_no_daemon_would_run_the_job() {
    let site = site("jobs.a.log = 'x'");
    site.start().stop();
    let queued = site.hostling(&["trigger", "a"]);
    assert!(queued.stderr.contains("no daemon"), "{}", queued.stderr);
    assert_eq!(queued.success(), "Run 1 of a: queued\n");
}

#[test]
fn a_pause_says_when_no_daemon_uses_that_store() {
    let site = site("jobs.a = { log = 'x', every = '1h' }");
    site.start().stop();
    let paused = site.hostling(&["pause", "a"]);
    assert!(paused.stderr.contains("another store"), "{}", paused.stderr);
    assert_eq!(paused.success(), "a is paused.\n");
}
