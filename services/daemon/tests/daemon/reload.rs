//! SIGHUP.

use rustix::process::Signal;
use serde_json::Value;

use crate::harness::{Site, assert_in_order, until_exists};

const SQLITE: &str = "store.url = 'sqlite:jobs.db'";

fn assert_changes_apply(store: &str) {
    let site = Site::new(&format!(
        "{store}\n[jobs]\n\
         changed = {{ log = 'old words', every = '50ms' }}\n\
         hastened = {{ log = 'hastened ran', every = '1h' }}\n\
         trimmed = {{ log = 'trimmed ran', triggers.often.every = '50ms' }}\n\
         removed = {{ log = 'removed ran', every = '50ms' }}"
    ));
    let daemon = site.start();
    daemon.wait_for("old words");
    let config = format!(
        "{store}\nthrottles.api.max_concurrency = 1\n[jobs]\n\
         changed = {{ log = 'new words', every = '50ms' }}\n\
         hastened = {{ log = 'hastened ran', every = '50ms' }}\n\
         trimmed = {{ log = 'trimmed ran' }}\n\
         added = {{ log = 'added ran', every = '50ms', throttle = 'api' }}"
    );
    daemon.reload(&config);
    for text in ["new words", "hastened ran", "added ran"] {
        daemon.wait_for_count(text, 3);
    }
    let settled = daemon.log();
    daemon.wait_for_count("new words", settled.matches("new words").count() + 5);
    let later = daemon.stop().split_off(settled.len());
    for text in ["old words", "trimmed ran", "removed ran"] {
        assert!(!later.contains(text), "{later}");
    }
}

#[test]
fn jobs_are_added_changed_and_removed() {
    assert_changes_apply("");
}

#[test]
fn stored_jobs_are_added_changed_and_removed() {
    assert_changes_apply(SQLITE);
}

fn stored_job(site: &Site) -> Value {
    site.hostling(&["list", "--json"]).json()[0].take()
}

#[test]
fn an_empty_file_loses_no_history_and_no_queued_run() {
    let config = format!(
        "{SQLITE}\n[jobs.a]\ncommand = 'echo begun; {}'\nmax_concurrency = 1",
        until_exists("go")
    );
    let site = Site::new(&config);
    site.write("config/store.toml", SQLITE);
    let stored = |command| site.hostling(&[command, "--json", "-c", "config/store.toml"]);
    let daemon = site.start();
    daemon.wait_for("host started");
    for _ in 0..3 {
        site.hostling(&["trigger", "a"]).success();
    }
    daemon.wait_for("begun");
    daemon.reload("");
    site.write("go", "");
    site.wait_until("the job orphaned and idle", || {
        let job = stored("list").json()[0].take();
        job["orphaned"] == true && job["running"] == 0
    });
    assert_eq!(stored("list").json()[0]["waiting"], 2);

    daemon.reload(&config);
    daemon.wait_for_count("command succeeded", 3);
    daemon.stop();
    assert_eq!(stored("history").json().as_array().unwrap().len(), 3);
}

#[test]
fn a_half_saved_file_neither_resets_a_trigger_nor_repeats_one_that_has_ended() {
    let half = format!("{SQLITE}\n[jobs.a]\nlog = 'a ran'\n");
    let whole = format!("{half}every = '30d'\ntriggers.once = {{ every = '1ms', times = 1 }}");
    let site = Site::new(&whole);
    let daemon = site.start();
    site.wait_until("the first run", || {
        daemon.log().contains("a ran") && stored_job(&site)["counts"]["succeeded"] == 1
    });
    let before = stored_job(&site);
    assert!(before["next_trigger"]["next_run"].is_string());

    daemon.reload(&half);
    assert_eq!(stored_job(&site)["next_trigger"], Value::Null);
    daemon.reload(&whole);
    assert_eq!(stored_job(&site), before);
}

