//! What a run is given by its trigger or request.

use serde::{Deserialize, Serialize};

use crate::scheduler::model::data::map::{JobData, MAX_DATA_BYTES};

const MAX_META_BYTES: usize = 8 << 10;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Input {
    pub(crate) data: JobData,
    pub(crate) meta: JobData,
}

impl Input {
    /// The greatest length that [`encode`](Self::encode) can return.
    #[cfg_attr(not(any(feature = "sqlite", feature = "postgres")), expect(dead_code))]
    pub(crate) const MAX_BYTES: usize = MAX_DATA_BYTES + MAX_META_BYTES + "[,]".len();

    pub(crate) fn is_empty(&self) -> bool {
        self.data.is_empty() && self.meta.is_empty()
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        self.data.check().map_err(|error| error.to_string())?;
        match self.meta.encode().map_or(0, |json| json.len()) {
            ..=MAX_META_BYTES => Ok(()),
            _ => Err("its meta takes more than 8 KiB as JSON".into()),
        }
    }

    /// The data as a JSON object or, if there is meta, both as an array.
    pub(crate) fn encode(&self) -> Option<String> {
        match self.meta.is_empty() {
            true => self.data.encode(),
            false => Some(format!("[{},{}]", self.data, self.meta)),
        }
    }

    pub(crate) fn decode(json: Option<&str>) -> serde_json::Result<Self> {
        match json {
            None => Ok(Self::default()),
            Some(both) if both.starts_with('[') => serde_json::from_str(both),
            Some(data) => serde_json::from_str::<JobData>(data).map(Self::from),
        }
    }
}

impl From<JobData> for Input {
    fn from(data: JobData) -> Self {
        let meta = JobData::new();
        Self { data, meta }
    }
}
