//! A throw-away configuration folder.

use std::fs;
use std::path::Path;

use hostling::config::{Config, ConfigError};

pub struct Folder(tempfile::TempDir);

impl Folder {
    pub fn with_default(contents: impl AsRef<[u8]>) -> Self {
        let folder = Self(tempfile::tempdir().unwrap());
        folder.write("default.toml", contents);
        folder
    }

    pub fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path().join(name), contents).unwrap();
    }

    pub fn path(&self) -> &Path {
        self.0.path()
    }

    pub fn load(&self, variables: &[(&str, &str)]) -> Result<Config, ConfigError> {
        Config::load_in(self.path(), variables.iter().copied())
    }

    /// The problems, with this folder's path left out.
    pub fn problems(&self, error: &ConfigError) -> Vec<String> {
        let prefix = self.path().join("").display().to_string();
        error.problems().map(|p| p.replace(&prefix, "")).collect()
    }
}
