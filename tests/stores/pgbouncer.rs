//! PostgreSQL behind PgBouncer.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::process::{Command, Stdio};

use hostling::Result;

use crate::conformance::rig::{PATIENCE, ms};
use crate::fixture::{Fixture, Process, shared_server, unique_name};

/// Pooling by transaction, on fewer connections than one node opens.
pub async fn fixture() -> Fixture {
    let pooling = "pool_mode = transaction\ndefault_pool_size = 3\nserver_round_robin = 1";
    behind(pooling, "?statement-cache-capacity=0").await
}

/// A schema of its own, behind a PgBouncer of its own.
async fn behind(pooling: &str, query: &str) -> Fixture {
    let (server, schema) = (shared_server(), unique_name());
    let mut fixture = Fixture::at(server.clone());
    fixture.execute(&format!("CREATE SCHEMA {schema}")).await;
    let parts = Vec::from_iter(
        server
            .trim_start_matches("postgres://")
            .split([':', '@', '/']),
    );
    let [user, password, host, server_port, database] = parts[..] else {
        panic!("the server's URL must be postgres://USER:PASSWORD@HOST:PORT/DATABASE");
    };
    let users = fixture.folder.path().join("users");
    fs::write(&users, format!("{user:?} {password:?}\n")).unwrap();
    // Another program may take the port before PgBouncer does.
    for _ in 0..5 {
        let port = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap()
            .port();
        let settings = format!(
            "[databases]
            jobs = host={host} port={server_port} dbname={database} connect_query='SET search_path = {schema}'
            [pgbouncer]
            listen_addr = 127.0.0.1
            listen_port = {port}
            unix_socket_dir =
            auth_type = md5
            auth_file = {}
            {pooling}
            ignore_startup_parameters = extra_float_digits\n",
            users.display()
        );
        if let Some(process) = launch(&fixture, &settings, port).await {
            fixture.helper = Some(process);
            fixture.url = format!("postgres://{user}:{password}@127.0.0.1:{port}/jobs{query}");
            return fixture;
        }
    }
    panic!("PgBouncer did not start");
}

async fn launch(fixture: &Fixture, settings: &str, port: u16) -> Option<Process> {
    let file = fixture.folder.path().join("pgbouncer.ini");
    fs::write(&file, settings).unwrap();
    let mut command = Command::new("pgbouncer");
    command.env(
        "PATH",
        format!("{}:/usr/sbin", std::env::var("PATH").unwrap()),
    );
    // It refuses to run as root.
    if rustix::process::geteuid().is_root() {
        command.args(["--user", "nobody"]);
    }
    let process = command
        .arg("--quiet")
        .arg(file)
        .stdin(Stdio::null())
        .spawn();
    let mut process = Process(process.expect("Debian's package pgbouncer is installed"));
    while process.0.try_wait().unwrap().is_none() {
        if TcpStream::connect(("127.0.0.1", port)).is_ok() {
            return Some(process);
        }
        tokio::time::sleep(ms(10)).await;
    }
    None
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL and PgBouncer: run scripts/test"]
async fn a_cluster_works_behind_it() -> Result {
    let cases = async {
        crate::cluster::each_tick_has_one_run_while_nodes_come_and_go(&fixture().await).await?;
        crate::cluster::a_jobs_limit_holds_across_nodes(&fixture().await).await?;
        crate::cluster::a_run_is_seen_and_interrupted_from_another_process(&fixture().await)
            .await?;
        crate::gates::a_singleton_fails_over_with_a_greater_token(&fixture().await).await
    };
    tokio::time::timeout(PATIENCE * 2, cases).await?
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL and PgBouncer: run scripts/test"]
async fn pooling_by_session_needs_no_setting() -> Result {
    // The usual reset would undo the test's search path as well.
    let pooling =
        "pool_mode = session\ndefault_pool_size = 40\nserver_reset_query = DEALLOCATE ALL";
    let fixture = behind(pooling, "").await;
    tokio::time::timeout(
        PATIENCE,
        crate::cluster::a_jobs_limit_holds_across_nodes(&fixture),
    )
    .await?
}
