//! A job as its runs see it.

use std::sync::{Arc, LazyLock};

use super::key::JobKey;
use super::policy::JobSettings;
use crate::scheduler::model::data::map::JobData;

/// A snapshot: a change makes a new one, and runs that have begun keep the old.
#[derive(Clone, Debug)]
pub(crate) struct JobDefinition {
    pub(crate) key: JobKey,
    pub(crate) settings: Arc<JobSettings>,
    /// What runs have saved. It is kept apart so that it outlives a change of the settings.
    pub(crate) saved: JobData,
    /// A built-in service starts and stops it, so it does not wait for the host to start.
    pub(crate) has_service: bool,
}

impl JobDefinition {
    /// With the default settings.
    pub(crate) fn plain(key: JobKey) -> Self {
        static PLAIN: LazyLock<Arc<JobSettings>> = LazyLock::new(Arc::default);
        Self {
            key,
            settings: PLAIN.clone(),
            saved: JobData::new(),
            has_service: false,
        }
    }

    pub(crate) fn data(&self) -> JobData {
        let mut data = self.settings.data.clone();
        data.overlay(&self.saved);
        data
    }
}
