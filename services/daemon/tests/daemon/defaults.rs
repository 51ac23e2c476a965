//! `[defaults]`, `shell` and `env_file`, seen through `hostling try`.

use std::fs::File;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use rustix::process::Signal;

use crate::harness::{BINARY, Site, assert_in_order, until_exists};

#[test]
fn a_jobs_keys_are_laid_over_the_defaults() {
    let site = Site::new(
        "[defaults]\nshell = ['bash', '-o', 'pipefail']\ncwd = 'config'\nenv_file = 'all.env'\n\
         env = { B = 'defaults', C = 'defaults' }\n\
         [jobs.a]\ncommand = 'echo $A $B $C $D ${PWD##*/}; false | true'\n\
         env_file = 'own.env'\nenv.D = 'job'",
    );
    site.write("all.env", "A=file\nB=file");
    site.write("own.env", "C=own\nD=own");
    let tried = site.hostling(&["try", "a"]);
    assert_eq!(tried.stdout, "file defaults own job config\n");
    assert!(
        tried
            .failure(1)
            .contains("a failed: the command exited with code 1")
    );
}

#[test]
fn the_default_zone_reaches_every_schedule_that_has_a_use_for_it() {
    let site = Site::new(
        "defaults.timezone = 'Asia/Tokyo'\n\
         jobs.a = { log = 'x', cron = '0 9 * * *' }\n\
         jobs.b = { log = 'x', cron = '0 9 * * *', timezone = 'UTC' }\n\
         jobs.c = { log = 'x', every = '1d' }\n\
         jobs.d = { log = 'x', at = '31.01.2130 09:00' }",
    );
    let times = ["09:00:00 JST", "09:00:00 UTC", "2130-01-31 09:00:00 JST"];
    assert_in_order(&site.hostling(&["check"]).success(), &times);
}

#[test]
fn an_env_file_reads_the_same_however_it_was_saved() {
    let site =
        Site::new("jobs.a = { command = ['printenv', 'A', 'B', 'C', 'D', 'E'], env_file = 'env' }");
    let clean =
        "# Keys\nexport A=pa$$#word # old\n\n B = 'two \\n words' \nC=\"a\\\"\nb\"\nD=\nE=é=1";
    for text in [
        clean.to_owned(),
        format!("\u{feff}{}\r\n", clean.replace('\n', "\r\n")),
    ] {
        site.write("env", &text);
        let values = site.hostling(&["try", "a"]).success();
        assert_eq!(values, "pa$$#word\ntwo \\n words\na\"\nb\n\né=1\n");
    }
}

#[test]
fn a_bad_env_file_is_refused_by_line_and_never_quoted() {
    let site = Site::new("jobs.a = { command = 'true', env_file = 'env' }");
    assert_in_order(
        &site.hostling(&["check"]).failure(2),
        &["jobs.a.env_file", "cannot read"],
    );
    for (text, problem) in [
        ("A=1\nhunter2\nB=2", "line 2 is not NAME=value"),
        ("A='hunter2\nB=2", "line 1 has no closing quote"),
        ("A=“hunter2”", "line 1 has curly quotes"),
        ("A\0=\0hunter2", "line 1 is not UTF-8"),
    ] {
        site.write("env", text);
        let report = site.hostling(&["check"]).failure(2);
        assert!(
            report.contains(problem) && !report.contains("hunter2"),
            "{report}"
        );
    }
}

#[test]
fn try_makes_one_attempt_with_data_and_a_timeout_and_records_nothing() {
    let site = Site::new(
        "store.url = 'sqlite:jobs.db'\n\
         jobs.a = { command = 'echo $JOB_DATA; exit 3', data.n = 1, retries = 5 }\n\
         jobs.slow = { command = 'sleep 600', timeout = '100ms' }",
    );
    let tried = site.hostling(&["try", "a", "--data", r#"{"n": 2}"#]);
    assert_eq!((tried.code, &*tried.stdout), (Some(1), "{\"n\":2}\n"));
    assert!(
        site.hostling(&["try", "slow"])
            .failure(1)
            .contains("timed out")
    );
    assert!(
        site.hostling(&["try", "b"])
            .failure(1)
            .contains("no job \"b\"")
    );
    assert!(!site.path("config/jobs.db").exists());
}

#[test]
fn ctrl_c_ends_the_command_that_is_being_tried() {
    // In a shell's background job, `try` would inherit an ignored INT. A handled one is reset.
    let is_fatal = Arc::new(AtomicBool::new(true));
    signal_hook::flag::register_conditional_default(Signal::INT.as_raw(), is_fatal).unwrap();
    let site = Site::new(&format!(
        "jobs.a.command = 'echo $$ > pid; echo begun; {}'",
        until_exists("never")
    ));
    let tried = site.start_with(
        site.command(BINARY)
            .args(["try", "a"])
            .stdout(File::create(site.path("output")).unwrap()),
    );
    // Output is passed on only once the janitor knows of the command.
    site.wait_for_lines("output", 1);
    let process = site.process("pid");
    tried.signal(Signal::INT);
    site.wait_for_end(process);
}
