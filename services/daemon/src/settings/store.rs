//! `[store]`.

use hostling::config::{Config, ConfigError};
use hostling::scheduler::Store;

#[derive(Clone)]
pub struct StoreSettings {
    /// Kept only to notice a change. It may hold a password.
    section: Option<serde_json::Value>,
    pub store: Store,
}

impl StoreSettings {
    /// Checks the URL, and connects to nothing.
    pub fn read(config: &Config) -> Result<Self, ConfigError> {
        Ok(Self {
            store: Store::from_config(config)?,
            section: config.section("store")?,
        })
    }
}

impl PartialEq for StoreSettings {
    fn eq(&self, other: &Self) -> bool {
        self.section == other.section
    }
}