#[test]
fn a_change_can_be_taken_back() {
    let config = |size| {
        format!("{SQLITE}\njobs.a = {{ command = 'echo $JOB_DATA >> runs', data.size = {size} }}")
    };
    let site = Site::new(&config(1));
    let daemon = site.start();
    daemon.wait_for("host started");
    for size in [2, 1] {
        daemon.reload(&config(size));
        site.wait_until("the data", || stored_job(&site)["data"]["size"] == size);
        site.hostling(&["trigger", "a", "--wait"]).success();
    }
    assert_eq!(site.lines("runs"), [r#"{"size":2}"#, r#"{"size":1}"#]);
}

#[test]
fn a_date_that_is_moved_into_the_past_does_not_run() {
    for store in ["", SQLITE] {
        let config = |year| format!("{store}\njobs.a = {{ log = 'stale', at = {year}-01-01 }}\n");
        let site = Site::new(&config(2100));
        let daemon = site.start();
        daemon.wait_for("host started");
        let clock = "jobs.clock = { log = 'a while', after = '500ms' }";
        daemon.reload(&(config(2001) + clock));
        daemon.wait_for("a while");
        let log = daemon.stop();
        assert!(
            log.contains("has passed") && !log.contains("stale"),
            "{log}"
        );
    }
}

#[test]
fn runs_in_flight_finish_as_they_began() {
    let slow = format!("echo begun; {}; echo finished", until_exists("go"));
    let job = |name| format!("jobs.{name} = {{ command = '{slow}', after = '0s' }}\n");
    let site = Site::new(&[job("kept"), job("changed"), job("removed")].concat());
    let daemon = site.start();
    daemon.wait_for_count("begun", 3);
    let changed = "jobs.changed = { command = 'echo restarted', after = '0s' }";
    daemon.reload(&(job("kept") + changed));
    site.write("go", "");
    daemon.wait_for_count("command succeeded", 3);
    let log = daemon.stop();
    assert_eq!(log.matches("finished").count(), 3);
    assert_eq!(log.matches("begun").count(), 3);
    assert!(!log.contains("restarted"), "{log}");
}

#[test]
fn an_unchanged_trigger_keeps_its_rhythm() {
    let config = |file| {
        format!("jobs.a = {{ command = 'echo $JOB_SCHEDULED_AT >> {file}', every = '250ms' }}")
    };
    let site = Site::new(&config("before"));
    let daemon = site.start();
    let tick = |file| {
        site.wait_for_lines(file, 1)[0]
            .parse::<jiff::Timestamp>()
            .unwrap()
    };
    let before = tick("before");
    daemon.reload(&config("after"));
    let off_beat = tick("after").duration_since(before).as_millis() % 250;
    assert!(off_beat.min(250 - off_beat) <= 2, "{off_beat} ms off");
}

#[test]
fn a_bad_file_changes_nothing() {
    let site = Site::new("jobs.a = { log = 'old words', every = '50ms' }");
    let daemon = site.start();
    daemon.wait_for("old words");
    let half_good = "jobs.a = { log = 'new words', every = '50ms' }\njobs.b.every = 'often'";
    for (refusals, bad) in [(1, "[jobs"), (2, half_good)] {
        site.configure(bad);
        daemon.signal(Signal::HUP);
        daemon.wait_for_count("not reloaded", refusals);
    }
    daemon.wait_for_count("old words", daemon.log().matches("old words").count() + 3);
    let log = daemon.stop();
    assert_in_order(&log, &["default.toml:1:", "jobs.b.every", "old words"]);
    assert!(!log.contains("new words"), "{log}");
}

#[test]
fn a_raised_throttle_lets_waiting_runs_start() {
    let config = |limit| {
        let job = format!(
            "{{ command = 'echo begun; {}', after = '0s', throttle = 't' }}",
            until_exists("go")
        );
        format!("throttles.t.max_concurrency = {limit}\njobs.a = {job}\njobs.b = {job}")
    };
    let site = Site::new(&config(1));
    let daemon = site.start();
    daemon.wait_for("begun");
    daemon.reload(&config(2));
    daemon.wait_for_count("begun", 2);
}

#[test]
fn a_change_that_needs_a_restart_says_so() {
    let site = Site::new("");
    let daemon = site.start();
    daemon.wait_for("host started");
    daemon.reload("services.new.command = 'true'");
    assert!(daemon.stop().contains("restart for the rest"));
}
