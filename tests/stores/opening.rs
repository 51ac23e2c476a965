//! URLs, and stores that are missing, unreachable or too new.

use hostling::Result;
use hostling::scheduler::{Query, Scheduler, SchedulerError, Store, Trigger};

use crate::conformance::rig::{HOUR, Rig, idle, ms};
use crate::fixture::Fixture;
use crate::support::{message, on_both_databases};

on_both_databases!(
    a_store_from_a_newer_version_is_refused_untouched,
    a_tool_does_not_create_a_missing_store,
    nodes_that_start_together_create_the_store_once,
    a_client_cannot_declare_a_job,
    a_client_cannot_replace_a_declared_job,
    a_declared_delay_keeps_its_time_at_the_next_start,
);

async fn a_store_from_a_newer_version_is_refused_untouched(fixture: &Fixture) -> Result {
    let future = "CREATE TABLE hostling_meta (name TEXT, value BIGINT);
        INSERT INTO hostling_meta VALUES ('version', 99)";
    fixture.execute(future).await;
    let file = || std::fs::read(fixture.folder.path().join("jobs.db")).ok();
    let before = file();
    let refusal = message(Rig::new(fixture.store()).start([]).await.unwrap_err());
    assert!(
        refusal.contains("schema version 99, from a newer hostling"),
        "{refusal}"
    );
    assert!(fixture.client().enqueue("a").await.is_err());
    assert_eq!(
        fixture.number("SELECT count(*) FROM hostling_meta").await,
        1
    );
    assert!(file() == before);
    Ok(())
}

async fn a_tool_does_not_create_a_missing_store(fixture: &Fixture) -> Result {
    let tool = Scheduler::client(fixture.store().must_exist())?;
    let refusal = message(tool.jobs(Query::all()).await.unwrap_err());
    assert!(
        refusal.contains("does not exist") || refusal.contains("has no job store"),
        "{refusal}"
    );
    assert_eq!(std::fs::read_dir(fixture.folder.path())?.count(), 0);
    let _node = fixture.node([idle("a")]).await?;
    assert_eq!(tool.jobs(Query::all()).await?.len(), 1);
    Ok(())
}

async fn nodes_that_start_together_create_the_store_once(fixture: &Fixture) -> Result {
    let nodes = [0; 4].map(|_| fixture.node([idle("a"), idle("b")]));
    let nodes = futures_util::future::try_join_all(nodes).await?;
    let overview = nodes[0].scheduler.overview().await?;
    assert_eq!((overview.jobs, overview.nodes.len()), (2, 4));
    Ok(())
}

async fn a_client_cannot_replace_a_declared_job(fixture: &Fixture) -> Result {
    let (node, client) = (fixture.node([idle("a")]).await?, fixture.client());
    let job = hostling::scheduler::JobSpec::for_handler;
    let while_live = client.replace_job(job("a", "other")).await;
    node.host.stop().await?;
    for refused in [while_live, client.replace_job(job("a", "other")).await] {
        assert!(message(refused.unwrap_err()).contains("a program declares it"));
    }
    assert_eq!(client.job("a").await?.unwrap().handler, None);

    client.add_job(job("b", "one")).await?;
    Ok(client.replace_job(job("b", "other")).await?)
}

async fn a_client_cannot_declare_a_job(fixture: &Fixture) -> Result {
    let _node = fixture
        .node([idle("a").max_concurrency(1).timeout(HOUR)])
        .await?;
    let client = fixture.client();
    for refused in [
        client.add_job(idle("a")).await,
        client.replace_job(idle("a")).await,
        client.add_job(idle("b")).await,
    ] {
        let refusal = refused.unwrap_err();
        assert!(matches!(refusal, SchedulerError::InvalidJob { .. }));
        assert!(message(refusal).contains("a client runs no code"));
    }
    let jobs = client.jobs(Query::all()).await?;
    let settings = Vec::from_iter(jobs.iter().map(|job| (job.max_concurrency, job.timeout)));
    assert_eq!(settings, [(Some(1), Some(HOUR))]);
    Ok(())
}

