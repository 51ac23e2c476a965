//! An axum server and a queue worker under one host.
//!
//! The worker is added first, so it stops last. On Ctrl-C the server finishes its requests, which
//! may still queue work, and only then does the worker empty the queue.
//!
//! ```text
//! cargo run --example web_and_worker      # LISTEN=127.0.0.1:0 picks a free port
//! curl -d ada@example.com http://127.0.0.1:3000/signups
//! ```

use std::time::Duration;

use axum::Router;
use axum::extract::State;
use axum::http::StatusCode;
use axum::routing::{get, post};
use hostling::{
    BackgroundService, CancellationToken, Cancelled, Host, Result, async_trait, service_fn,
};
use tokio::net::TcpListener;
use tokio::sync::mpsc;
use tokio::time::sleep;

struct Mailer {
    queue: mpsc::Receiver<String>,
}

#[async_trait]
impl BackgroundService for Mailer {
    async fn execute(&mut self, token: CancellationToken) -> Result<()> {
        while let Some(address) = token
            .run_until_cancelled(self.queue.recv())
            .await
            .ok_or(Cancelled)?
        {
            send_welcome(&address).await;
        }
        Ok(())
    }

    async fn stop(&mut self, _: CancellationToken) -> Result<()> {
        self.queue.close();
        while let Some(address) = self.queue.recv().await {
            send_welcome(&address).await;
        }
        Ok(())
    }
}

async fn send_welcome(address: &str) {
    sleep(Duration::from_millis(200)).await;
    println!("welcomed {address:?}");
}

async fn sign_up(State(queue): State<mpsc::Sender<String>>, address: String) -> StatusCode {
    println!("signing up {address:?}");
    sleep(Duration::from_millis(500)).await;
    match queue.send(address).await {
        Ok(()) => StatusCode::ACCEPTED,
        Err(_) => StatusCode::SERVICE_UNAVAILABLE,
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut host = Host::new();
    let (sender, queue) = mpsc::channel(50);

    let health = host.health();
    let readiness = || async move {
        match health.readiness().await.is_ok() {
            true => StatusCode::OK,
            false => StatusCode::SERVICE_UNAVAILABLE,
        }
    };
    let app = Router::new()
        .route("/signups", post(sign_up))
        .route("/readyz", get(readiness))
        .with_state(sender);

    let address = std::env::var("LISTEN").unwrap_or_else(|_| "127.0.0.1:3000".to_owned());
    let listener = TcpListener::bind(address).await?;
    println!("listening on {}", listener.local_addr()?);

    host.add_hosted_service(Mailer { queue });
    host.add_hosted_service(service_fn("web", |token| async move {
        let server = axum::serve(listener, app).with_graceful_shutdown(token.cancelled_owned());
        Ok(server.await?)
    }));
    host.run().await?;
    Ok(())
}
