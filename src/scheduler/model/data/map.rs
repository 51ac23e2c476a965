//! Named values, laid over one another key by key.

use std::fmt;
use std::sync::{Arc, LazyLock};

use serde::de::{DeserializeOwned, Error};
use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Map, Value};

use super::error::DataError;
use super::lenient::Lenient;

pub(crate) const MAX_DATA_BYTES: usize = 1 << 20;
const MAX_DEPTH: usize = 64;
/// The key of typed arguments that are not a struct or a map.
const SOLE_ARGUMENT: &str = "$";

/// The named values that a job, a trigger or a run carries: a JSON object that is cheap to clone.
///
/// Reading is lenient where nothing is lost: `"50"` and `50` both read as a number or as text,
/// and `50.0` as an integer. Each piece of data may take 1 MiB as JSON and nest 64 deep.
///
/// ```
/// use hostling::scheduler::JobData;
///
/// let data = JobData::new().with("batch-size", "50");
/// assert_eq!(data.require::<u32>("batch-size")?, 50);
/// assert_eq!(data.get::<u32>("retries")?, None);
/// # hostling::Result::<()>::Ok(())
/// ```
#[derive(Clone, Default, PartialEq, Eq)]
pub struct JobData(Option<Arc<Content>>);

#[derive(Clone, Default, PartialEq, Eq)]
struct Content {
    entries: Map<String, Value>,
    /// Why a builder could not convert its input. `check` reports it, so no run sees it.
    refusal: Option<Box<DataError>>,
}

impl JobData {
    /// No data.
    pub const fn new() -> Self {
        Self(None)
    }

    /// The fields of a struct, or the entries of a map or JSON object.
    pub fn from_value(value: impl Serialize) -> Result<Self, DataError> {
        Self::from_json(serde_json::to_value(value).map_err(DataError::custom)?)
    }

    pub(crate) fn of_args(args: &impl Serialize) -> Self {
        match serde_json::to_value(args) {
            Ok(Value::Object(entries)) => entries.into(),
            Ok(other) => Self::new().with(SOLE_ARGUMENT, other),
            Err(error) => Self::refused(DataError::custom(error)),
        }
    }

    pub(crate) fn to_args<T: DeserializeOwned>(&self) -> Result<T, DataError> {
        match self.entries().get(SOLE_ARGUMENT) {
            Some(sole) => T::deserialize(Lenient::from(sole)),
            None => self.parse(),
        }
    }

    pub(super) fn from_json(value: Value) -> Result<Self, DataError> {
        match value {
            Value::Object(entries) => Ok(entries.into()),
            _ => Err(DataError::custom(
                "expected a struct, a map or a JSON object",
            )),
        }
    }

    /// This data with one key added or replaced.
    #[must_use]
    pub fn with(mut self, key: impl Into<String>, value: impl Into<Value>) -> Self {
        self.insert(key.into(), value.into());
        self
    }

    /// The value of `key`, or `None` if it is missing or null.
    pub fn get<T: DeserializeOwned>(&self, key: &str) -> Result<Option<T>, DataError> {
        let value = self.entries().get(key).unwrap_or(&Value::Null);
        Option::deserialize(Lenient::from(value)).map_err(|error| error.under(key))
    }

    /// The value of `key`, which must be there.
    pub fn require<T: DeserializeOwned>(&self, key: &str) -> Result<T, DataError> {
        self.get(key)?.ok_or_else(|| {
            let keys: Vec<_> = self.entries().keys().take(20).collect();
            DataError::custom(format_args!("it has no value; the keys are {keys:?}")).under(key)
        })
    }

    /// All the data as one serde type.
    pub fn parse<T: DeserializeOwned>(&self) -> Result<T, DataError> {
        T::deserialize(Lenient::Object(self.entries()))
    }

    /// Whether there are no keys.
    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// A placeholder for input that could not be converted. [`check`](Self::check) reports the error.
    pub(super) fn refused(error: DataError) -> Self {
        Self(Some(Arc::new(Content {
            entries: Map::new(),
            refusal: Some(Box::new(error)),
        })))
    }

