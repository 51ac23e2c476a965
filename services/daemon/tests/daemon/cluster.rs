//! Two daemons on one store.

use std::collections::BTreeSet;

use rustix::process::Signal;

use crate::harness::{Site, until_exists};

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
fn each_tick_runs_once_on_sqlite() {
    let shared = Site::empty();
    assert_each_tick_runs_once(&sqlite_in(&shared));
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn each_tick_runs_once_on_postgres() {
    assert_each_tick_runs_once(
        &std::env::var("HOSTLING_TEST_POSTGRES").expect("scripts/test sets this"),
    );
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
