//! A whole server: a migration, a web process, four workers, an imported crontab and alerts.

use crate::harness::{BINARY, Site, assert_in_order, finish, until_exists};

const SERVER: &str = r#"
host.shutdown_timeout = "1m"
store.url = "sqlite:jobs.db"
alerts.command = "cat >> alerts"

[defaults]
timezone = "Europe/Paris"
env_file = "release.env"

[services.migrate]
command = "echo migrating; test -e schema && echo migrated >> trace"
once = true

[services.web]
command = ["sh", "web"]
ready.command = "test -e listening"
stop_signal = "QUIT"
stop_timeout = "1m"

[services.worker]
command = ["sh", "worker"]
depends_on = ["migrate"]
instances = 4
stop_timeout = "1m"
"#;

#[test]
fn it_goes_through_a_failed_migration_a_reload_an_alert_and_a_stop() {
    let (site, never) = (Site::new(""), until_exists("never"));
    site.write(
        "crontab",
        "@reboot echo booted >> trace\n30 2 29 2 * sh backup +\\%F",
    );
    let mut import = site.command(BINARY);
    import
        .args(["import-crontab", "crontab"])
        .env("HOME", site.path(""));
    let config = SERVER.to_owned() + &finish(&mut import).success();
    site.configure(&config);
    site.write("release.env", "RELEASE=1");
    site.write("backup", "echo no disk for $1; test $RELEASE = 2");
    let stop = "rm listening; echo web $RELEASE down >> trace; exit";
    let serve = format!("echo web $RELEASE up >> trace; : > listening; {never}");
    site.write("web", &format!("trap '{stop}' QUIT; {serve}"));
    let drain = "echo >> told; until [ $(wc -l < told) = 4 ]; do sleep 0.02; done; exit";
    site.write(
        "worker",
        &format!("trap '{drain}' TERM; echo $INSTANCE >> workers; {never}"),
    );

    assert_in_order(&site.hostling(&[]).failure(1), &["error: ", "migrate"]);
    let alert = &site.alerts(1)[0];
    assert_eq!(
        [&alert["service"], &alert["output"]],
        ["migrate", "migrating\n"]
    );
    assert!(!site.path("trace").exists() && !site.path("workers").exists());

    site.write("schema", "");
    let daemon = site.start();
    assert_eq!(
        site.wait_for_lines("trace", 3),
        ["migrated", "web 1 up", "booted"]
    );
    site.wait_for_lines("workers", 4);
    assert_eq!(site.service("migrate")["state"], "finished");
    site.hostling(&["trigger", "backup", "--wait"]).failure(1);
    let alert = &site.alerts(2)[1];
    assert_eq!(
        [&alert["job"], &alert["output"]],
        ["backup", "no disk for +%F\n"]
    );

    site.write("release.env", "RELEASE=2");
    daemon.reload(&config);
    site.hostling(&["restart", "web"]).success();
    assert_eq!(site.lines("trace")[3..5], ["web 1 down", "web 2 up"]);
    assert_eq!(
        site.hostling(&["retry", "--all"]).success(),
        "1 run retried.\n"
    );
    assert_eq!(site.alerts(3)[2]["status"], "resolved");

    daemon.stop();
    assert_eq!(site.lines("trace").last().unwrap(), "web 2 down");
    assert_eq!(
        (site.lines("workers").len(), site.lines("told").len()),
        (4, 4)
    );
    assert_eq!(site.alerts(3).len(), 3);
}
