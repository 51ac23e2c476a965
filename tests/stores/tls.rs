//! A PostgreSQL that accepts only TLS, with a self-signed certificate.

use hostling::Result;
use hostling::scheduler::{Outcome, Scheduler, Store};
use hostling::sqlx::PgPool;

use crate::conformance::rig::{PATIENCE, idle};
use crate::fixture::Fixture;
use crate::server::Server;
use crate::support::{eventually, message, run_alone};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL and openssl: run scripts/test"]
async fn a_node_works_over_tls_and_checks_the_server_if_told_to() -> Result {
    let server = Server::start()?;
    server.tell("secure")?;
    let (url, folder) = (server.url()?, &server.folder);
    let verified = format!("{url}?sslmode=verify-full&sslrootcert={folder}/server.crt");
    for url in [
        url.clone(),
        format!("{url}?sslmode=require"),
        verified.clone(),
    ] {
        tokio::time::timeout(PATIENCE, run_and_listen(Fixture::at(url))).await??;
    }
    for (url, cause) in [
        (format!("{url}?sslmode=disable"), "pg_hba.conf"),
        (format!("{url}?sslmode=verify-full"), "UnknownIssuer"),
        (format!("{url}?sslrootcert=system"), "UnknownIssuer"),
        (verified.replace("server.crt", "missing"), "`sslrootcert`"),
        (
            verified.replace("127.0.0.1", "localhost"),
            "not valid for name",
        ),
    ] {
        let refusal = message(Fixture::at(url).client().overview().await.unwrap_err());
        assert!(refusal.contains(cause), "{refusal}");
    }
    Ok(())
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
#[ignore = "needs PostgreSQL and openssl: run scripts/test"]
async fn a_rotated_certificate_is_read_again() -> Result {
    let _watchdog = crate::watchdog::start();
    let server = Server::start()?;
    server.tell("secure")?;
    let (url, folder) = (server.url()?, &server.folder);
    let url = format!("{url}?sslmode=verify-full&sslrootcert={folder}/server.crt");
    let by_url = Scheduler::client(Store::open(&url)?)?;
    let by_pool = Scheduler::client(Store::from(PgPool::connect(&url).await?))?;
    for client in [by_url, by_pool] {
        client.overview().await?;
        server.tell("secure")?;
        assert_eq!(client.overview().await?.jobs, 0);
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs PostgreSQL and openssl: run scripts/test"]
async fn the_systems_authorities_can_be_asked_for() -> Result {
    let _watchdog = crate::watchdog::start();
    if let Ok(url) = std::env::var("TLS_TEST_URL") {
        assert_eq!(Fixture::at(url.clone()).client().overview().await?.jobs, 0);
        let misnamed = Fixture::at(url.replace("127.0.0.1", "localhost")).client();
        assert!(message(misnamed.overview().await.unwrap_err()).contains("not valid for name"));
        return Ok(());
    }
    let server = Server::start()?;
    server.tell("secure")?;
    let (url, file) = (server.url()?, format!("{}/server.crt", server.folder));
    let (test, trust) = (
        "tls::the_systems_authorities_can_be_asked_for",
        ("SSL_CERT_FILE", &*file),
    );
    run_alone(
        test,
        &[
            trust,
            ("TLS_TEST_URL", &format!("{url}?sslrootcert=system")),
        ],
    )?;
    run_alone(
        test,
        &[trust, ("TLS_TEST_URL", &url), ("PGSSLROOTCERT", "system")],
    )
}

async fn run_and_listen(fixture: Fixture) -> Result {
    let node = fixture.node([idle("a")]).await?;
    let run = fixture.client().enqueue("a").await?;
    assert_eq!(run.outcome().await?, Outcome::Succeeded);
    // Polling would hide a listener that cannot connect.
    let listeners = "SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'LISTEN%'";
    eventually(async || Ok(fixture.number(listeners).await > 0)).await?;
    Ok(node.host.stop().await?)
}
