//! A PostgreSQL store whose surroundings have changed: its search path, a publication, or its sequences.

use hostling::Result;
use hostling::scheduler::{JobSpec, Query, RunRequest, Scheduler, Trigger};

use crate::conformance::rig::{HOUR, PATIENCE, idle};
use crate::fixture::{Fixture, shared_server, unique_name};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn a_schema_named_after_the_user_does_not_hide_the_store() -> Result {
    let _watchdog = crate::watchdog::start();
    let (server, database) = (Fixture::at(shared_server()), unique_name());
    server.execute(&format!("CREATE DATABASE {database}")).await;
    let fixture = Fixture::at(format!("{}?dbname={database}", server.url));
    let node = fixture.node([idle("a")]).await?;
    node.scheduler.pause("a").await?;
    node.host.stop().await?;

    fixture
        .execute("CREATE SCHEMA AUTHORIZATION CURRENT_USER")
        .await;
    let node = fixture.node([idle("a")]).await?;
    assert!(node.scheduler.job("a").await?.unwrap().paused);
    let tables = "SELECT count(*) FROM pg_tables WHERE schemaname = current_user";
    assert_eq!(fixture.number(tables).await, 0);
    Ok(node.host.stop().await?)
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn a_store_whose_tables_are_published_keeps_working() -> Result {
    let _watchdog = crate::watchdog::start();
    let (server, database) = (Fixture::at(shared_server()), unique_name());
    server.execute(&format!("CREATE DATABASE {database}")).await;
    let fixture = Fixture::at(format!("{}?dbname={database}", server.url));
    (fixture.execute("CREATE PUBLICATION everything FOR ALL TABLES")).await;
    let node = fixture.node([idle("a")]).await?;
    let run = node
        .scheduler
        .enqueue(RunRequest::new("a").partition("p"))
        .await?;
    assert!(run.outcome().await?.is_success());
    node.host.stop().await?;
    // PostgreSQL refuses this for a published table whose rows it cannot identify.
    let delete = "DO $$ DECLARE name text; BEGIN
        FOR name IN SELECT tablename FROM pg_publication_tables LOOP
            EXECUTE format('DELETE FROM %I', name);
        END LOOP; END $$";
    fixture.execute(delete).await;
    Ok(())
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn sequences_that_are_behind_at_the_start_give_no_id_twice() -> Result {
    let _watchdog = crate::watchdog::start();
    let fixture = Fixture::postgres().await;
    rewind_sequences(&fixture, &fixture.client(), async || fixture.client()).await
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn sequences_that_are_behind_after_a_reconnection_give_no_id_twice() -> Result {
    let (fixture, name) = (Fixture::postgres().await, unique_name());
    let client = Fixture::at(format!("{}&application_name={name}", fixture.url)).client();
    let its_own = format!("FROM pg_stat_activity WHERE application_name = '{name}'");
    let reconnect = async || {
        fixture
            .execute(&format!("SELECT pg_terminate_backend(pid) {its_own}"))
            .await;
        fixture
            .until(&format!("NOT EXISTS (SELECT {its_own})"))
            .await
            .unwrap();
        client.clone()
    };
    tokio::time::timeout(PATIENCE, rewind_sequences(&fixture, &client, reconnect)).await?
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn a_role_that_cannot_move_the_sequences_on_is_told_what_it_needs() -> Result {
    let _watchdog = crate::watchdog::start();
    let (fixture, role) = (Fixture::postgres().await, unique_name());
    let schema = fixture.url.rsplit('=').next().unwrap();
    fixture
        .client()
        .add_job(JobSpec::for_handler("a", "a"))
        .await?;
    let script = format!(
        "CREATE ROLE {role}; GRANT USAGE ON SCHEMA {schema} TO {role};
        GRANT ALL ON ALL TABLES IN SCHEMA {schema} TO {role};
        GRANT USAGE, SELECT ON ALL SEQUENCES IN SCHEMA {schema} TO {role};
        SELECT setval('hostling_other_ids', 1, false)"
    );
    fixture.execute(&script).await;
    let client = Fixture::at(format!("{}&options[role]={role}", fixture.url)).client();
    let error = client.overview().await.unwrap_err();
    assert_eq!(error.sqlstate(), Some("42501"));
    let error = crate::support::message(error);
    assert!(
        error.contains("are behind") && error.contains("UPDATE"),
        "{error}"
    );

    let grant = format!("GRANT UPDATE ON ALL SEQUENCES IN SCHEMA {schema} TO {role}");
    fixture.execute(&grant).await;
    assert_eq!(client.overview().await?.jobs, 1);
    Ok(())
}

/// Leaves the sequences as logical replication does, between `before` and `after`.
async fn rewind_sequences(
    fixture: &Fixture,
    before: &Scheduler,
    after: impl AsyncFnOnce() -> Scheduler,
) -> Result {
    let job = |key| JobSpec::for_handler(key, "a").trigger(Trigger::every(HOUR));
    before.add_job(job("a")).await?;
    before.add_job(job("b")).await?;
    let old_run = before.enqueue("a").await?.id();
    let rewind = "SELECT setval(oid, 1, false) FROM pg_class
        WHERE relkind = 'S' AND relnamespace = current_schema()::regnamespace";
    fixture.execute(rewind).await;

    let client = after().await;
    for name in ["x", "y", "z"] {
        client
            .add_trigger("b", Trigger::every(HOUR).name(name))
            .await?;
    }
    client.add_job(job("c")).await?;
    let jobs = client.jobs(Query::all()).await?;
    assert_eq!(
        Vec::from_iter(jobs.iter().map(|job| job.triggers)),
        [1, 4, 1]
    );
    assert!(client.enqueue("b").await?.id() > old_run);
    Ok(())
}
