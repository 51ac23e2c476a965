//! Reads a section as a type, and finds all its problems rather than the first.

use figment::value::{Empty, Value};
use serde::de::DeserializeOwned;

use super::error::ConfigError;
use super::reader::{Reader, Refused};
use super::tree::Tree;

/// Each bad value costs one more pass over the section, so the search has to end somewhere.
const MAX_PASSES: usize = 200;

/// serde stops at the first fault. Each pass therefore steps over the keys refused so far, until
/// one pass gets through or the section itself is refused.
pub(super) fn read<T: DeserializeOwned>(tree: &Tree, path: &[String]) -> Result<T, ConfigError> {
    let absent = Value::from(Empty::None);
    let value = tree.get(path).unwrap_or(&absent);
    let refused = Refused::default();
    let mut passes = 0;
    let outcome = loop {
        let fault = match T::deserialize(Reader {
            value,
            path: path.to_vec(),
            refused: &refused,
        }) {
            Ok(section) => break Ok(section),
            Err(fault) => fault,
        };
        let at = fault.path.unwrap_or_else(|| path.to_vec());
        let message = match tree.get(path) {
            None if !fault.message.ends_with("is missing") => "this key is missing".to_owned(),
            _ => fault.message,
        };
        let mut refused = refused.borrow_mut();
        // A table that lacks a key only because it was stepped over has no problem of its own.
        let next_refused = refused.range(at.clone()..).next();
        let is_echo = next_refused.is_some_and(|(inner, _)| inner.starts_with(&at));
        passes += 1;
        let is_last = at == path || passes == MAX_PASSES;
        refused
            .entry(at.clone())
            .or_insert_with(|| (!is_echo).then(|| message.clone()));
        if is_last {
            break Err((at, message));
        }
    };
    let problems = refused.into_inner().into_iter();
    ConfigError::combine(problems.filter_map(|(at, message)| Some(tree.error(&at, &message?))))?;
    outcome.map_err(|(at, message)| tree.error(&at, &message))
}
