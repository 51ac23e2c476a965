//! The smallest useful program: a loop whose sleep ends at once on Ctrl-C.

use std::time::Duration;

use hostling::{BackgroundService, CancellationToken, Host, Result, async_trait};
use tokio::time::sleep;

struct Worker;

#[async_trait]
impl BackgroundService for Worker {
    async fn execute(&mut self, token: CancellationToken) -> Result<()> {
        while !token.is_cancelled() {
            println!("working at {}", hostling::jiff::Timestamp::now());
            token
                .run_until_cancelled(sleep(Duration::from_secs(5)))
                .await;
        }
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut host = Host::new();
    host.add_hosted_service(Worker);
    host.run().await?;
    Ok(())
}
