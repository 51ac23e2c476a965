//! `[log]` and `RUST_LOG`.

use serde_json::Value;

use crate::harness::{BINARY, Site};

const FORGER: &str = r#"jobs.a = { log = "one\n2030-01-01 ERROR forged\u001b[2J", after = "0s" }"#;

#[test]
fn text_cannot_forge_a_line_and_a_file_gets_no_colour() {
    let site = Site::new(FORGER);
    let daemon = site.start();
    daemon.wait_for("forged");
    let log = daemon.stop();
    assert!(log.contains(r"one\n2030-01-01 ERROR forged"), "{log}");
    assert!(!log.contains('\x1b'), "{log}");
}

#[test]
fn json_is_one_object_a_line_with_the_runs_span() {
    let site = Site::new(&format!("log.format = 'JSON'\n{FORGER}"));
    let daemon = site.start();
    daemon.wait_for("forged");
    let log = daemon.stop();
    let events: Vec<Value> = log
        .lines()
        .map(|l| serde_json::from_str(l).unwrap())
        .collect();
    let said = events
        .iter()
        .find(|event| event["span"]["job"] == "a")
        .unwrap();
    assert!(said["message"].as_str().unwrap().starts_with("one\n2030"));
}

#[test]
fn rust_log_overrides_the_level_but_a_modules_name_hides_no_failure() {
    let site = Site::new("log.level = 'off'\njobs.a = { command = 'exit 9', after = '0s' }");
    let daemon = site.start_with(site.command(BINARY).env("RUST_LOG", "some_module"));
    daemon.wait_for("exited with code 9");
    assert!(!daemon.log().contains("INFO"));
}

#[test]
fn a_misspelt_level_is_refused() {
    let report = Site::new("log.level = 'inof'").hostling(&[]).failure(2);
    assert!(report.contains("log.level: expected `error`"), "{report}");
}

#[test]
fn a_closed_log_pipe_does_not_stop_the_work() {
    let site = Site::new("jobs.a = { command = 'echo ran | tee -a runs', every = '20ms' }");
    let (reader, writer) = std::io::pipe().unwrap();
    drop(reader);
    let mut daemon = site.command(BINARY).stderr(writer).spawn().unwrap();
    site.wait_for_lines("runs", 3);
    daemon.kill().unwrap();
    daemon.wait().unwrap();
}

#[test]
fn a_malformed_line_of_the_password_file_is_not_logged() {
    use std::os::unix::fs::PermissionsExt;

    // No server has its socket in this folder.
    let site = Site::empty();
    let url = format!("postgres:///db?user=me&host={}", site.path("").display());
    site.write(
        "hostling.toml",
        &format!("store.url = '{url}'\nlog.level = 'trace'"),
    );
    site.write("pgpass", "*:*:hunter2\nhunter2\n*:*:*:hunter2\n");
    std::fs::set_permissions(site.path("pgpass"), PermissionsExt::from_mode(0o600)).unwrap();
    let mut command = site.command(crate::harness::BINARY);
    command
        .args(["-c", "hostling.toml"])
        .env("PGPASSFILE", "pgpass");
    let log = crate::harness::finish(command.env("HOME", site.path(""))).failure(1);
    assert!(
        log.contains("cannot open") && !log.contains("hunter2"),
        "{log}"
    );
}

#[test]
fn the_log_says_when_a_store_is_new() {
    let site = Site::new("store.url = 'sqlite:jobs.db'\njobs.a.log = 'a'");
    let is_created = || {
        site.start()
            .stop()
            .contains("created a new, empty job store")
    };
    assert_eq!([is_created(), is_created()], [true, false]);
}
