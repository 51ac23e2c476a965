//! `hostling migrate`.

use sqlx::{AssertSqlSafe, ConnectOptions, Connection, Executor};

use crate::harness::Site;

fn execute<Options: ConnectOptions>(url: &str, script: &str)
where
    Options::Connection: Sized,
    for<'a> &'a mut Options::Connection: Executor<'a>,
{
    let run = async {
        let mut connection = url.parse::<Options>()?.connect().await?;
        connection.execute(AssertSqlSafe(script)).await?;
        connection.close().await
    };
    tokio::runtime::Runtime::new()
        .unwrap()
        .block_on(run)
        .unwrap();
}

/// Gives the log.
fn migrate(site: &Site) -> String {
    let finished = site.hostling(&["migrate"]);
    let log = finished.stderr.clone();
    assert_eq!(finished.success(), "The store is up to date.\n");
    log
}

#[test]
fn it_creates_a_store_once() {
    let site = Site::new("store.url = 'sqlite:jobs.db'");
    site.hostling(&["list"]).failure(1);
    assert!(migrate(&site).contains("created a new, empty job store"));
    assert_eq!(migrate(&site), "");
    site.hostling(&["list"]).success();
}

#[test]
fn it_upgrades_an_old_store() {
    let site = Site::new("store.url = 'sqlite:jobs.db'");
    let url = format!("sqlite:{}?mode=rwc", site.path("config/jobs.db").display());
    let old = include_str!("../../../../tests/data/store/schema-1.sqlite.sql");
    execute::<sqlx::sqlite::SqliteConnectOptions>(&url, old);
    site.hostling(&["list"]).failure(1);
    assert!(migrate(&site).contains("upgraded the job store from=1"));
    site.hostling(&["list"]).success();
}

#[test]
fn it_refuses_a_memory_store() {
    assert!(
        Site::new("")
            .hostling(&["migrate"])
            .failure(2)
            .contains("[store]")
    );
}

#[test]
#[ignore = "needs PostgreSQL: run scripts/test"]
fn the_daemon_then_needs_no_right_to_create() {
    let server = std::env::var("HOSTLING_TEST_POSTGRES").expect("scripts/test sets this");
    let name = format!("migrate_{}", jiff::Timestamp::now().as_microsecond());
    let execute = |script: String| execute::<sqlx::postgres::PgConnectOptions>(&server, &script);
    execute(format!("CREATE SCHEMA {name}; CREATE ROLE {name}"));
    let url = format!("{server}?options[search_path]={name}");
    let site = Site::new(&format!("store.url = '{url}'"));
    assert!(migrate(&site).contains(&name));

    execute(format!(
        "GRANT USAGE ON SCHEMA {name} TO {name};
        GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {name} TO {name};
        GRANT USAGE, UPDATE ON ALL SEQUENCES IN SCHEMA {name} TO {name}"
    ));
    site.configure(&format!(
        "store.url = '{url}&options[role]={name}'\njobs.a.log = 'a'"
    ));
    let daemon = site.start();
    daemon.wait_for("host started");
    site.hostling(&["trigger", "a", "--wait"]).success();
    daemon.stop();
}
