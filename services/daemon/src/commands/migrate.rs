//! `hostling migrate`.

use std::io::Write;

use hostling::config::Config;
use hostling::{Host, Result};

use super::manage::{database, runtime};

pub fn migrate(config: &Config, out: &mut impl Write) -> Result {
    let store = database(config)?;
    // The log tells whether the store was created or upgraded, and where.
    Host::new().init_logging();
    runtime()?.block_on(store.migrate())?;
    Ok(writeln!(out, "The store is up to date.")?)
}
