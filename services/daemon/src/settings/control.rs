//! `[control]`.

use std::path::PathBuf;

use hostling::config::{Config, ConfigError};
use serde::Deserialize;

/// Where the daemons of one configuration have their sockets.
#[derive(PartialEq)]
pub struct ControlSettings {
    pub folder: PathBuf,
    /// Whether the configuration names the folder.
    pub is_chosen: bool,
}

#[derive(Deserialize)]
struct Section {
    folder: Option<PathBuf>,
}

impl ControlSettings {
    pub fn read(config: &Config) -> Result<Self, ConfigError> {
        let Section { folder } = config.section("control")?;
        // Named for the file, since a folder can hold several that are each a configuration.
        let file = config.files().first().and_then(|file| file.file_stem());
        let default = format!(".hostling-{}", file.unwrap_or_default().display());
        let base = PathBuf::from_iter(config.folder());
        Ok(Self {
            is_chosen: folder.is_some(),
            folder: base.join(folder.unwrap_or(default.into())),
        })
    }
}
