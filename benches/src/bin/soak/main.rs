//! Long runs, to show that what hostling holds stays flat. Each takes ten minutes by default.
//!
//! - `benches/run soak [MINUTES] [STORE_URL]`: one process, on a temporary SQLite file by default.
//! - `benches/run soak cluster [MINUTES]`: workers that get killed, on a far PostgreSQL.

mod audit;
mod cluster;
mod jobs;
mod process;

use std::time::Duration;

use hostling::Result;
use hostling_benches::queue::far;

fn main() -> Result {
    let arguments: Vec<String> = std::env::args().skip(1).collect();
    let arguments: Vec<&str> = arguments.iter().map(String::as_str).collect();
    let minutes = |given: &[&str]| given.first().map_or(Ok(10), |it| it.parse());
    match &arguments[..] {
        ["worker", url] => jobs::work(url),
        ["cluster", rest @ ..] => {
            let minutes = minutes(rest)?;
            far(async |route| cluster::soak(minutes, route).await)
        }
        rest => process::soak(minutes(rest)?, rest.get(1).unwrap_or(&"sqlite:soak.db")),
    }
}

fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}
