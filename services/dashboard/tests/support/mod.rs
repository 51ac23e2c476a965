//! Hosts with a dashboard on a free port, and jobs to put in them.

use std::net::{SocketAddr, TcpListener};
use std::time::Duration;

use hostling::Host;
use hostling::scheduler::JobSpec;
use hostling_dashboard::{Dashboard, Token};

pub const TOKEN: &str = "correct-horse-battery-staple";

/// Long enough for a loaded machine. It is only ever used up by a test that fails.
pub const PATIENCE: Duration = Duration::from_secs(60);

pub const HOUR: Duration = Duration::from_hours(1);

pub fn token() -> Token {
    TOKEN.parse().unwrap()
}

pub fn listener() -> (TcpListener, SocketAddr) {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    (listener, address)
}

/// A host that has yet to be started, and where its dashboard will be.
pub fn host_with(configure: impl FnOnce(Dashboard) -> Dashboard) -> (Host, SocketAddr) {
    let (listener, address) = listener();
    let mut host = Host::new();
    host.add_hosted_service(configure(Dashboard::from_listener(listener).unwrap()));
    (host, address)
}

pub async fn started_host(jobs: impl IntoIterator<Item = JobSpec>) -> (Host, SocketAddr) {
    let (mut host, address) = host_with(|dashboard| dashboard.token(token()));
    for job in jobs {
        host.scheduler().add_job(job).await.unwrap();
    }
    host.start().await.unwrap();
    (host, address)
}

pub fn idle_job(key: &str) -> JobSpec {
    JobSpec::new(key, |_| async { Ok(()) })
}

/// Writes its data as output, and fails with the `error` in it, if there is one.
pub fn echo_job(key: &str) -> JobSpec {
    JobSpec::new(key, |ctx| async move {
        ctx.write_output(&ctx.data().to_string());
        match ctx.data().get::<String>("error")? {
            Some(error) => anyhow::bail!(error),
            None => Ok(()),
        }
    })
}

/// Goes on until it is asked to stop.
pub fn endless_job(key: &str) -> JobSpec {
    JobSpec::new(key, |ctx| async move {
        ctx.token().cancelled().await;
        Err(hostling::Cancelled.into())
    })
}

/// Serves an application of the test's own.
pub fn serve(app: axum::Router) -> SocketAddr {
    let (listener, address) = listener();
    listener.set_nonblocking(true).unwrap();
    let listener = tokio::net::TcpListener::from_std(listener).unwrap();
    tokio::spawn(async { axum::serve(listener, app).await });
    address
}

pub async fn eventually(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    let waiting = async {
        while !holds().await {
            tokio::time::sleep(Duration::from_millis(20)).await;
        }
    };
    let outcome = tokio::time::timeout(PATIENCE, waiting).await;
    assert!(outcome.is_ok(), "gave up waiting until {what}");
}
