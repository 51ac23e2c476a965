//! `[store]`.

use hostling::config::{Config, ConfigError};
use hostling::scheduler::Store;
use serde::Deserialize;

#[derive(Deserialize)]
struct Section {
    url: String,
}

#[derive(Clone)]
pub struct StoreSettings {
    /// Kept only to notice a change. It may hold a password.
    url: Option<String>,
    pub store: Store,
}

impl StoreSettings {
    /// Checks the URL, and connects to nothing.
    pub fn read(config: &Config) -> Result<Self, ConfigError> {
        let url = config.section::<Option<Section>>("store")?.map(|s| s.url);
        let mut store = match &url {
            Some(url) => Store::open(url).map_err(|error| config.error("store.url", error))?,
            None => Store::default(),
        };
        if let Some(folder) = config.folder() {
            store = store.relative_to(folder);
        }
        Ok(Self { url, store })
    }
}

impl PartialEq for StoreSettings {
    fn eq(&self, other: &Self) -> bool {
        self.url == other.url
    }
}
