//! A user's figment as the source of a configuration.

use std::path::PathBuf;

use figment::error::Kind;
use figment::{Figment, Metadata};

use super::error::ConfigError;
use super::key;

/// The files that `figment` names, in the order that it was given them.
pub(super) fn files(figment: &Figment) -> Vec<PathBuf> {
    let paths = (figment.metadata()).filter_map(|it| it.source.as_ref()?.file_path());
    (paths.filter_map(|path| std::path::absolute(path).ok())).collect()
}

/// What a message calls a provider: its file if it has one, and otherwise its name.
pub(super) fn origin(metadata: &Metadata) -> String {
    match &metadata.source {
        Some(file @ figment::Source::File(_)) => file.to_string(),
        Some(source) => format!("{} ({source})", metadata.name),
        None => metadata.name.to_string(),
    }
}

/// Why a provider gave no values. figment's own text may quote a value or a line of the source.
pub(super) fn error(error: figment::Error) -> ConfigError {
    let mut place = (error.metadata.as_ref()).map_or("configuration".to_owned(), origin);
    if !error.path.is_empty() {
        place = format!("{place}: {}", key::display(&error.path));
    }
    let message = match error.kind {
        Kind::Message(message) => without_excerpt(&message),
        Kind::InvalidType(_, expected) | Kind::InvalidValue(_, expected) => {
            format!("expected {expected}")
        }
        Kind::UnknownVariant(written, known) => {
            format!("unknown value; {}", key::advice(&written, known))
        }
        Kind::Unsupported(_) | Kind::UnsupportedKey(..) => "an unsupported type".to_owned(),
        other => other.to_string(),
    };
    ConfigError::new(place, message)
}

/// Parsers show the line at fault behind a margin, as in `12 | password = ...`.
fn without_excerpt(message: &str) -> String {
    let is_excerpt = |line: &str| {
        let after_number = line.trim_start_matches(|c: char| c == ' ' || c.is_ascii_digit());
        after_number.starts_with('|')
    };
    Vec::from_iter(message.lines().filter(|line| !is_excerpt(line))).join(": ")
}
