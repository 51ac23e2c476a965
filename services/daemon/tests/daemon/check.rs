use rustix::process::Signal;

use crate::harness::{BINARY, Site, assert_in_order, finish};

fn check_job(keys: &str) -> String {
    let site = Site::new(&format!("[jobs.a]\nlog = 'x'\n{keys}"));
    site.hostling(&["check"]).success()
}

#[test]
fn every_problem_is_reported_at_once_and_nothing_starts() {
    let site = Site::new(
        r#"
        [host]
        shutdown_timout = "5s"
        [job.typo]
        [services.beat]
        heartbeat = { file = "beat", every = "1s" }
        [services.idle]
        restart = "sometimes"
        [throttles.api]
        max_concurrency = 0
        [jobs.zero]
        log = "x"
        every = "0s"
        timeout = "-1s"
        [jobs.never]
        command = ""
        cron = "0 0 30 2 *"
        throttle = "apo"
        [jobs.both]
        log = "x"
        every = "1s"
        after = "1s"
        backoff = "1s"
        [jobs.nested.triggers.paris]
        crn = "@daily"
        timezone = "Europe/Pariss"
        "#,
    );
    let report = site.hostling(&["check"]).failure(2);
    let expected = [
        "host.shutdown_timout: unknown key; did you mean `shutdown_timeout`?",
        "job: unknown key; did you mean `jobs`?",
        "services.idle: needs one of `command`, `heartbeat`",
        "services.idle.restart: unknown value",
        "throttles.api: ",
        "jobs.zero.every: must be longer than zero",
        "jobs.zero.timeout: a duration cannot be negative",
        "jobs.never.command: is empty",
        "jobs.never.cron: ",
        "jobs.never.throttle: there is no [throttles.apo]",
        "jobs.both: set only one of `every`, `after`",
        "jobs.both.backoff: has no effect without `retries`",
        "jobs.nested: needs one of `command`, `log`",
        "jobs.nested.triggers.paris: needs one of `cron`",
        "jobs.nested.triggers.paris.crn: unknown key; did you mean `cron`?",
        "jobs.nested.triggers.paris.timezone: ",
    ];
    for problem in expected {
        let line = format!("config/default.toml: {problem}");
        assert!(report.contains(&line), "no {line:?} in {report}");
    }
    assert_eq!(report.lines().count(), 1 + expected.len(), "{report}");
    assert_eq!(site.hostling(&["run"]).failure(2), report);
    assert!(!site.path("beat").exists());
}

#[test]
fn host_settings_that_do_not_fit_together_are_found() {
    let site = Site::new("host.unready_delay = '1m'");
    assert!(site.hostling(&["check"]).failure(2).contains("unready"));
}

#[test]
fn each_trigger_shows_its_next_run() {
    let report = check_job(
        r#"
        timezone = "Asia/Tokyo"
        [jobs.a.triggers.weekdays]
        cron = "0 9 * * *"
        starts_at = 2100-01-01
        except_dates = [2100-01-01, "4 Jan 2100"]
        except_weekdays = ["Sat", "sunday"]
        [jobs.a.triggers.daytime]
        every = "1h"
        starts_at = 2100-02-01T00:00:00
        except_between = ["22:00-06:00"]
        timezone = "UTC"
        [jobs.a.triggers.monthly]
        calendar = "1 month"
        starts_at = "2100-03-31 08:00"
        [jobs.a.triggers.past]
        at = 2001-01-01
        "#,
    );
    for next in [
        "Tue 2100-01-05 09:00:00 JST",
        "Mon 2100-02-01 06:00:00 UTC",
        "Wed 2100-03-31 08:00:00 JST",
        "has passed",
    ] {
        assert!(report.contains(next), "no {next:?} in {report}");
    }
}

#[test]
fn a_date_reads_the_same_however_it_is_spelt() {
    for spelling in [
        "2100-02-01T15:00",
        "2100-02-01 15:00:00",
        "2100-02-01T14:00:00Z",
        "' 2100-02-01  15:00 '",
        "'2100-2-1 15:00'",
        "'2100/02/01 15:00:00.000'",
        "'2100-02-01 14:00 UTC'",
        "'2100-02-01 16:00:00 +0200'",
        "'2100-02-01T23:00[Asia/Tokyo]'",
        "'1 February 2100 15:00'",
        "'01-Feb-2100 3pm'",
        "'Feb 1, 2100, 3:00 PM'",
        "'Mon, 01 Feb 2100 14:00:00 +0000'",
    ] {
        let report = check_job(&format!("timezone = 'europe/paris'\nat = {spelling}"));
        assert!(
            report.contains("2100-02-01 15:00:00 CET"),
            "{spelling}: {report}"
        );
    }
}

#[test]
fn an_unclear_or_impossible_date_is_refused_with_the_cause() {
    for (date, cause) in [
        ("01/02/2100", "either way round"),
        ("01.02.30 09:00", "either way round"),
        ("2100-02-30", "a date that exists"),
        ("2100-02-01 09:00 PST", "written like"),
        ("9999-12-31 23:59", "too far away"),
    ] {
        let site = Site::new(&format!("jobs.a = {{ log = 'x', at = '{date}' }}"));
        let report = site.hostling(&["check"]).failure(2);
        assert!(
            report.contains("jobs.a.at: ") && report.contains(cause),
            "{report}"
        );
    }
}