    pub(crate) fn insert(&mut self, key: String, value: Value) {
        let content = Arc::make_mut(self.0.get_or_insert_default());
        content.entries.insert(key, value);
    }

    pub(super) fn remove(&mut self, key: &str) {
        let mut entries = self.entries().clone();
        entries.remove(key);
        *self = entries.into();
    }

    pub(crate) fn text(&self, key: &str) -> Option<&str> {
        self.entries().get(key)?.as_str()
    }

    /// The data as JSON, unless there is none.
    pub(crate) fn encode(&self) -> Option<String> {
        let json = || serde_json::to_string(self).expect("its keys are text");
        (!self.is_empty()).then(json)
    }

    /// Lays `top` over this data, key by key.
    pub(crate) fn overlay(&mut self, top: &Self) {
        match (&mut self.0, &top.0) {
            (Some(base), Some(top)) => {
                let base = Arc::make_mut(base);
                base.entries.extend(top.entries.clone());
                base.refusal = base.refusal.take().or_else(|| top.refusal.clone());
            }
            (base @ None, top) => base.clone_from(top),
            (Some(_), None) => {}
        }
    }

    pub(crate) fn check(&self) -> Result<(), DataError> {
        let Some(Content { entries, refusal }) = self.0.as_deref() else {
            return Ok(());
        };
        if let Some(error) = refusal {
            return Err(DataError::clone(error));
        }
        // Check the depth before the size, because writing JSON recurses.
        for (key, value) in entries {
            check_depth(value).map_err(|error| error.under(key))?;
        }
        check_size(entries)
    }

    fn entries(&self) -> &Map<String, Value> {
        static EMPTY: LazyLock<Map<String, Value>> = LazyLock::new(Map::new);
        self.0.as_deref().map_or_else(|| &*EMPTY, |it| &it.entries)
    }
}

/// Checks a value against the depth and size limits of job data.
pub(crate) fn check_value(value: &Value) -> Result<(), DataError> {
    check_depth(value).and_then(|()| check_size(value))
}

fn check_depth(value: &Value) -> Result<(), DataError> {
    let problem = format_args!("it nests more than {MAX_DEPTH} deep");
    match exceeds(value, MAX_DEPTH) {
        true => Err(DataError::custom(problem)),
        false => Ok(()),
    }
}

fn check_size(value: &impl Serialize) -> Result<(), DataError> {
    serde_json::to_writer(Budget(MAX_DATA_BYTES), value)
        .map_err(|_| DataError::custom("it takes more than 1 MiB as JSON"))
}

fn exceeds(value: &Value, depth: usize) -> bool {
    let too_deep = |inner| exceeds(inner, depth - 1);
    match value {
        Value::Array(items) => depth == 0 || items.iter().any(too_deep),
        Value::Object(entries) => depth == 0 || entries.values().any(too_deep),
        _ => false,
    }
}

/// A writer that keeps nothing, and fails once it has been given that many bytes.
struct Budget(usize);

impl std::io::Write for Budget {
    fn write(&mut self, bytes: &[u8]) -> std::io::Result<usize> {
        self.0 = (self.0.checked_sub(bytes.len())).ok_or(std::io::ErrorKind::StorageFull)?;
        Ok(bytes.len())
    }

    fn flush(&mut self) -> std::io::Result<()> {
        Ok(())
    }
}

impl From<Map<String, Value>> for JobData {
    fn from(entries: Map<String, Value>) -> Self {
        let refusal = None;
        Self((!entries.is_empty()).then(|| Arc::new(Content { entries, refusal })))
    }
}

impl<K: Into<String>, V: Into<Value>, const N: usize> From<[(K, V); N]> for JobData {
    fn from(entries: [(K, V); N]) -> Self {
        (entries.into_iter()).fold(Self::new(), |data, (key, value)| data.with(key, value))
    }
}

/// The data as JSON.
impl fmt::Display for JobData {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&serde_json::to_string(self).map_err(|_| fmt::Error)?)
    }
}

impl fmt::Debug for JobData {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl Serialize for JobData {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.entries().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for JobData {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Map::deserialize(deserializer).map(Self::from)
    }
}
