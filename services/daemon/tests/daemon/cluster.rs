//! Two daemons on one store.

use std::collections::BTreeSet;

use hostling::scheduler::{Scheduler, Store, Trigger};
use rustix::process::{Pid, Signal, WaitOptions, waitpid};
use sqlx::{Connection, Executor, SqliteConnection};

use crate::harness::{BINARY, Daemon, Site, postgres, until_exists};

fn assert_each_tick_runs_once(url: &str) {
    // The server may be shared with other runs of this test.
    let job = format!("tick-{}", jiff::Timestamp::now().as_microsecond());
    let shared = Site::empty();
    let config = format!(
        "store.url = '{url}'\n[jobs.{job}]\nevery = '100ms'\n\
         command = 'echo $JOB_SCHEDULED_AT >> {}'",
        shared.path("ticks").display()
    );
    let sites = [Site::new(&config), Site::new(&config)];
    let [first, second] = sites.each_ref().map(Site::start);
    first.wait_for("host started");
    second.wait_for("host started");
    let ten_more = || shared.wait_for_lines("ticks", shared.lines("ticks").len() + 10);
    ten_more();
    first.stop();
    ten_more();
    second.stop();
    let ticks = shared.lines("ticks");
    assert_eq!(BTreeSet::from_iter(&ticks).len(), ticks.len(), "{ticks:?}");
    let history = sites[0]
        .hostling(&["history", &job, "--json", "-n", "15"])
        .json();
    assert_eq!(history.as_array().unwrap().len(), 15);
}

fn sqlite_in(site: &Site) -> String {
    format!("sqlite:{}", site.path("jobs.db").display())
}

#[test]
fn daemons_in_different_zones_agree_on_a_schedule_that_names_none() {
    let shared = Site::empty();
    let hour_in_tokyo = jiff::Timestamp::now().as_second() / 3600 + 9;
    let config = format!(
        "store.url = '{}'\n[jobs.a]\ncron = '* * {},{} * * *'\ncommand = 'echo $TZ >> {}'",
        sqlite_in(&shared),
        hour_in_tokyo % 24,
        (hour_in_tokyo + 1) % 24,
        shared.path("ticks").display()
    );
    let (here, there) = (Site::new(&config), Site::new(&config));
    let first = here.started();
    let last = there.start_with(there.command(BINARY).env("TZ", "Asia/Tokyo"));
    shared.wait_for_lines("ticks", 1);
    last.stop();
    let ticks = shared.wait_for_lines("ticks", shared.lines("ticks").len() + 3);
    assert_eq!(ticks.last().unwrap(), "UTC");
    let jobs = here.hostling(&["list"]).success();
    assert!(jobs.contains("Asia/Tokyo"), "{jobs}");
    first.stop();
}

#[tokio::test]
async fn triggers_from_a_client_in_another_zone_first_tick_in_the_daemons() -> hostling::Result {
    let shared = Site::empty();
    let url = sqlite_in(&shared);
    let site = Site::new(&format!("store.url = '{url}'\njobs.a.log = 'ticked'"));
    let start = || {
        let daemon = site.start_with(site.command(BINARY).env("TZ", "Asia/Tokyo"));
        daemon.wait_for("host started");
        daemon
    };
    let (now, tokyo) = (jiff::Timestamp::now(), jiff::tz::db().get("Asia/Tokyo")?);
    let hour = |from_now: i64| (now.as_second() / 3600 + 9 + from_now) % 24;
    let daily = |from_now| Trigger::cron(format!("0 {} * * *", hour(from_now)));
    let o_clock = |from_now| jiff::civil::time(hour(from_now) as i8, 0, 0, 0);
    let triggers = [
        // Its nearest tick is from before it was added.
        daily(-1)?,
        // It has a tick only in Tokyo.
        daily(2)?.ends_at(now + jiff::SignedDuration::from_hours(3)),
        Trigger::now().except_between(o_clock(-1), o_clock(2)),
    ];

    let mut daemon = start();
    let client = Scheduler::client(Store::open(&url)?)?;
    for (trigger, is_down) in triggers.iter().flat_map(|it| [(it, false), (it, true)]) {
        if is_down {
            daemon.stop();
            client.add_trigger("a", trigger.clone()).await?;
            daemon = start();
        } else {
            client.add_trigger("a", trigger.clone()).await?;
        }
        let first = trigger.clone().timezone(tokyo.clone()).upcoming(now).next();
        site.wait_until("the daemon's zone applies", || {
            let jobs = site.hostling(&["list", "--json"]).json();
            jobs[0]["next_trigger"]["next_run"] == serde_json::json!(first.unwrap())
        });
        client.remove_trigger("a", "default").await?;
    }
    assert!(!daemon.stop().contains("ticked"));
    assert_eq!(client.history("a").await?, []);
    Ok(())
}