#[test]
fn a_bad_store_url_is_blamed_without_being_shown() {
    let site = Site::new("");
    for url in [
        "postgress://app:hunter2@db/jobs",
        "postgres://app:hunter2@db:port/jobs",
    ] {
        let mut check = site.command(BINARY);
        let report = finish(check.arg("check").env("HOSTLING__STORE__URL", url)).failure(2);
        assert!(
            report.contains("HOSTLING__STORE__URL: store.url: "),
            "{report}"
        );
        assert!(!report.contains("hunter2"), "{report}");
    }
}

#[test]
fn a_later_layer_can_switch_off_a_job_a_trigger_or_a_service() {
    let site = Site::new(
        "services.web.command = 'true'\n\
         jobs.a = { log = 'x', enabled = true, triggers.hourly.every = '1h' }\n\
         jobs.b = { log = 'x', every = '1h' }",
    );
    site.write(
        "config/local.toml",
        "services.web.enabled = false\njobs.a.triggers.hourly.enabled = false",
    );
    let mut check = site.command(BINARY);
    let report = finish(
        check
            .arg("check")
            .env("HOSTLING__JOBS__B__ENABLED", "false"),
    )
    .success();
    assert!(report.contains("0 services and 1 job"), "{report}");
    assert!(!report.contains("hourly"), "{report}");
}

#[test]
fn a_key_reads_the_same_however_it_is_spelt() {
    for key in ["starts_at", "Starts-At", "startsAt", "' STARTS_AT '"] {
        let report = check_job(&format!("Every = '1h'\n{key} = 2100-01-01"));
        assert!(report.contains("Fri 2100-01-01 00:00:00"), "{report}");
    }
}

#[test]
fn a_name_that_the_daemon_needs_for_itself_is_refused() {
    let dashboard = "services.dashboard.command = 'true'\n";
    Site::new(dashboard).hostling(&["check"]).success();
    let site = Site::new(&format!(
        "{dashboard}dashboard.listen = '127.0.0.1:0'\n\
         services.'job loader'.command = 'true'\n\
         alerts.command = 'true'\nservices.alerts.command = 'true'"
    ));
    let report = site.hostling(&["check"]).failure(2);
    assert_eq!(report.matches("the daemon").count(), 3, "{report}");
}

#[test]
fn a_stop_timeout_that_shutdown_would_cut_short_is_refused() {
    let check = |host: &str| {
        let service = "services.web = { command = 'true', stop_timeout = '10m' }";
        Site::new(&format!("{service}\n[host]\n{host}")).hostling(&["check"])
    };
    for host in ["", "shutdown_timeout = '10m'\nunready_delay = '5s'"] {
        let expected = ["services.web.stop_timeout: ", "`shutdown_timeout`"];
        assert_in_order(&check(host).failure(2), &expected);
    }
    check("shutdown_timeout = '10m'").success();
    let default_timeout = Site::new("host.shutdown_timeout = '1s'\nservices.web.command = 'true'");
    default_timeout.hostling(&["check"]).success();
}

#[test]
fn check_and_the_log_name_the_files_that_were_read_and_those_that_were_not() {
    let site = Site::new("jobs.a.log = 'x'");
    site.write("config/local.toml", "");
    site.write("config/jobs.toml", "jobs.b.log = 'x'");
    let report = site.hostling(&["check"]).success();
    let (default, local, jobs) = ("/default.toml\n", "/local.toml\n", "/jobs.toml\n");
    let expected = ["Read ", default, "Read ", local, "Did not read ", jobs];
    assert_in_order(&report, &expected);

    let daemon = site.start();
    daemon.wait_for("host started");
    site.write("config/later.toml", "");
    daemon.signal(Signal::HUP);
    daemon.wait_for("configuration reloaded");
    let (read, unread) = ("file read", "file not read");
    let expected = [read, default, read, local, unread, jobs, "host started"];
    let log = daemon.stop();
    assert_in_order(&log, &expected);
    assert_in_order(&log, &["host started", unread, "/later.toml\n"]);
}

#[test]
fn a_configuration_with_nothing_to_run_is_not_valid() {
    for config in ["", "store.url = 'sqlite:jobs.db'\njobs.a.enabled = false"] {
        let site = Site::new(config);
        site.write("config/jobs.toml", "jobs.a.log = 'x'");
        let checked = site.hostling(&["check"]);
        assert!(checked.stdout.contains("jobs.toml"), "{}", checked.stdout);
        assert!(checked.failure(2).contains("nothing to run"));
        assert_in_order(&site.start().stop(), &["WARN", "nothing to run"]);
    }
    let only_a_dashboard = Site::new("dashboard.listen = '127.0.0.1:0'");
    only_a_dashboard.hostling(&["check"]).success();
}
