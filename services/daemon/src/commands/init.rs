//! `hostling init`.

use std::fs::{self, File};
use std::io::{ErrorKind, Write};
use std::path::Path;

use anyhow::{Context, bail};
use hostling::Result;

const STARTER: &str = include_str!("starter.toml");

pub fn init(path: &Path, out: &mut impl Write) -> Result {
    let names_a_file = path.is_file() || path.extension().is_some_and(|end| end == "toml");
    let file = match names_a_file {
        true => path.to_owned(),
        false => path.join("default.toml"),
    };
    let cannot_write = || format!("cannot write {}", file.display());
    if let Some(folder) = file.parent() {
        fs::create_dir_all(folder).with_context(cannot_write)?;
    }
    match File::create_new(&file) {
        Err(error) if error.kind() == ErrorKind::AlreadyExists => {
            bail!("{} exists already, and was left as it is", file.display())
        }
        created => created
            .and_then(|mut created| created.write_all(STARTER.as_bytes()))
            .with_context(cannot_write)?,
    }
    writeln!(out, "Wrote {}.", file.display())?;
    let run = format!("hostling run --config {path:?}");
    Ok(writeln!(out, "Edit it, then start it with `{run}`.")?)
}
