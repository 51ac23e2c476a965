//! The socket: `status`, `restart`, and the other commands while a daemon runs.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, symlink};

use rustix::process::Signal;

use crate::harness::{BINARY, Site, assert_in_order, finish, until_exists};

#[test]
fn status_shows_services_and_what_is_running_and_due() {
    let never = until_exists("never");
    let site = Site::new(&format!(
        "services.web.command = 'echo $$ > pid; {never}'\n\
         services.flaky = {{ command = 'exit 3', restart = 'always', backoff = '1h' }}\n\
         jobs.busy = {{ command = 'echo begun; {never}', after = '0s' }}\n\
         jobs.yearly = {{ log = 'x', cron = '@yearly' }}"
    ));
    assert!(
        site.hostling(&["status"])
            .failure(1)
            .contains("no daemon is running")
    );
    let daemon = site.start();
    daemon.wait_for("begun");
    site.wait_until("the back-off", || {
        site.service("flaky")["state"] == "restarting"
    });
    let (own, web) = (daemon.id().to_string(), site.process("pid").0.to_string());
    let shown = [
        &*own,
        "is running",
        "web",
        "running",
        &web,
        "flaky",
        "restarting",
        "exited with code 3",
        "1 running",
        "busy",
        "DUE",
        "yearly",
        "-01-01 00:00:00 UTC",
    ];
    assert_in_order(&site.hostling(&["status"]).success(), &shown);
    for path in [
        "config/.hostling-default",
        "config/.hostling-default/1.sock",
    ] {
        assert_eq!(
            fs::metadata(site.path(path)).unwrap().permissions().mode() & 0o077,
            0
        );
    }
}

#[test]
fn restart_uses_the_reloaded_command_and_can_take_one_instance() {
    let config = |word| {
        let never = until_exists("never");
        format!(
            "services.w = {{ command = 'echo {word} $INSTANCE >> up; {never}', instances = 2 }}"
        )
    };
    let site = Site::new(&config("old"));
    let daemon = site.started();
    site.wait_for_lines("up", 2);
    daemon.reload(&config("new"));
    site.hostling(&["restart", "w#2"]).success();
    assert_eq!(site.wait_for_lines("up", 3)[2], "new 2");
    site.hostling(&["restart", "w"]).success();
    site.wait_for_lines("up", 5);
    assert_eq!(
        [
            &site.service("w#1")["restarts"],
            &site.service("w#2")["restarts"]
        ],
        [1, 2]
    );
    assert!(
        site.hostling(&["restart", "x"])
            .failure(1)
            .contains("no service \"x\"")
    );
    assert!(!daemon.stop().contains("restart for the rest"));
}

#[test]
fn a_restart_that_does_not_get_ready_says_why() {
    for restart in ["always", "ignore"] {
        let config = |command: &str, ready| {
            format!(
                "services.w = {{ command = '{command}', ready.command = '{ready}', restart = '{restart}' }}"
            )
        };
        let site = Site::new(&config(&until_exists("never"), "true"));
        let daemon = site.started();
        daemon.reload(&config("exit 3", "false"));
        let report = site.hostling(&["restart", "w"]).failure(1);
        assert_in_order(&report, &["before it was ready", "exited with code 3"]);
    }
}

#[test]
fn a_step_that_is_restarted_runs_between_the_stop_and_start_of_what_names_it() {
    let site = Site::new(&format!(
        "services.step = {{ command = 'echo step >> trace', once = true }}\n\
         [services.w]\ndepends_on = ['step']\nready.command = 'tail -n 1 trace | grep up'\n\
         command = \"trap 'echo down >> trace; exit' TERM; echo up >> trace; {}\"",
        until_exists("never")
    ));
    let daemon = site.started();
    site.hostling(&["restart", "step"]).success();
    assert_eq!(site.lines("trace"), ["step", "up", "down", "step", "up"]);
    daemon.stop();
}

#[test]
fn commands_see_jobs_in_memory_in_the_readers_zone() {
    let site = Site::new("jobs.a = { command = 'echo one; echo two', cron = '@yearly' }");
    let daemon = site.started();
    let waited = site.hostling(&["trigger", "a", "--wait"]).success();
    assert_in_order(&waited, &["one\ntwo\nRun m", "of a: succeeded\n"]);
    let list = finish(site.command(BINARY).arg("list").env("TZ", "Asia/Tokyo")).success();
    assert!(list.contains("-01-01 09:00:00 JST"), "{list}");
    assert_eq!(site.hostling(&["pause", "a"]).success(), "a is paused.\n");
    assert!(
        site.hostling(&["trigger", "b", "--wait"])
            .failure(1)
            .contains("no daemon has it")
    );
    daemon.stop();
}

