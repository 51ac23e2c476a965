//! Which files and variables make up a configuration, and reading them.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::path::{Path, PathBuf};

use super::error::ConfigError;
use super::layer::Layer;
use super::tree::Tree;
use super::{key, toml, variables};

const PROFILE_VARIABLE: &str = "HOSTLING_ENV";
const MAX_FILE_MIB: u64 = 64;

pub(super) struct Sources {
    /// The path as the user gave it, for messages.
    shown: PathBuf,
    /// Fixed at the first load, so that a reload survives a change of working folder.
    absolute: PathBuf,
    is_folder: bool,
    profile: Option<String>,
    overrides: BTreeMap<String, OsString>,
}

/// The files as one reading found them.
#[derive(Default)]
pub(super) struct Files {
    pub(super) read: Vec<PathBuf>,
    pub(super) unread: Vec<PathBuf>,
}

impl Sources {
    pub(super) fn new(
        path: &Path,
        environment: impl Iterator<Item = (OsString, OsString)>,
    ) -> Result<Self, ConfigError> {
        let absolute =
            std::path::absolute(path).map_err(|error| ConfigError::new(path.display(), error))?;
        let mut sources = Self {
            shown: path.to_owned(),
            is_folder: absolute.is_dir(),
            absolute,
            profile: None,
            overrides: BTreeMap::new(),
        };
        for (name, value) in environment {
            let name = name.to_string_lossy();
            if name == PROFILE_VARIABLE {
                let profile = value.to_string_lossy().trim().to_owned();
                sources.profile = Some(profile).filter(|profile| !profile.is_empty());
            } else if name.starts_with(variables::PREFIX) {
                sources.overrides.insert(name.into_owned(), value);
            }
        }
        Ok(sources)
    }

    pub(super) fn read(&self) -> Result<(Tree, Files), ConfigError> {
        let (layers, files) = self.read_files();
        let tree = Tree::default().merge(all_or_errors(layers)?)?;
        let overrides = self.overrides.iter();
        let overrides = overrides.map(|(name, value)| variables::layer(name, value, &tree));
        let overrides = all_or_errors(overrides.collect())?;
        Ok((tree.merge(overrides)?, files))
    }

    fn read_files(&self) -> (Vec<Result<Layer, ConfigError>>, Files) {
        let mut files = Files::default();
        if !self.is_folder {
            files.read.push(self.absolute.clone());
            return (vec![read_file(&self.absolute, &self.shown)], files);
        }
        let mut read = |name: &str| {
            files.read.push(self.absolute.join(name));
            read_file(&self.absolute.join(name), &self.shown.join(name))
        };
        let mut layers = vec![read("default.toml")];
        if let Some(profile) = &self.profile {
            layers.push(self.profile_file(profile).and_then(|name| read(&name)));
        }
        // A broken link is a file that someone meant to be read.
        if self.absolute.join("local.toml").symlink_metadata().is_ok() {
            layers.push(read("local.toml"));
        }
        // A folder's files may be readable though it cannot be listed.
        let names = self.file_names().unwrap_or_default().into_iter();
        files.unread = names
            .filter(|name| name.to_lowercase().ends_with(".toml"))
            .map(|name| self.absolute.join(name))
            .filter(|path| !files.read.contains(path))
            .collect();
        (layers, files)
    }

    /// Sorted.
    fn file_names(&self) -> Result<Vec<String>, ConfigError> {
        let mut names: Vec<String> = fs::read_dir(&self.absolute)
            .map_err(|error| ConfigError::new(self.shown.display(), error))?
            .filter_map(|entry| Some(entry.ok()?.file_name().to_string_lossy().into_owned()))
            .collect();
        names.sort_unstable();
        Ok(names)
    }

    fn profile_file(&self, profile: &str) -> Result<String, ConfigError> {
        let names = self.file_names()?;
        let stems = names.iter().filter_map(|name| name.strip_suffix(".toml"));
        let stems: Vec<&str> = stems.collect();
        let found = key::resolve(profile, &stems).ok_or_else(|| {
            ConfigError::new(
                self.shown.join(format!("{profile}.toml")).display(),
                format_args!(
                    "{PROFILE_VARIABLE} names this file, but it does not exist; {}",
                    key::advice(profile, &stems)
                ),
            )
        })?;
        Ok(format!("{found}.toml"))
    }
}

fn all_or_errors(layers: Vec<Result<Layer, ConfigError>>) -> Result<Vec<Layer>, ConfigError> {
    ConfigError::combine(layers.iter().filter_map(|l| l.as_ref().err().cloned()))?;
    layers.into_iter().collect()
}

fn read_file(path: &Path, shown: &Path) -> Result<Layer, ConfigError> {
    let refuse = |message: &str| ConfigError::new(shown.display(), message);
    let limit = MAX_FILE_MIB << 20;
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .map_err(|error| match error.kind() {
            ErrorKind::NotFound => refuse("no such file or folder"),
            _ => refuse(&format!("cannot be read: {error}")),
        })?;
    if bytes.len() as u64 > limit {
        return Err(refuse(&format!("is larger than {MAX_FILE_MIB} MiB")));
    }
    let text = str::from_utf8(&bytes).map_err(|error| {
        let line = bytes[..error.valid_up_to()].split(|b| *b == b'\n').count();
        ConfigError::new(
            format_args!("{}:{line}", shown.display()),
            "not UTF-8 text; save the file with the UTF-8 encoding",
        )
    })?;
    toml::parse(shown.display().to_string(), text)
}
