//! The smallest useful program: a loop whose sleep ends at once on Ctrl-C.

use std::time::Duration;

use hostling::{BackgroundService, CancellationToken, Cancelled, Host, Result, async_trait};
use tokio::time::interval;

struct Worker;

#[async_trait]
impl BackgroundService for Worker {
    async fn execute(&mut self, token: CancellationToken) -> Result<()> {
        let mut ticks = interval(Duration::from_secs(5));
        loop {
            token
                .run_until_cancelled(ticks.tick())
                .await
                .ok_or(Cancelled)?;
            println!("working at {}", hostling::jiff::Timestamp::now());
        }
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut host = Host::new();
    host.add_hosted_service(Worker);
    host.run().await?;
    Ok(())
}