#[test]
fn each_tick_runs_once_on_sqlite() {
    let shared = Site::empty();
    assert_each_tick_runs_once(&sqlite_in(&shared));
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn each_tick_runs_once_on_postgres() {
    assert_each_tick_runs_once(&postgres());
}

#[test]
fn a_killed_daemons_command_is_ended_and_run_again_by_the_other() {
    let shared = Site::empty();
    let config = format!(
        "store = {{ url = '{}', lease = '4s' }}\njobs.a.command = 'echo $$ > pid; echo begun; {}'",
        sqlite_in(&shared),
        until_exists("never")
    );
    let (first, second) = (Site::new(&config), Site::new(&config));
    let doomed = first.start();
    doomed.wait_for("host started");
    first.hostling(&["trigger", "a"]).success();
    doomed.wait_for("begun");
    let survivor = second.start();
    doomed.signal(Signal::KILL);
    first.wait_for_end(first.process("pid"));
    survivor.wait_for("begun");
}

fn assert_a_singleton_passes_from_daemon_to_daemon(url: &str) {
    let name = format!("poller-{}", jiff::Timestamp::now().as_microsecond());
    let shared = Site::empty();
    let config = format!(
        "store = {{ url = '{url}', lease = '4s' }}\njobs.clock = {{ log = 'a while', after = '1s' }}\n\
         [services.{name}]\nsingleton = true\nenv.TERMS = '{}'\n\
         command = 'echo $$ > pid; echo $FENCING_TOKEN >> $TERMS; {}'",
        shared.path("terms").display(),
        until_exists("never")
    );
    let sites = [Site::new(&config), Site::new(&config)];
    let stand_by = |site: usize, terms: usize| {
        let daemon = sites[site].start();
        daemon.wait_for("a while");
        assert_eq!(shared.lines("terms").len(), terms);
        daemon
    };
    let first = sites[0].start();
    shared.wait_for_lines("terms", 1);
    let second = stand_by(1, 1);

    let process = sites[0].process("pid");
    first.stop();
    shared.wait_for_lines("terms", 2);
    assert!(!process.is_alive());

    let (first, process) = (stand_by(0, 2), sites[1].process("pid"));
    second.signal(Signal::KILL);
    let terms = shared.wait_for_lines("terms", 3);
    assert!(!process.is_alive());
    let tokens = terms.iter().map(|token| token.parse::<u64>().unwrap());
    assert!(tokens.is_sorted_by(|a, b| a < b), "{terms:?}");
    first.stop();
}

#[test]
fn a_singleton_passes_from_daemon_to_daemon_on_sqlite() {
    let shared = Site::empty();
    assert_a_singleton_passes_from_daemon_to_daemon(&sqlite_in(&shared));
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn a_singleton_passes_from_daemon_to_daemon_on_postgres() {
    assert_a_singleton_passes_from_daemon_to_daemon(&postgres());
}

/// Holds the write lock meanwhile. A daemon that was frozen with it would keep all others out.
fn freeze(daemon: &Daemon, site: &Site) {
    let url = format!("sqlite:{}", site.path("config/jobs.db").display());
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let mut connection = SqliteConnection::connect(&url).await.unwrap();
        let lock = "PRAGMA busy_timeout = 60000; BEGIN IMMEDIATE";
        connection.execute(lock).await.unwrap();
        daemon.signal(Signal::STOP);
        let id = Pid::from_raw(daemon.id() as i32).unwrap();
        waitpid(Some(id), WaitOptions::UNTRACED).unwrap();
        connection.close().await.unwrap();
    });
}

#[test]
fn a_daemon_that_must_kill_a_lost_singleton_stays_up_and_stands_by() {
    let site = Site::new(&format!(
        "store = {{ url = 'sqlite:jobs.db', lease = '4s' }}\n[services.deaf]\nsingleton = true\n\
         command = \"trap '' TERM; echo $$ >> pids; {}\"",
        until_exists("never")
    ));
    let daemon = site.start();
    let first_term = site.process("pids");
    freeze(&daemon, &site);
    let other = site.start();
    site.wait_for_lines("pids", 2);
    daemon.signal(Signal::CONT);
    other.signal(Signal::KILL);
    site.wait_for_lines("pids", 3);
    assert!(!first_term.is_alive());
}

#[test]
fn a_singleton_is_killed_at_its_stop_timeout() {
    let site = Site::new(&format!(
        "host.shutdown_timeout = '1h'\n[services.deaf]\nsingleton = true\nstop_timeout = '200ms'\n\
         command = \"trap '' TERM; echo $$ > pid; {}\"",
        until_exists("never")
    ));
    let mut daemon = site.started();
    let command = site.process("pid");
    daemon.signal(Signal::TERM);
    assert_eq!(daemon.exit_code(), Some(1));
    let log = daemon.log();
    assert!(log.contains("sending KILL"), "{log}");
    assert_eq!(log.matches("service failed").count(), 1, "{log}");
    site.wait_for_end(command);
}
