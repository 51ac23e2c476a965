//! Hands a token over in a file, because logs are read by more people than should hold it.

use std::fs::File;
use std::io::{ErrorKind, Read, Write};
use std::path::Path;

use anyhow::{Context, Result, anyhow};
use tempfile::{NamedTempFile, TempPath};

use crate::token::{Token, random_text};

/// Far more than a token takes, and little enough that a wrong path costs nothing.
const MAX_BYTES: u64 = 64 << 10;

/// A new token, in a temporary file that is removed when its path is dropped.
pub(crate) fn temporary() -> Result<(Token, TempPath)> {
    let folder = std::env::temp_dir();
    let (token, file) = generate_in(&folder).with_context(|| {
        format!("cannot write a token in {folder:?}; set a token, or a token file")
    })?;
    Ok((token, file.into_temp_path()))
}

/// The token in the file at `path`, which is first made if it is missing.
pub(crate) fn read_or_create(path: &Path) -> Result<Token> {
    if !path.exists() {
        create(path).with_context(|| format!("cannot create the token file {path:?}"))?;
    }
    read(path).with_context(|| format!("cannot use the token file {path:?}"))
}

fn read(path: &Path) -> Result<Token> {
    let mut text = String::new();
    File::open(path)?
        .take(MAX_BYTES)
        .read_to_string(&mut text)?;
    Ok(text.parse()?)
}

/// The file appears whole or not at all. Of two processes that race, both use the winner's.
fn create(path: &Path) -> Result<()> {
    let (_, file) = generate_in(path.parent().unwrap_or(path))?;
    match file.persist_noclobber(path) {
        Err(refusal) if refusal.error.kind() != ErrorKind::AlreadyExists => Err(refusal.error)?,
        _ => Ok(()),
    }
}

/// `tempfile` makes files that only their owner can read.
fn generate_in(folder: &Path) -> Result<(Token, NamedTempFile)> {
    let text = random_text().map_err(|error| anyhow!("no random numbers: {error}"))?;
    let mut file = NamedTempFile::with_prefix_in("hostling-token-", folder)?;
    writeln!(file, "{text}")?;
    file.as_file().sync_all()?;
    Ok((text.parse()?, file))
}
