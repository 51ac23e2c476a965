//! Reads a table key by key and notes each problem, so that one mistake hides no other.

use std::fmt::Display;

use hostling::config::{Config, ConfigError};
use serde::de::{DeserializeOwned, IgnoredAny};

pub struct Table {
    config: Config,
    /// The letters of each key that is there. Most that are asked for are not, and looking them all
    /// up would double the start-up time of a large configuration.
    written: Vec<String>,
    /// The keys asked for so far. At the end, any other is unknown.
    known: Vec<&'static str>,
    errors: Vec<ConfigError>,
}

impl Table {
    /// Runs `read`, which gives `None` only once a problem has been noted.
    pub fn read<T>(
        config: &Config,
        read: impl FnOnce(&mut Self) -> Option<T>,
    ) -> Result<T, ConfigError> {
        let entries = config.entries("")?;
        let mut table = Self {
            config: config.clone(),
            written: entries.iter().map(|(key, _)| letters(key)).collect(),
            known: Vec::new(),
            errors: Vec::new(),
        };
        let value = read(&mut table);
        let unknown = config.allow_only(&table.known).err();
        ConfigError::combine(unknown.into_iter().chain(table.errors))?;
        value.ok_or_else(|| config.error("", "is incomplete"))
    }

    /// As [`read`](Self::read), for a table that [`each`](Self::each) has found to be enabled.
    pub fn read_entry<T>(
        config: &Config,
        read: impl FnOnce(&mut Self) -> Option<T>,
    ) -> Result<T, ConfigError> {
        Self::read(config, |table| {
            table.get::<bool>("enabled");
            read(table)
        })
    }

    /// `None` if the key is absent, or if its value is refused.
    pub fn get<T: DeserializeOwned>(&mut self, key: &'static str) -> Option<T> {
        self.allow(key);
        if !self.may_have(key) {
            return None;
        }
        self.keep(self.config.section(key)).flatten()
    }

    pub fn has(&mut self, key: &'static str) -> bool {
        self.allow(key);
        self.may_have(key) && !matches!(self.config.section::<Option<IgnoredAny>>(key), Ok(None))
    }

    fn may_have(&self, key: &str) -> bool {
        let letters = key.bytes().filter(|byte| *byte != b'_');
        (self.written.iter()).any(|written| letters.clone().eq(written.bytes()))
    }

    /// The table at `key`. `None` if it is absent, or if it is refused.
    pub fn nested<T>(
        &mut self,
        key: &'static str,
        read: impl FnOnce(&mut Self) -> Option<T>,
    ) -> Option<T> {
        if !self.has(key) {
            return None;
        }
        let mut entries = self.keep(self.config.entries(""))?.into_iter();
        let (_, config) = entries.find(|(name, _)| letters(name) == letters(key))?;
        self.keep(Self::read(&config, read))
    }

    /// Each `[KEY.NAME]` that `read` accepts, in the order written. A later layer cannot delete a
    /// table, so one with `enabled = false` is left out unread.
    pub fn each<T>(
        &mut self,
        key: &'static str,
        mut read: impl FnMut(&str, &Config) -> Result<T, ConfigError>,
    ) -> Vec<T> {
        self.allow(key);
        let entries = self.keep(self.config.entries(key)).unwrap_or_default();
        let accepted = |(name, entry): (String, Config)| match entry.section("enabled") {
            Ok(Some(false)) => None,
            _ => {
                let explain = |error| unquoted_dot(key, &name, &entry).unwrap_or(error);
                self.keep(read(&name, &entry).map_err(explain))
            }
        };
        entries.into_iter().filter_map(accepted).collect()
    }

    /// The one of `keys` that is set. It is a problem if several are.
    pub fn at_most_one(&mut self, keys: &[&'static str]) -> Option<&'static str> {
        let set: Vec<_> = keys.iter().copied().filter(|key| self.has(key)).collect();
        if set.len() > 1 {
            self.refuse("", format_args!("set only one of `{}`", set.join("`, `")));
        }
        set.first().copied()
    }

    pub fn exactly_one(&mut self, keys: &[&'static str]) -> Option<&'static str> {
        let key = self.at_most_one(keys);
        if key.is_none() {
            self.refuse("", format_args!("needs one of `{}`", keys.join("`, `")));
        }
        key
    }

    /// Refuses those of `keys` that are set, since they would do nothing without `needed`.
    pub fn refuse_without(&mut self, keys: &[&'static str], needed: &str) {
        for key in keys {
            if self.has(key) {
                self.refuse(key, format_args!("has no effect without {needed}"));
            }
        }
    }

    /// Blames `key` if `result` is an error.
    pub fn check<T>(&mut self, key: &str, result: Result<T, impl Display>) -> Option<T> {
        result.map_err(|problem| self.refuse(key, problem)).ok()
    }

    pub fn refuse(&mut self, key: &str, problem: impl Display) {
        self.errors.push(self.config.error(key, problem));
    }

    pub fn keep<T>(&mut self, result: Result<T, ConfigError>) -> Option<T> {
        result.map_err(|error| self.errors.push(error)).ok()
    }

    pub fn allow(&mut self, key: &'static str) {
        if !self.known.contains(&key) {
            self.known.push(key);
        }
    }
}

/// The error for `[jobs.backup.sh]`, which TOML reads as a table `sh` in the job `backup`.
fn unquoted_dot(section: &str, name: &str, entry: &Config) -> Option<ConfigError> {
    const OWN_TABLES: [&str; 5] = ["data", "env", "heartbeat", "ready", "triggers"];
    const ACTIONS: [&str; 3] = ["command", "log", "heartbeat"];
    let mut inner = entry.entries("").ok()?;
    inner.retain(|(key, _)| !OWN_TABLES.contains(&&*letters(key)));
    inner.into_iter().find_map(|(key, table)| {
        let name = format!("{name}.{key}");
        let keys = table.entries("").ok()?;
        if !(keys.iter()).any(|(key, _)| ACTIONS.contains(&&*letters(key))) {
            return unquoted_dot(section, &name, &table);
        }
        let problem = format_args!("a name with a dot needs quotes: [{section}.{name:?}]");
        Some(table.error("", problem))
    })
}

/// What all spellings of a key have in common.
fn letters(key: &str) -> String {
    key.to_lowercase().replace(|c: char| !c.is_alphabetic(), "")
}
