//! Data that does not have the shape that was asked for.

use std::fmt;

/// Job data that does not have the shape that was asked for. It names the key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DataError {
    /// The keys that lead to the value, innermost first.
    path: Vec<String>,
    problem: String,
}

impl DataError {
    pub(super) fn under(mut self, key: impl ToString) -> Self {
        self.path.push(key.to_string());
        self
    }

    /// The message without the "job data" prefix, for errors in other values, such as a step's.
    pub(crate) fn problem(&self) -> &str {
        &self.problem
    }
}

impl fmt::Display for DataError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.path.is_empty() {
            return write!(f, "job data: {}", self.problem);
        }
        let path: Vec<&str> = self.path.iter().rev().map(String::as_str).collect();
        write!(f, "job data key {:?}: {}", path.join("."), self.problem)
    }
}

impl std::error::Error for DataError {}

impl serde::de::Error for DataError {
    fn custom<T: fmt::Display>(problem: T) -> Self {
        Self {
            path: Vec::new(),
            problem: problem.to_string(),
        }
    }
}
