//! `hostling import-crontab`, and a crontab's habits in TOML.

use hostling::config::Config;
use serde_json::{Value, json};

use crate::harness::{BINARY, Finished, Site, assert_in_order, finish};

fn import(site: &Site, crontab: &str, options: &[&str]) -> Finished {
    site.write("crontab", crontab);
    let mut command = site.command(BINARY);
    command.args(["import-crontab", "crontab"]).args(options);
    finish(command.env("HOME", site.path("config")))
}

fn jobs(imported: Finished) -> Value {
    let config: Config = imported.success().parse().unwrap();
    config.section("jobs").unwrap()
}

const CRONTAB: &str = "\
# m h  dom mon dow   command
@reboot /srv/warm.sh

MAILTO=ops@example.com
CRON_TZ = Europe/Paris
HOME=\"/srv\"
# 0 1 * * * /srv/old.sh
# The nightly
#   backup
30 2\t* * mon-fri  cd /srv && nice ./backup.sh >> log 2>&1
@hourly ./backup.sh";

#[test]
fn variables_apply_to_later_lines_and_comments_become_descriptions() {
    let site = Site::empty();
    let imported = import(&site, CRONTAB, &[]);
    assert_in_order(
        &imported.stderr,
        &["crontab:2: @reboot", "crontab:4: MAILTO", "[alerts]"],
    );
    let jobs = jobs(imported);
    let warm = json!({
        "command": "/srv/warm.sh",
        "after": "0s",
        "cwd": site.path("config"),
        "at_most_once": true,
    });
    let backup = json!({
        "description": "The nightly backup",
        "command": "cd /srv && nice ./backup.sh >> log 2>&1",
        "cron": "30 2 * * mon-fri",
        "timezone": "Europe/Paris",
        "overlap": "allow",
        "misfire": "skip",
        "cwd": "/srv",
        "env": { "HOME": "/srv", "MAILTO": "ops@example.com" },
        "at_most_once": true,
    });
    assert_eq!((&jobs["warm"], &jobs["backup"]), (&warm, &backup));
    assert_eq!(jobs["backup-2"]["cron"], "@hourly");
}

#[test]
fn a_crontab_reads_the_same_however_it_was_saved() {
    let site = Site::empty();
    let saved = format!("\u{feff}{} \r\n", CRONTAB.replace('\n', " \r\n  "));
    assert_eq!(
        import(&site, &saved, &[]).success(),
        import(&site, CRONTAB, &[]).success()
    );
}

