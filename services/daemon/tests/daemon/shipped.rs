//! The configurations that come with the daemon, and its completions.

use std::fs;

use crate::harness::{BINARY, Site, assert_in_order, finish, request, shipped};

fn shipped_site() -> Site {
    let site = Site::new(&fs::read_to_string(shipped("default.toml")).unwrap());
    fs::copy(
        shipped("production.toml"),
        site.path("config/production.toml"),
    )
    .unwrap();
    site
}

#[test]
fn the_shipped_configuration_works_and_ctrl_c_stops_it_in_reverse() {
    let site = shipped_site();
    let mut daemon = site.start();
    daemon.wait_for("a timeout job fired");
    daemon.wait_for(r#"an interval job ran with {"batch-size":50}"#);
    daemon.wait_for("a cron job fired");
    let beats = site.wait_for_lines("heartbeat.log", 2);
    assert!(beats[1].parse::<jiff::Timestamp>().unwrap() > beats[0].parse().unwrap());
    daemon.press_ctrl_c();
    assert_eq!(daemon.exit_code(), Some(0));
    let order = [
        "job loader\"}: service started",
        "heartbeat\"}: service started",
        "heartbeat\"}: service stopped",
        "job loader\"}: service stopped",
    ];
    assert_in_order(&daemon.log(), &order);
}

#[test]
fn the_production_profile_is_valid() {
    let site = shipped_site();
    finish(
        site.command(BINARY)
            .arg("check")
            .env("HOSTLING_ENV", "production"),
    )
    .success();
}

#[test]
fn a_shell_finds_the_same_store_as_the_units_daemon() {
    let unit = fs::read_to_string(shipped("hostling.service")).unwrap();
    assert!(!unit.contains("\nEnvironment="), "a shell would lack it");
    assert!(unit.contains("\nOOMPolicy=continue\n"));
    assert!(unit.contains("config/production.toml /etc/hostling/local.toml"));

    let site = Site::new(&fs::read_to_string(shipped("default.toml")).unwrap());
    fs::create_dir(site.path("state")).unwrap();
    let production = fs::read_to_string(shipped("production.toml")).unwrap();
    let local = production.replace("/var/lib/hostling", site.path("state").to_str().unwrap());
    site.write("config/local.toml", &local.replace(":9190", ":0"));
    let daemon = site.start();
    daemon.wait_for("host started");
    let paused = site.hostling(&["pause", "cron"]);
    assert_eq!(
        (&*paused.stdout, &*paused.stderr),
        ("cron is paused.\n", "")
    );
    assert!(site.path("state/control/1.sock").exists());
    let token = site.read("state/dashboard.token");
    let jobs = request(&daemon.log(), "/api/jobs", token.trim());
    assert!(jobs.contains(r#""paused":true"#), "{jobs}");
    daemon.stop();
    assert!(site.path("state/hostling.db").exists());
}

#[test]
fn init_writes_a_configuration_that_runs_and_overwrites_nothing() {
    let site = Site::empty();
    assert!(site.hostling(&[]).failure(2).contains("hostling init"));
    site.hostling(&["init"]).success();
    site.start().stop();

    site.configure("# mine");
    assert!(
        site.hostling(&["init"])
            .failure(1)
            .contains("exists already")
    );
    assert_eq!(site.read("config/default.toml"), "# mine");
}

#[test]
fn the_starters_commented_examples_are_valid() {
    let site = Site::empty();
    site.hostling(&["init", "--config", "one.toml"]).success();
    let starter = site.read("one.toml");
    let body = &starter[starter.find("\n\n").unwrap()..];
    site.write("one.toml", &body.replace("\n# ", "\n"));
    let report = site.hostling(&["check", "--config", "one.toml"]).success();
    assert!(report.contains("1 service and 2 jobs"), "{report}");
}

#[test]
fn bash_completes_a_command_with_the_generated_script() {
    let site = Site::empty();
    site.write("script", &site.hostling(&["completions", "bash"]).success());
    let complete = ". ./script; COMP_WORDS=(hostling hi); COMP_CWORD=1; \
                    _hostling hostling hi hostling; echo ${COMPREPLY[@]}";
    let offered = finish(site.command("bash").args(["-c", complete])).success();
    assert_eq!(offered, "history\n");
}
