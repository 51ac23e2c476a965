//! `[store]`.

use std::time::Duration;

use hostling::config::{Config, ConfigError};
use hostling::scheduler::Store;
use serde::Deserialize;

#[derive(Clone, PartialEq, Deserialize)]
struct Section {
    url: String,
    lease: Option<Duration>,
}

#[derive(Clone)]
pub struct StoreSettings {
    /// Kept only to notice a change. It may hold a password.
    section: Option<Section>,
    pub store: Store,
}

impl StoreSettings {
    /// Checks the URL, and connects to nothing.
    pub fn read(config: &Config) -> Result<Self, ConfigError> {
        let section: Option<Section> = config.section("store")?;
        let mut store = Store::default();
        if let Some(Section { url, lease }) = &section {
            store = Store::open(url).map_err(|error| config.error("store.url", error))?;
            if let Some(lease) = lease {
                let leased = store.lease(*lease);
                store = leased.map_err(|error| config.error("store.lease", error))?;
            }
        }
        if let Some(folder) = config.folder() {
            store = store.relative_to(folder);
        }
        Ok(Self { section, store })
    }
}

impl PartialEq for StoreSettings {
    fn eq(&self, other: &Self) -> bool {
        self.section == other.section
    }
}
