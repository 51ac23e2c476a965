//! Layers merged into one tree of values, each of which knows where it came from.

use std::collections::HashMap;

use figment::Figment;
use figment::value::{Dict, Value};

use super::error::ConfigError;
use super::key::{self, KeyPath};
use super::layer::Layer;
use super::{providers, secrets};

pub(super) struct Tree {
    figment: Figment,
    root: Value,
    /// figment sorts keys by name, but services start in the order written.
    table_ranks: HashMap<KeyPath, usize>,
}

impl Default for Tree {
    fn default() -> Self {
        Self {
            figment: Figment::new(),
            root: Dict::new().into(),
            table_ranks: HashMap::new(),
        }
    }
}

impl Tree {
    /// Lays each layer over what is there: tables merge key by key, and all else is replaced.
    pub(super) fn merge(mut self, layers: Vec<Layer>) -> Result<Self, ConfigError> {
        for mut layer in layers {
            for path in std::mem::take(&mut layer.tables_in_order) {
                let rank = self.table_ranks.len();
                self.table_ranks.entry(path).or_insert(rank);
            }
            self.figment = self.figment.merge(layer);
        }
        let merged = Self::of(self.figment)?;
        Ok(Self {
            table_ranks: self.table_ranks,
            ..merged
        })
    }

    pub(super) fn of(figment: Figment) -> Result<Self, ConfigError> {
        let mut tree = Self::default();
        match figment.find_value("") {
            Ok(root) => (tree.root, tree.figment) = (root, figment),
            Err(errors) => ConfigError::combine(errors.into_iter().map(providers::error))?,
        }
        Ok(tree)
    }

    pub(super) fn get(&self, path: &[String]) -> Option<&Value> {
        let mut names = path.iter();
        names.try_fold(&self.root, |value, name| child(value, name))
    }

    pub(super) fn rank(&self, table: &[String]) -> usize {
        self.table_ranks.get(table).copied().unwrap_or(usize::MAX)
    }

    /// The keys of the table at `path` that `name` could mean.
    pub(super) fn spellings(&self, path: &[String], name: &str) -> Vec<&String> {
        let keys = self.get(path).and_then(Value::as_dict).map(Dict::keys);
        let keys = keys.into_iter().flatten();
        keys.filter(|known| key::alike(known, name)).collect()
    }

    /// An error that names the key, and the files and variables that set it.
    pub(super) fn error(&self, path: &[String], message: &str) -> ConfigError {
        // A missing key is blamed on the table that should hold it.
        let (mut nearest, mut found) = (&self.root, 0);
        while let Some(inner) = path.get(found).and_then(|name| child(nearest, name)) {
            (nearest, found) = (inner, found + 1);
        }
        let mut origins = Vec::new();
        self.list_origins(nearest, &mut origins);
        let mut place = match origins.as_slice() {
            [] => "configuration".to_owned(),
            some => some.join(", "),
        };
        if !path.is_empty() {
            place = format!("{place}: {}", key::display(path));
        }
        let message = secrets::hide(message, &path[..found], nearest);
        ConfigError::new(place, message)
    }

    fn list_origins(&self, value: &Value, origins: &mut Vec<String>) {
        if let Some(table) = value.as_dict().filter(|table| !table.is_empty()) {
            for inner in table.values() {
                self.list_origins(inner, origins);
            }
        } else if let Some(source) = self.figment.get_metadata(value.tag())
            && let origin = providers::origin(source)
            && !origins.contains(&origin)
        {
            origins.push(origin);
        }
    }
}

fn child<'a>(value: &'a Value, name: &str) -> Option<&'a Value> {
    match value {
        Value::Dict(_, table) => table.get(name),
        Value::Array(_, all) => all.get(key::element_index(name)?),
        _ => None,
    }
}
