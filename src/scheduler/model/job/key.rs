//! What a job is called.

use std::borrow::Borrow;
use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use crate::scheduler::model::name::check_name;

/// A job's name, after its group and a slash if it has one.
///
/// Whatever takes a key also takes its text. It may be 255 bytes long.
///
/// ```
/// use hostling::scheduler::JobKey;
///
/// let key = JobKey::from("reports/daily");
/// assert_eq!((key.group(), key.name()), (Some("reports"), "daily"));
/// ```
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct JobKey(Arc<str>);

impl JobKey {
    /// What stands before the first slash.
    pub fn group(&self) -> Option<&str> {
        Some(self.0.split_once('/')?.0)
    }

    /// The key without its group.
    pub fn name(&self) -> &str {
        self.0.split_once('/').map_or(&self.0, |(_, name)| name)
    }

    /// The whole key.
    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub(crate) fn check(&self) -> Result<(), String> {
        check_name("key", self.as_str())?;
        check_name("name", self.name())?;
        (self.group()).map_or(Ok(()), |group| check_name("group", group))
    }
}

impl From<&str> for JobKey {
    fn from(key: &str) -> Self {
        Self(key.into())
    }
}

impl From<String> for JobKey {
    fn from(key: String) -> Self {
        Self(key.into())
    }
}

impl From<&String> for JobKey {
    fn from(key: &String) -> Self {
        key.as_str().into()
    }
}

impl From<&JobKey> for JobKey {
    fn from(key: &JobKey) -> Self {
        key.clone()
    }
}

impl Borrow<str> for JobKey {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl PartialEq<&str> for JobKey {
    fn eq(&self, other: &&str) -> bool {
        self.as_str() == *other
    }
}

impl fmt::Display for JobKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

impl fmt::Debug for JobKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.0, f)
    }
}
