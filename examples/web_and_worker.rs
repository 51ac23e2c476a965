//! An axum server, the tasks that its handlers spawn, and a worker, under one host.
//!
//! On Ctrl-C the server finishes its requests, which may still spawn tasks, and only then are the
//! tasks awaited. The worker needs neither, so it starts and stops beside them.
//!
//! ```text
//! cargo run --example web_and_worker      # LISTEN=127.0.0.1:0 picks a free port
//! curl -d ada@example.com http://127.0.0.1:3000/signups
//! ```

use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::post;
use hostling::{CancellationToken, Host, HttpService, Result, Tasks, service_fn};
use tokio::time::sleep;

async fn sign_up(State(mail): State<Tasks>, address: String) -> StatusCode {
    println!("signing up {address:?}");
    sleep(Duration::from_millis(500)).await;
    match mail.spawn(|_| send_welcome(address)) {
        Ok(()) => StatusCode::ACCEPTED,
        Err(_) => StatusCode::SERVICE_UNAVAILABLE,
    }
}

async fn send_welcome(address: String) -> Result<()> {
    sleep(Duration::from_millis(200)).await;
    println!("welcomed {address:?}");
    Ok(())
}

async fn sweep(token: CancellationToken) -> Result<()> {
    let mut ticks = tokio::time::interval(Duration::from_secs(60));
    while token.run_until_cancelled(ticks.tick()).await.is_some() {
        println!("sweeping unconfirmed sign-ups");
    }
    Ok(())
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut host = Host::new();
    let mail = Tasks::bounded(50);
    let app = Router::new()
        .route("/signups", post(sign_up))
        .merge(host.health().probes())
        .with_state(mail.clone());
    let address = std::env::var("LISTEN").unwrap_or_else(|_| "127.0.0.1:3000".to_owned());

    host.add_hosted_service(mail).name("mail");
    host.add_hosted_service(HttpService::new(address, app))
        .depends_on(["mail"]);
    host.add_hosted_service(service_fn("sweeper", sweep))
        .independent();
    Ok(host.run().await?)
}