#[test]
fn imported_commands_do_what_they_did_under_cron() {
    let site = Site::new("");
    let crontab = r#"
A = ' $HOME # kept'
* * * * * echo "$A" '100\%' 'a\q' ~ ${PWD##*/}
* * * * * cat # a comment%it's%%5\% \n%
SHELL=/bin/bash
HOME=/
* * * * * ls /nonexistent &> /dev/null"#;
    site.configure(&import(&site, crontab, &["--group", "old"]).success());
    let try_job = |job| finish(site.command(BINARY).args(["try", job]).env("HOME", "/home"));
    assert_eq!(
        try_job("old/echo").success(),
        " $HOME # kept 100% a\\q /home config\n"
    );
    assert_eq!(try_job("old/cat").success(), "it's\n\n5% \\n\n");
    assert!(try_job("old/ls").failure(1).contains("exited with code"));
}

/// cronie-crond/cronie 85.
#[test]
fn a_random_minute_becomes_jitter_and_the_error_names_that() {
    let crontab =
        "15~45 3 * * * ./a\n~ 2~4 * * ~ ./b\n~/10 * * * * ./c\nRANDOM_DELAY=5\n@daily ./d";
    let jobs = jobs(import(&Site::empty(), crontab, &[]));
    for (job, cron, jitter) in [
        ("a", "15 3 * * *", "30m"),
        ("b", "0 2 * * 0", "179m"),
        ("c", "0-59/10 * * * *", "9m"),
        ("d", "@daily", "5m"),
    ] {
        assert_eq!([&jobs[job]["cron"], &jobs[job]["jitter"]], [cron, jitter]);
    }
    let site = Site::new("jobs.a = { log = 'x', cron = '15~45 3 * * *' }");
    assert_in_order(
        &site.hostling(&["check"]).failure(2),
        &["jobs.a.cron", "`jitter`"],
    );
}

#[test]
fn a_user_column_is_left_out_and_said_by_line() {
    let site = Site::empty();
    let imported = import(&site, "17 * * * * root ./a\n@daily no-such-user ./b", &[]);
    let notes = [
        "crontab:1: the user column (root)",
        "crontab:2: the user column (no-such-user)",
    ];
    assert_in_order(&imported.stderr, &notes);
    assert_eq!(jobs(imported)["b"]["command"], "./b");

    let mixed = import(&site, "@daily root ./a\n@daily ./b now", &[]);
    assert_in_order(&mixed.stderr, &["crontab:1: ", "--system"]);
    assert_eq!(jobs(mixed)["b"]["command"], "./b now");

    let unsure = "@daily no-such-user ./b";
    assert_in_order(
        &import(&site, unsure, &[]).stderr,
        &["crontab:1: ", "--system"],
    );
    assert_eq!(
        jobs(import(&site, unsure, &["--system"]))["b"]["command"],
        "./b"
    );
}

#[test]
fn bad_lines_are_all_named_and_nothing_is_printed() {
    let site = Site::empty();
    let crontab = "@daily ./a\n61 * * * * ./b\n* * * *\nhunter2 x\nCRON_TZ=Mars\n* * * * * * ./c";
    let refused = import(&site, crontab, &[]);
    assert_eq!(refused.stdout, "");
    let report = refused.failure(2);
    assert_in_order(
        &report,
        &[
            ":2: ",
            "minute",
            ":3: ",
            ":4: ",
            ":5: CRON_TZ",
            ":6: ",
            "five",
        ],
    );
    assert!(!report.contains("hunter2"), "{report}");
    assert!(
        import(&site, "# nothing", &[])
            .failure(2)
            .contains("no entries")
    );
}

#[test]
fn a_crontabs_habits_in_toml_are_refused_with_the_right_key() {
    for (config, advice) in [
        (
            "jobs.a = { command = 'x', env.SHELL = '/bin/bash' }",
            "the key `shell`",
        ),
        (
            "defaults.env.SHELL = '/bin/bash'\njobs.a.command = 'x'",
            "the key `shell`",
        ),
        (
            "jobs.a = { command = 'x', cron = '@daily', env.CRON_TZ = 'UTC' }",
            "the key `timezone`",
        ),
        (
            "jobs.a = { command = 'x', cron = '@reboot' }",
            "use `after`",
        ),
        (r#"jobs.a.command = "date +\%F""#, "write a plain %"),
        (
            "MAILTO=ops\n*/5 * * * * ./backup.sh",
            "hostling import-crontab",
        ),
        (
            "[jobs.backup.sh]\ncommand = 'x'",
            r#"needs quotes: [jobs."backup.sh"]"#,
        ),
        (
            "jobs.a = { log = 'x', at = '01.02.2130 09:00' }",
            "either way round",
        ),
    ] {
        let report = Site::new(config).hostling(&["check"]).failure(2);
        assert!(report.contains(advice), "{report}");
    }
}

#[test]
fn an_entry_that_an_impossible_date_switches_off_runs_only_on_request() {
    let crontab = "0 0 29 2 * ./leap\n0 5 31 2 * ./off";
    let imported = import(&Site::empty(), crontab, &[]);
    assert_in_order(&imported.stderr, &["crontab:2: ", "only on request"]);
    let jobs = jobs(imported);
    assert_eq!(jobs["leap"]["cron"], "0 0 29 2 *");
    assert_eq!(jobs["off"]["command"], "./off");
    assert_eq!(
        [&jobs["off"]["cron"], &jobs["off"]["after"]],
        [&Value::Null; 2]
    );
}
