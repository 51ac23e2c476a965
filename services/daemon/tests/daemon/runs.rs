//! `hostling runs`, `cancel` and `retry`, and the filters of `history`.

use std::fs::File;
use std::io::Write;
use std::process::Stdio;

use rustix::pty::{self, OpenptFlags};
use serde_json::Value;

use crate::harness::{BINARY, Finished, Site, assert_in_order, finish, until_exists};

const SQLITE: &str = "store.url = 'sqlite:jobs.db'";

fn count(site: &Site, arguments: &[&str]) -> usize {
    let found = site.hostling(&[arguments, &["--json"]].concat()).json();
    found.as_array().unwrap().len()
}

fn trigger(site: &Site, job: &str) -> String {
    let queued = site.hostling(&["trigger", job, "--json"]).json();
    queued["run"].as_str().unwrap().to_owned()
}

#[test]
fn failed_runs_are_listed_and_retried_in_memory_and_in_a_database() {
    for store in ["", SQLITE] {
        let site = Site::new(&format!(
            "{store}\njobs.a.command = 'echo no paper; test -e mended'\njobs.b.command = 'false'"
        ));
        let daemon = site.started();
        let ids = ["a", "a", "a", "b"].map(|job| trigger(&site, job));
        site.wait_until("all fail", || {
            count(&site, &["runs", "--state", "Failed"]) == 4
        });
        let listed = site.hostling(&["runs", "a", "-n", "2"]);
        assert!(listed.stderr.contains("2 of 3"), "{}", listed.stderr);
        assert_in_order(
            &listed.success(),
            &[&ids[2], "failed", "code 1: no paper", &ids[1]],
        );

        site.write("mended", "");
        assert_eq!(
            site.hostling(&["retry", &ids[0]]).success(),
            "1 run retried.\n"
        );
        assert_eq!(
            site.hostling(&["retry", "--job", "a"]).success(),
            "2 runs retried.\n"
        );
        site.wait_until("all succeed", || {
            count(&site, &["runs", "--state", "succeeded"]) == 3
        });
        let refusal = site.hostling(&["retry", &ids[0], "999"]).failure(1);
        assert_in_order(
            &refusal,
            &["its state is succeeded", "run 999 was not found"],
        );
        assert_eq!(
            site.hostling(&["retry", "--all", "--json"]).json()["retried"],
            1
        );
        assert!(
            site.hostling(&["retry", "--job", "c"])
                .failure(1)
                .contains("no job \"c\"")
        );
        site.hostling(&["retry"]).failure(2);
        daemon.stop();
    }
}

#[test]
fn cancel_ends_a_waiting_run_and_the_command_of_a_running_one() {
    let site = Site::new(&format!(
        "jobs.a = {{ command = 'echo $$ > pid; {}', max_concurrency = 1 }}",
        until_exists("never")
    ));
    let daemon = site.started();
    let running = trigger(&site, "a");
    let process = site.process("pid");
    trigger(&site, "a");
    assert!(
        site.hostling(&["runs"])
            .success()
            .contains("waits for its job's limit")
    );
    let waiting = site.hostling(&["cancel", "--all", "--state", "ready"]);
    assert_eq!(waiting.success(), "1 run cancelled.\n");
    assert!(process.is_alive());
    site.hostling(&["cancel", &running]).success();
    site.wait_for_end(process);
    daemon.stop();
}

/// The keyboard, and the terminal that a program reads.
fn open_terminal() -> (File, File) {
    let keyboard = pty::openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    pty::grantpt(&keyboard).unwrap();
    pty::unlockpt(&keyboard).unwrap();
    let name = pty::ptsname(&keyboard, []).unwrap();
    let flags = rustix::fs::OFlags::RDONLY | rustix::fs::OFlags::NOCTTY;
    let terminal = rustix::fs::open(name, flags, rustix::fs::Mode::empty()).unwrap();
    (keyboard.into(), terminal.into())
}

fn on_a_terminal(site: &Site, arguments: &[&str], typed: &str) -> Finished {
    let (mut keyboard, terminal) = open_terminal();
    keyboard.write_all(typed.as_bytes()).unwrap();
    finish(site.command(BINARY).args(arguments).stdin(terminal))
}

