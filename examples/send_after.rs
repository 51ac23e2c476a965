//! A service that sends itself a tick every 10 seconds, and prints the time. Ctrl-C stops it.

use std::time::Duration;

use hostling::jiff::Timestamp;
use hostling::mailbox::{Address, Mailbox, MailboxService};
use hostling::{Host, Result, async_trait};

const PERIOD: Duration = Duration::from_secs(10);

struct Tick;

#[derive(Default)]
struct Ticker {
    ticks: u64,
}

#[async_trait]
impl MailboxService for Ticker {
    type Message = Tick;

    async fn init(&mut self, me: &Address<Tick>) -> Result<()> {
        Ok(me.send(Tick).await?)
    }

    async fn handle(&mut self, _: Tick, me: &Address<Tick>) -> Result<()> {
        self.ticks += 1;
        println!("tick {} at {:.3}", self.ticks, Timestamp::now());
        me.send_after(Tick, PERIOD);
        Ok(())
    }

    async fn terminate(&mut self) -> Result<()> {
        println!("stopped after tick {}", self.ticks);
        Ok(())
    }
}

#[tokio::main]
async fn main() -> Result<()> {
    let mut host = Host::new();
    host.add_hosted_service(Mailbox::new().serve(Ticker::default()));
    Ok(host.run().await?)
}
