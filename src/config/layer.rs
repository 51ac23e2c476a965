//! One source's part of a configuration.

use figment::value::{Dict, Map};
use figment::{Metadata, Profile, Provider};

use super::key::KeyPath;

/// The values of one file or variable.
pub(super) struct Layer {
    pub(super) origin: String,
    pub(super) values: Dict,
    pub(super) tables_in_order: Vec<KeyPath>,
}

impl Provider for Layer {
    fn metadata(&self) -> Metadata {
        Metadata::named(self.origin.clone())
    }

    fn data(&self) -> figment::Result<Map<Profile, Dict>> {
        Ok(Profile::Default.collect(self.values.clone()))
    }
}
