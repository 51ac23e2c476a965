//! The handle to a loaded configuration.

use std::ffi::OsString;
use std::fmt;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use figment::Figment;
use figment::value::Value;
use serde::de::DeserializeOwned;

use super::error::ConfigError;
use super::key::{self, KeyPath};
use super::sources::{Files, Sources};
use super::tree::Tree;
use super::{providers, section, toml};

/// A loaded configuration. It never changes, and is cheap to clone.
///
/// The default is empty. For tests, one can be parsed from TOML text with [`str::parse`].
#[derive(Clone, Default)]
pub struct Config {
    tree: Arc<Tree>,
    source: Source,
    files: Arc<Files>,
    /// Where in the tree this handle's keys begin.
    base: KeyPath,
}

/// What a reload reads.
#[derive(Clone, Default)]
enum Source {
    #[default]
    Nothing,
    Layers(Arc<Sources>),
    Figment(Arc<dyn Fn() -> Figment + Send + Sync>),
}

impl Config {
    /// Reads a folder of layers or a single file, then lays the environment's
    /// `HOSTLING__SECTION__KEY` variables over it.
    ///
    /// A folder's layers are `default.toml`, then `NAME.toml` if `HOSTLING_ENV` is `NAME`, then
    /// `local.toml` if it exists. Tables merge key by key; any other value is replaced whole.
    ///
    /// # Errors
    ///
    /// Fails if a file other than `local.toml` is missing, or if one is not UTF-8 TOML of at most
    /// 64 MiB.
    pub fn load(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        Self::load_in(path, std::env::vars_os())
    }

    /// As [`load`](Self::load), with these variables in place of the process's environment.
    ///
    /// # Errors
    ///
    /// As for `load`.
    pub fn load_in(
        path: impl AsRef<Path>,
        environment: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    ) -> Result<Self, ConfigError> {
        let environment = environment.into_iter().map(|(k, v)| (k.into(), v.into()));
        let sources = Sources::new(path.as_ref(), environment)?;
        Self::read(Source::Layers(Arc::new(sources)))
    }

    /// Reads whatever providers a figment has. `build` is called now, and again at each reload.
    ///
    /// Nothing is laid over them, not even `HOSTLING__` variables. figment merges only keys that
    /// are spelt the same, and keeps no order, so [`entries`](Self::entries) come sorted by name.
    ///
    /// ```no_run
    /// use hostling::config::figment::{Figment, providers::Format};
    /// use hostling::config::{Config, Json};
    ///
    /// let config = Config::from_figment(|| {
    ///     Figment::new()
    ///         .merge(Json::file_exact("appsettings.json"))
    ///         .merge(Json::file("appsettings.Production.json"))
    /// })?;
    /// let host = hostling::Host::with_config(config)?;
    /// # Ok::<(), hostling::config::ConfigError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Lists each provider that failed.
    pub fn from_figment(
        build: impl Fn() -> Figment + Send + Sync + 'static,
    ) -> Result<Self, ConfigError> {
        Self::read(Source::Figment(Arc::new(build)))
    }

    fn read(source: Source) -> Result<Self, ConfigError> {
        let unread = Self {
            source,
            ..Self::default()
        };
        unread.reload()
    }

    /// Reads the same sources afresh, and returns the result. `self` stays as it is.
    ///
    /// # Errors
    ///
    /// As for [`load`](Self::load).
    pub fn reload(&self) -> Result<Self, ConfigError> {
        let (tree, files) = match &self.source {
            Source::Nothing => return Ok(self.clone()),
            Source::Layers(sources) => sources.read()?,
            Source::Figment(build) => {
                let figment = build();
                let files = Files {
                    read: providers::files(&figment),
                    unread: Vec::new(),
                };
                (Tree::of(figment)?, files)
            }
        };
        Ok(Self {
            tree: Arc::new(tree),
            files: Arc::new(files),
            ..self.clone()
        })
    }

    /// Reads the table or value at a dotted `key`, or everything if `key` is empty.
    ///
    /// An absent section reads as an empty table, or as `None` for an `Option`. Keys and enum
    /// values match whatever their letter case, hyphens and underscores.
    ///
    /// In a struct with `#[serde(flatten)]`, and in a tagged or untagged enum, serde hides the
    /// fields. Unknown keys are still refused there, but the others must be spelt exactly.
    ///
    /// # Errors
    ///
    /// Lists every unknown key and unreadable value in the section. A table that has neither is
    /// reported for the first key that it lacks.
    pub fn section<T: DeserializeOwned>(&self, key: &str) -> Result<T, ConfigError> {
        section::read(&self.tree, &self.locate(key)?)
    }

