//! A back end as two programs that share a store, with no table of its own: a reminder that is set
//! in a transaction and moved, webhooks limited for each customer, a debounced re-index, and an
//! import that fans out and sums up. Either may start first, and there may be several of each.
//!
//! ```text
//! cargo run --example back_end -- web       # LISTEN=127.0.0.1:0 picks a free port
//! cargo run --example back_end -- worker
//!
//! curl -d 3600 localhost:3000/users/ada/reminders      # prints the reminder's id
//! curl -d 5 localhost:3000/reminders/1                 # moves it to 5 s from now
//! curl -d paid localhost:3000/customers/acme/events
//! curl -d 'new text' localhost:3000/documents/7
//! curl -d '1 2 3 4 5' localhost:3000/imports           # prints the sum
//! ```

mod jobs;
mod trace;
mod web;

use hostling::anyhow::bail;
use hostling::scheduler::{Scheduler, Store};
use hostling::sqlx::SqlitePool;
use hostling::{Host, HttpService, Result};

const DATABASE: &str = "sqlite:back_end.db";

#[tokio::main]
async fn main() -> Result {
    let (mut host, store) = (Host::new(), Store::open(DATABASE)?);
    match std::env::args().nth(1).as_deref() {
        Some("web") => {
            store.migrate().await?;
            let scheduler = Scheduler::client(store)?;
            trace::carry_out_of_requests(&scheduler);
            let app = web::router(SqlitePool::connect(DATABASE).await?, scheduler);
            let address = std::env::var("LISTEN").unwrap_or_else(|_| "127.0.0.1:3000".into());
            host.add_hosted_service(HttpService::new(address, app));
        }
        Some("worker") => {
            let scheduler = host.store(store)?.scheduler();
            trace::carry_out_of_requests(&scheduler);
            trace::carry_into_runs(&scheduler);
            for job in jobs::all() {
                scheduler.add_job(job).await?;
            }
        }
        _ => bail!("say `web` or `worker`"),
    }
    Ok(host.run().await?)
}
