//! `HOSTLING__SECTION__KEY` variables as layers.

use std::ffi::OsStr;

use figment::value::{Dict, Value};

use super::error::ConfigError;
use super::key::{self, KeyPath};
use super::layer::Layer;
use super::tree::Tree;

pub(super) const PREFIX: &str = "HOSTLING__";
const SEPARATOR: &str = "__";
const MAX_DEPTH: usize = 64;

/// The layer that sets one key of `files`. The value stays text until a type asks for more.
pub(super) fn layer(variable: &str, value: &OsStr, files: &Tree) -> Result<Layer, ConfigError> {
    let refuse = |message: &str| ConfigError::new(variable, message);
    let text = value.to_str().ok_or_else(|| refuse("is not UTF-8 text"))?;
    let names: Vec<_> = variable[PREFIX.len()..].split(SEPARATOR).collect();
    if names.contains(&"") || names.len() > MAX_DEPTH {
        return Err(refuse("expected a name like HOSTLING__SECTION__KEY"));
    }
    let mut path = KeyPath::new();
    for name in names {
        let name = spelling(name, &path, files).map_err(|message| refuse(&message))?;
        path.push(name);
    }
    let nest = |inner, name| Value::from(Dict::from([(name, inner)]));
    let nested = path.into_iter().rev().fold(Value::from(text), nest);
    Ok(Layer {
        origin: variable.to_owned(),
        values: nested.into_dict().unwrap_or_default(),
        tables_in_order: Vec::new(),
    })
}

/// The key that `name` stands for in the table at `path`.
fn spelling(name: &str, path: &[String], files: &Tree) -> Result<String, String> {
    let known = files.spellings(path, name);
    // A table named `env` holds variables for another process, where capitals matter.
    let keeps_case = name.contains(char::is_lowercase)
        || path.last().is_some_and(|table| key::alike(table, "env"));
    match known.as_slice() {
        [] if keeps_case => Ok(name.to_owned()),
        [] => Ok(name.to_lowercase()),
        [only] => Ok((*only).clone()),
        all if all.iter().any(|known| *known == name) => Ok(name.to_owned()),
        [first, second, ..] => Err(format!(
            "could set `{first}` or `{second}`; spell that part exactly as the key"
        )),
    }
}
