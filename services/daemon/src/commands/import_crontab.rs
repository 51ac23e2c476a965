//! `hostling import-crontab`.

use std::fs::File;
use std::io::{self, Write};

use hostling::Result;

use crate::cli::ImportCrontab;
use crate::crontab::import::{Options, import};
use crate::settings::daemon::Settings;
use crate::{print, text_file};

/// Why a crontab was refused.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct CrontabError(String);

pub fn import_crontab(arguments: ImportCrontab, out: &mut impl Write) -> Result {
    let (path, name) = (&arguments.file, arguments.file.display());
    let text = match path.as_os_str() == "-" {
        true => text_file::read(io::stdin()),
        false => File::open(path)
            .map_err(Into::into)
            .and_then(text_file::read),
    };
    let text = text.map_err(|error| CrontabError(format!("cannot read {name}: {error:#}")))?;
    let options = Options {
        path,
        is_system: arguments.system,
        group: arguments.group.as_deref(),
        home: std::env::var("HOME").ok().filter(|home| !home.is_empty()),
    };
    let import = import(&text, options);
    let place =
        |(line, text): &(usize, String)| print::escape_controls(&format!("{name}:{line}: {text}"));
    if !import.errors.is_empty() {
        let errors = Vec::from_iter(import.errors.iter().map(place)).join("\n  ");
        return Err(CrontabError(format!("nothing was imported:\n  {errors}")).into());
    }
    if import.jobs == 0 {
        return Err(CrontabError(format!("{name} has no entries")).into());
    }
    Settings::read(&import.toml.parse()?)?;
    import.notes.iter().map(place).for_each(print::note);
    Ok(out.write_all(import.toml.as_bytes())?)
}
