//! What a database store is opened with.

use std::path::PathBuf;
use std::time::Duration;

#[derive(Clone, Debug)]
pub(crate) struct Settings {
    pub(crate) folder: PathBuf,
    pub(crate) may_create: bool,
    pub(crate) may_migrate: bool,
    pub(crate) lease: Duration,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            folder: PathBuf::new(),
            may_create: true,
            may_migrate: true,
            lease: Duration::from_secs(10),
        }
    }
}
