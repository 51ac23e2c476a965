//! The parameters of a PostgreSQL URL, and the variables that stand in for them.

use hostling::Result;
use hostling::scheduler::{Scheduler, Store};

use crate::fixture::Fixture;
use crate::support::{message, run_alone};

const URL: &str = "postgres://me:hunter2@127.0.0.1/db";

#[test]
fn a_parameter_that_cannot_be_honoured_is_refused_by_name() {
    for (query, cause) in [
        ("sslmode=verify-ca&sslrootcert=ca.pem", "use verify-full"),
        ("ssl-mode=VERIFY-CA", "use verify-full"),
        ("sslmode=require&sslrootcert=ca.pem", "`sslrootcert` to be"),
        ("sslmode=prefer&sslrootcert=system", "`sslrootcert` to be"),
        ("sslmode=prefer&sslrootcert=ca.pem", "`sslrootcert` to be"),
        ("sslrootcert=ca.pem", "`sslrootcert` to be"),
        ("sslmode=allow", "`sslmode` cannot be allow"),
        ("host=a,hunter2", "`host` must be one"),
        ("host=a%2Cb", "`host` must be one"),
        ("port=1,2", "`port` must be one"),
        ("service=hunter2", "`service` cannot"),
        ("sslmode=hunter2", "`sslmode` is none of"),
        ("channel_binding=require", "`channel_binding` cannot"),
        ("gssencmode=require", "`gssencmode` cannot"),
        ("sslcrl=hunter2", "`sslcrl` cannot"),
        ("target_session_attrs=standby", "read-write or primary"),
        ("connect_timeout=5s", "`connect_timeout` must be"),
        ("password=a#hunter2&sslmode=verify-full", "%23"),
    ] {
        let refusal = message(Store::open(&format!("{URL}?{query}")).unwrap_err());
        assert!(
            refusal.contains(cause) && !refusal.contains("hunter2"),
            "{query}: {refusal}"
        );
    }
}

#[test]
fn a_list_of_hosts_is_refused() {
    for hosts in ["a,b", "a:1,b:2", "[::1],[::2]"] {
        let refusal = message(Store::open(&format!("postgres://me@{hosts}/db")).unwrap_err());
        assert!(refusal.contains("`host` must be one"), "{refusal}");
    }
    Store::open("postgres://me:a,b@[::1]:1/db?hostaddr=%3A%3A1").unwrap();
}

#[test]
fn a_variable_that_cannot_be_honoured_is_refused_by_name() -> Result {
    if let Ok(name) = std::env::var("URL_TEST_VARIABLE") {
        let refusal = message(Store::open("postgres:///db").unwrap_err());
        assert!(refusal.contains(&format!("`{name}`")), "{refusal}");
        let overridden = Store::open(
            "postgres://127.0.0.1:1/db?sslmode=verify-full&channel_binding=prefer&hostaddr=::1\
            &ssl_min_protocol_version=TLSv1.2&sslnegotiation=postgres&target_session_attrs=any",
        );
        assert_eq!(overridden.is_ok(), name != "PGSERVICE");
        return Ok(());
    }
    for (name, value) in [
        ("PGSSLMODE", "verify_full"),
        ("PGSSLMODE", "verify-ca"),
        ("PGSSLMODE", "allow"),
        ("PGCHANNELBINDING", "require"),
        ("PGSSLROOTCERT", "ca.pem"),
        ("PGSERVICE", "production"),
        ("PGSSLMINPROTOCOLVERSION", "TLSv1.3"),
        ("PGSSLNEGOTIATION", "direct"),
        ("PGTARGETSESSIONATTRS", "standby"),
        ("PGPORT", "abc"),
        ("PGHOST", "a,b"),
        ("PGHOSTADDR", "abc"),
    ] {
        let test = "urls::a_variable_that_cannot_be_honoured_is_refused_by_name";
        run_alone(test, &[(name, value), ("URL_TEST_VARIABLE", name)])?;
    }
    Ok(())
}

#[tokio::test]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn the_parameters_of_hosted_databases_are_accepted() -> Result {
    let _watchdog = crate::watchdog::start();
    let url = Fixture::postgres().await.url;
    let query = "connect_timeout=60&channel_binding=prefer&target_session_attrs=read-write";
    let client = Fixture::at(format!("{url}&{query}")).client();
    assert_eq!(client.overview().await?.jobs, 0);
    Ok(())
}

#[tokio::test]
async fn a_silent_server_is_given_the_connect_timeout() -> Result {
    let _watchdog = crate::watchdog::start();
    let server = tokio::net::TcpListener::bind("127.0.0.1:0").await?;
    let url = format!(
        "postgres://me@{}/db?connect_timeout=1",
        server.local_addr()?
    );
    let client = Scheduler::client(Store::open(&url)?)?;
    let failure = message(client.overview().await.unwrap_err());
    assert!(failure.contains("`connect_timeout`, 1s"), "{failure}");
    Ok(())
}

#[tokio::test]
#[cfg(unix)]
#[ignore = "needs PostgreSQL: run scripts/test"]
async fn the_password_file_gives_its_first_match_if_it_is_private() -> Result {
    let _watchdog = crate::watchdog::start();
    use std::os::unix::fs::PermissionsExt;

    let Ok(file) = std::env::var("URL_TEST_FILE") else {
        let file = tempfile::NamedTempFile::new()?;
        let file = file.path().to_str().unwrap();
        let test = "urls::the_password_file_gives_its_first_match_if_it_is_private";
        return run_alone(test, &[("URL_TEST_FILE", file), ("PGPASSFILE", file)]);
    };
    let (server, role) = (Fixture::postgres().await, crate::fixture::unique_name());
    server
        .execute(&format!(
            r"CREATE ROLE {role} LOGIN SUPERUSER PASSWORD 'a:b\c'"
        ))
        .await;
    let url = format!(
        "postgres://{role}@{}",
        server.url.rsplit('@').next().unwrap()
    );
    let others =
        "#*:*:*:*:no\n*:*:no\nelsewhere:*:*:*:no\n*:1:*:*:no\n*:*:other:*:no\n*:*:*:other:no";
    std::fs::write(
        &file,
        format!("{others}\n*:*:*:{role}:a\\:b\\\\c\r\n*:*:*:*:no\n"),
    )?;
    Store::open(&url)?.migrate().await?;

    let refusal = async |url: &str| Store::open(url).unwrap().migrate().await.unwrap_err();
    assert_eq!(
        refusal(&url.replace('@', ":no@")).await.sqlstate(),
        Some("28P01")
    );
    std::fs::set_permissions(&file, PermissionsExt::from_mode(0o644))?;
    assert_eq!(refusal(&url).await.sqlstate(), Some("28P01"));
    Ok(())
}