#[test]
fn commands_reach_the_daemons_store_unless_they_ask_for_another() {
    const URL: &str = "HOSTLING__STORE__URL";
    let site = Site::new("store.url = 'sqlite:file.db'\njobs.a.log = 'x'");
    let daemon = site.start_with(site.command(BINARY).env(URL, "sqlite:real.db"));
    daemon.wait_for("host started");
    site.hostling(&["trigger", "a", "--wait"]).success();
    let other = finish(
        site.command(BINARY)
            .args(["pause", "a"])
            .env(URL, "sqlite:other.db"),
    );
    assert_in_order(
        &other.failure(1),
        &["another HOSTLING__STORE__URL", "other.db"],
    );
    assert_eq!(
        site.hostling(&["list", "--json"]).json()[0]["paused"],
        false
    );
    daemon.stop();
}

#[test]
fn a_second_daemon_is_refused_without_a_database_until_the_first_has_died() {
    let site = Site::new("jobs.a.log = 'x'");
    let mut first = site.started();
    assert!(
        site.hostling(&[])
            .failure(1)
            .contains("running with this configuration already")
    );
    site.hostling(&["status"]).success();
    first.signal(Signal::KILL);
    first.exit_code();
    site.hostling(&["status"]).failure(1);
    let next = site.started();
    site.hostling(&["status"]).success();
    next.stop();
}

#[test]
fn a_second_daemon_joins_a_database_and_status_shows_both() {
    let site = Site::new("store.url = 'sqlite:jobs.db'\njobs.a.log = 'x'");
    let daemons = [site.started(), site.started()];
    let status = site.hostling(&["status", "--json"]).json();
    for (position, daemon) in daemons.iter().enumerate() {
        assert_eq!(status["daemons"][position]["pid"], daemon.id());
    }
    assert_eq!(
        status["daemons"][0]["jobs"]["nodes"]
            .as_array()
            .unwrap()
            .len(),
        2
    );
}

#[test]
fn a_wait_outlasts_the_daemon_that_was_asked() {
    let site = Site::new("store.url = 'sqlite:jobs.db'\njobs.a.log = 'done at last'");
    for signal in [Signal::TERM, Signal::KILL] {
        let mut daemon = site.started();
        site.hostling(&["pause", "a"]).success();
        let mut wait = site.command(BINARY);
        wait.args(["trigger", "a", "--wait"])
            .stderr(fs::File::create(site.path("notes")).unwrap());
        std::thread::scope(|scope| {
            let waited = scope.spawn(|| finish(&mut wait));
            site.wait_for_lines("notes", 1);
            daemon.signal(signal);
            daemon.exit_code();
            let next = site.started();
            site.hostling(&["resume", "a"]).success();
            assert!(waited.join().unwrap().success().contains("done at last"));
            next.stop();
        });
    }
}

#[test]
fn a_folder_that_others_can_write_to_gets_no_socket() {
    let site = Site::new("jobs.a.log = 'x'");
    let folder = site.path("config/.hostling-default");
    fs::create_dir(&folder).unwrap();
    fs::set_permissions(&folder, Permissions::from_mode(0o777)).unwrap();
    let daemon = site.started();
    assert_eq!(fs::read_dir(&folder).unwrap().count(), 0);
    site.hostling(&["status"]).success();
    let second = site.hostling(&[]).failure(1);
    assert!(second.contains("running with this configuration already"));
    daemon.stop();
    site.configure("control.folder = '.hostling-default'\njobs.a.log = 'x'");
    assert!(
        site.hostling(&[])
            .failure(1)
            .contains("writable by no other")
    );
}

#[test]
fn a_default_folder_that_will_not_do_gives_way_to_a_private_temporary_one() {
    let site = Site::new("");
    let deep = "d".repeat(120);
    fs::create_dir(site.path(&deep)).unwrap();
    symlink(site.path(&deep), site.path("link")).unwrap();
    let file = format!("{deep}/default.toml");
    site.write(&file, "jobs.a.log = 'x'");
    let start = || {
        let daemon = site.start_with(site.command(BINARY).args(["--config", &deep]));
        daemon.wait_for("host started");
        daemon
    };
    let status = |config| site.hostling(&["status", "--config", config]);

    let daemon = start();
    status("link").success();
    status("config").failure(1);
    let second = site.hostling(&["--config", "link"]).failure(1);
    assert!(second.contains("running with this configuration already"));

    let entries = fs::read_dir(site.path("")).unwrap().flatten();
    let mut temporary =
        entries.filter(|it| it.file_name().to_string_lossy().starts_with("hostling-"));
    let temporary = temporary.next().unwrap().path();
    fs::rename(&temporary, site.path("moved")).unwrap();
    symlink(site.path("moved"), &temporary).unwrap();
    status(&deep).failure(1);
    daemon.stop();
    assert!(start().stop().contains("set `folder` under [control]"));
}