    /// Each entry of the table at `key`, as a configuration of its own. Tables come in the order
    /// that they were first written.
    ///
    /// ```
    /// # use hostling::config::Config;
    /// let config: Config = "[queues.mail]\nworkers = 2\n[queues.audit]\nworkers = 1".parse()?;
    /// let (name, queue) = &config.entries("queues")?[0];
    /// assert_eq!((name.as_str(), queue.section::<u32>("workers")?), ("mail", 2));
    /// # Ok::<(), hostling::config::ConfigError>(())
    /// ```
    ///
    /// # Errors
    ///
    /// Fails if `key` holds something other than a table.
    pub fn entries(&self, key: &str) -> Result<Vec<(String, Self)>, ConfigError> {
        let path = self.locate(key)?;
        let table = match self.tree.get(&path) {
            Some(Value::Dict(_, table)) => table,
            Some(_) => return Err(self.tree.error(&path, "expected a table")),
            None => return Ok(Vec::new()),
        };
        let entry = |name: &String| {
            let mut inner = self.clone();
            inner.base = [path.as_slice(), std::slice::from_ref(name)].concat();
            (name.clone(), inner)
        };
        let mut entries: Vec<_> = table.keys().map(entry).collect();
        entries.sort_by_cached_key(|(_, inner)| self.tree.rank(&inner.base));
        Ok(entries)
    }

    /// Checks for unknown keys in a table that is read one key at a time, rather than as a struct.
    ///
    /// # Errors
    ///
    /// Lists each key at the top of this configuration that is not one of `known`.
    pub fn allow_only(&self, known: &[&str]) -> Result<(), ConfigError> {
        let entries = self.entries("")?.into_iter();
        let unknown = entries.filter(|(name, _)| key::resolve(name, known).is_none());
        let refuse = |(name, entry): (String, Self)| entry.error("", key::unknown(&name, known));
        ConfigError::combine(unknown.map(refuse))
    }

    /// An error about `key` for a check of your own. It names the file or variable that set it.
    pub fn error(&self, key: &str, message: impl fmt::Display) -> ConfigError {
        match self.locate(key) {
            Ok(path) => self.tree.error(&path, &message.to_string()),
            Err(error) => error,
        }
    }

    /// The absolute path of the folder that holds the files, from which to resolve relative paths.
    /// For a figment it is that of the first file. `None` if no file was read.
    pub fn folder(&self) -> Option<&Path> {
        self.files().first()?.parent()
    }

    /// The absolute paths of the files that were read, each overriding those before it.
    pub fn files(&self) -> &[PathBuf] {
        &self.files.read
    }

    /// The folder's other `.toml` files: profiles that are not in use, or files that someone wrongly
    /// expects to be read. Empty if the configuration is a single file.
    pub fn unread_files(&self) -> &[PathBuf] {
        &self.files.unread
    }

    pub(crate) fn log_files(&self) {
        for file in self.files() {
            tracing::info!(file = %file.display(), "configuration file read");
        }
        for file in self.unread_files() {
            tracing::info!(file = %file.display(), "configuration file not read");
        }
    }

    /// The path of `dotted`, as the files spell it.
    fn locate(&self, dotted: &str) -> Result<KeyPath, ConfigError> {
        let mut path = self.base.clone();
        for name in key::split(dotted) {
            if self
                .tree
                .get(&path)
                .is_some_and(|parent| parent.as_dict().is_none())
            {
                return Err(self.tree.error(&path, "expected a table"));
            }
            match self.tree.spellings(&path, &name).as_slice() {
                [] => path.push(name),
                [only] => path.push((*only).clone()),
                [first, second, ..] => {
                    path.push((*first).clone());
                    let message = format!("is also spelt `{second}`; use one spelling");
                    return Err(self.tree.error(&path, &message));
                }
            }
        }
        Ok(path)
    }
}

impl FromStr for Config {
    type Err = ConfigError;

    fn from_str(text: &str) -> Result<Self, ConfigError> {
        let layer = toml::parse("configuration".to_owned(), text)?;
        Ok(Self {
            tree: Arc::new(Tree::default().merge(vec![layer])?),
            ..Self::default()
        })
    }
}

// Values may be secrets, so only their source is shown.
impl fmt::Debug for Config {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Config")
            .field("files", &self.files())
            .finish_non_exhaustive()
    }
}
