//! `hostling migrate`.

use std::io::Write;

use hostling::config::Config;
use hostling::scheduler::Store;
use hostling::{Host, Result};

pub async fn migrate(config: &Config, out: &mut impl Write) -> Result {
    let store = Store::from_config(config)?;
    if !store.is_durable() {
        let problem =
            "a memory store has no tables; set `url = \"sqlite:hostling.db\"` under [store]";
        return Err(config.error("store", problem).into());
    }
    // The log tells whether the store was created or upgraded, and where.
    Host::new().init_logging();
    store.migrate().await?;
    Ok(writeln!(out, "The store is up to date.")?)
}
