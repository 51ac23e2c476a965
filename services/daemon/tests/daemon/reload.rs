//! SIGHUP.

use rustix::process::Signal;

use crate::harness::{Daemon, Site, assert_in_order, until_exists};

fn reload(site: &Site, daemon: &Daemon, config: &str) {
    const DONE: &str = "jobs are up to date";
    let before = daemon.log().matches(DONE).count();
    site.configure(config);
    daemon.signal(Signal::HUP);
    daemon.wait_for_count(DONE, before + 1);
}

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
    reload(&site, &daemon, &config);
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
    assert_changes_apply("store.url = 'sqlite:jobs.db'");
}

#[test]
fn runs_in_flight_finish_as_they_began() {
    let slow = format!("echo begun; {}; echo finished", until_exists("go"));
    let job = |name| format!("jobs.{name} = {{ command = '{slow}', after = '0s' }}\n");
    let site = Site::new(&[job("kept"), job("changed"), job("removed")].concat());
    let daemon = site.start();
    daemon.wait_for_count("begun", 3);
    let changed = "jobs.changed = { command = 'echo restarted', after = '0s' }";
    reload(&site, &daemon, &(job("kept") + changed));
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
    reload(&site, &daemon, &config("after"));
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
    reload(&site, &daemon, &config(2));
    daemon.wait_for_count("begun", 2);
}

#[test]
fn a_change_that_needs_a_restart_says_so() {
    let site = Site::new("");
    let daemon = site.start();
    daemon.wait_for("host started");
    reload(&site, &daemon, "services.new.command = 'true'");
    assert!(daemon.stop().contains("restart for the rest"));
}