async fn a_declared_delay_keeps_its_time_at_the_next_start(fixture: &Fixture) -> Result {
    let mut times = Vec::new();
    for _ in 0..2 {
        let node = fixture
            .node([idle("a").trigger(Trigger::after(HOUR))])
            .await?;
        times.push(
            node.scheduler
                .trigger("a", "default")
                .await?
                .unwrap()
                .next_run,
        );
        node.host.stop().await?;
    }
    assert!(times[0].is_some() && times[0] == times[1], "{times:?}");
    Ok(())
}

#[cfg(unix)]
#[tokio::test]
async fn a_new_file_and_its_side_files_are_private_and_an_old_one_keeps_its_mode() -> Result {
    let _watchdog = crate::watchdog::start();
    use std::os::unix::fs::PermissionsExt;

    let fixture = Fixture::sqlite().await;
    let path = |name| fixture.folder.path().join(name);
    let mode = |name| path(name).metadata().unwrap().permissions().mode() & 0o777;
    let node = fixture.node([idle("a")]).await?;
    assert_eq!(
        ["jobs.db", "jobs.db-wal", "jobs.db-shm"].map(mode),
        [0o600; 3]
    );
    node.host.stop().await?;

    std::fs::set_permissions(path("jobs.db"), PermissionsExt::from_mode(0o660))?;
    let _node = fixture.node([idle("a")]).await?;
    assert_eq!(mode("jobs.db"), 0o660);
    Ok(())
}

#[tokio::test]
async fn a_relative_path_is_read_from_the_folder_given() -> Result {
    let _watchdog = crate::watchdog::start();
    let folder = tempfile::tempdir()?;
    let store = |url| Ok::<_, anyhow::Error>(Store::open(url)?.relative_to(folder.path()));
    Scheduler::client(store(" SQLite:my jöbs.db\r\n")?)?
        .overview()
        .await?;
    assert!(folder.path().join("my jöbs.db").exists());

    let lost = Scheduler::client(store("sqlite:nowhere/jobs.db")?)?;
    assert!(message(lost.overview().await.unwrap_err()).contains("nowhere\" does not exist"));
    std::fs::write(
        folder.path().join("notes.db"),
        "these are my notes".repeat(50),
    )?;
    let wrong = Scheduler::client(store("sqlite:notes.db")?)?;
    assert!(message(wrong.overview().await.unwrap_err()).contains("not a database"));
    Ok(())
}

#[test]
fn a_bad_url_is_refused_with_its_cause_and_without_its_password() {
    for (url, cause) in [
        ("", "write `memory`"),
        ("jobs.db", "write `memory`"),
        ("mysql://me:hunter2@127.0.0.1/db", "write `memory`"),
        ("sqlite:", "names no file"),
        ("sqlite::memory:", "names no file"),
        ("postgres://me:hunter2@127.0.0.1:port/db", "port"),
        ("postgres://me:12/hunter2@127.0.0.1/db", "%2F"),
        (
            "postgres://127.0.0.1/db?user=me&pasword=hunter2",
            "parameter 2",
        ),
    ] {
        let refusal = message(Store::open(url).unwrap_err());
        assert!(
            refusal.contains(cause) && !refusal.contains("hunter2"),
            "{url}: {refusal}"
        );
    }
    assert!(message(Store::default().lease(ms(5)).unwrap_err()).contains("1 s to an hour"));
}

#[tokio::test]
async fn a_server_that_hangs_up_fails_the_start_and_shows_no_password() -> Result {
    let _watchdog = crate::watchdog::start();
    let server = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let address = server.local_addr()?;
    tokio::spawn(async move { while server.accept().await.is_ok() {} });
    let store = Store::open(&format!("postgres://me:hunter2@{address}/shop"))?;
    let failure = Rig::new(store.clone()).start([]).await.unwrap_err();
    let shown = format!("{store:?} {failure:#} {failure:?}");
    assert!(shown.contains(&format!(
        "cannot open the PostgreSQL database \"shop\" at {address}"
    )));
    assert!(!shown.contains("hunter2"), "{shown}");
    Ok(())
}
