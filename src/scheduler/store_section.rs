//! The `[store]` section of a configuration.

use std::time::Duration;

use serde::Deserialize;

use super::store::choice::Store;
use crate::config::error::ConfigError;
use crate::config::layered::Config;

#[derive(Deserialize)]
struct Section {
    url: String,
    lease: Option<Duration>,
}

impl Store {
    /// The store that `[store]` names with `url` and `lease`, or memory if there is no such section.
    /// A relative SQLite path starts from the configuration's folder. It connects to nothing.
    ///
    /// ```no_run
    /// use hostling::Host;
    /// use hostling::scheduler::Store;
    ///
    /// let mut host = Host::from_config("config")?;
    /// host.store(Store::from_config(&host.config())?)?;
    /// # hostling::Result::<()>::Ok(())
    /// ```
    pub fn from_config(config: &Config) -> Result<Self, ConfigError> {
        let Some(Section { url, lease }) = config.section("store")? else {
            return Ok(Self::default());
        };
        let mut store = Self::open(&url).map_err(|error| config.error("store.url", error))?;
        if let Some(lease) = lease {
            let leased = store.lease(lease);
            store = leased.map_err(|error| config.error("store.lease", error))?;
        }
        Ok(match config.folder() {
            Some(folder) => store.relative_to(folder),
            None => store,
        })
    }
}