#[test]
fn a_terminal_is_asked_with_the_count_even_with_no_daemon() {
    let site = Site::new(&format!("{SQLITE}\njobs.a.log = 'x'"));
    site.start().stop();
    let cancel = |options: &[&str], typed| {
        on_a_terminal(&site, &[&["cancel", "--all"], options].concat(), typed)
    };
    ["a", "a"].iter().for_each(|job| drop(trigger(&site, job)));
    assert_in_order(
        &cancel(&[], "\n").failure(1),
        &["Cancel 2 runs? [y/N]", "nothing was changed"],
    );
    assert_eq!(cancel(&[], "Y\n").success(), "2 runs cancelled.\n");
    trigger(&site, "a");
    assert_eq!(cancel(&["--yes"], "n\n").success(), "1 run cancelled.\n");
}

#[test]
fn the_question_is_asked_again_if_more_runs_have_come_to_match() {
    let slow = until_exists("go");
    let site = Site::new(&format!(
        "jobs.slow.command = '{slow}; false'\njobs.bad.command = 'false'"
    ));
    let daemon = site.started();
    trigger(&site, "slow");
    site.hostling(&["trigger", "bad", "--wait"]).failure(1);
    let (mut keyboard, terminal) = open_terminal();
    let mut retry = site.command(BINARY);
    retry
        .args(["retry", "--all"])
        .stdin(terminal)
        .stdout(Stdio::null());
    let mut retry = retry
        .stderr(File::create(site.path("asked")).unwrap())
        .spawn()
        .unwrap();
    site.wait_until("the question", || site.read("asked").contains("1 run?"));
    site.write("go", "");
    site.wait_until("both fail", || {
        count(&site, &["runs", "--state", "failed"]) == 2
    });
    keyboard.write_all(b"y\nn\n").unwrap();
    assert_eq!(retry.wait().unwrap().code(), Some(1));
    assert_in_order(
        &site.read("asked"),
        &["Retry 2 runs?", "nothing was changed"],
    );
    daemon.stop();
}

#[test]
fn history_filters_marks_cut_output_and_keeps_as_much_as_it_is_told() {
    let site = Site::new(&format!(
        "{SQLITE}\nscheduler.history = 2\nlog.level = 'info,hostling::output=off'\n\
         jobs.bad.command = 'seq 20000; false'\njobs.good.log = 'fine'"
    ));
    let daemon = site.started();
    assert!(
        site.hostling(&["trigger", "bad", "--wait"])
            .stdout
            .starts_with("[cut: ")
    );
    let between = jiff::Timestamp::now().to_string();
    for _ in 0..3 {
        site.hostling(&["trigger", "good", "--wait"]).success();
    }
    let assert_filters = || {
        let failed = site
            .hostling(&["history", "--failed", "-n", "1", "--json"])
            .json();
        assert_eq!(
            [&failed[0]["job"], &failed[0]["output_cut"]],
            [&Value::from("bad"), &true.into()]
        );
        assert_eq!(count(&site, &["history", "--since", &between]), 2);
        assert_eq!(count(&site, &["history", "--since", "1h"]), 3);
        let shown = site.hostling(&["history", "--output"]).success();
        assert_eq!(shown.matches("[cut: ").count(), 1);
    };
    assert_filters();
    daemon.stop();
    assert_filters();
    site.hostling(&["history", "--since", "soon"]).failure(2);
}

#[test]
fn a_shorter_history_deletes_what_a_database_had_beyond_it() {
    let config = |length| format!("{SQLITE}\nscheduler.history = {length}\njobs.a.log = 'x'");
    let site = Site::new(&config(10));
    let daemon = site.started();
    for _ in 0..4 {
        site.hostling(&["trigger", "a", "--wait"]).success();
    }
    daemon.stop();
    site.configure(&config(1));
    let daemon = site.started();
    // Another file has no daemon, and so reads the database for itself.
    site.write("config/reader.toml", &config(10));
    let kept = || count(&site, &["history", "--config", "config/reader.toml"]);
    site.wait_until("the rest deleted", || kept() == 1);
    daemon.stop();
}
