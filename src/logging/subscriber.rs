//! The `[log]` section, and the subscriber that a host installs if the program has none.

use std::io::{self, IsTerminal};

use serde::Deserialize;
use tracing_subscriber::EnvFilter;
use tracing_subscriber::filter::LevelFilter;

use super::fields::OneLineFields;
use super::queue::QueueWriter;

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
pub(crate) struct LogSettings {
    level: Level,
    format: Format,
}

#[derive(Clone, Copy, Debug, Default, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Format {
    #[default]
    Text,
    Json,
}

/// A level, or directives such as `info,sqlx=warn`.
#[derive(Clone, Debug, Deserialize)]
#[serde(try_from = "String")]
struct Level(String);

impl Default for Level {
    fn default() -> Self {
        Self("info".to_owned())
    }
}

impl TryFrom<String> for Level {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        // To `EnvFilter` a misspelt level is a module's name, and the program would fall silent.
        let is_clear =
            |part: &str| part.contains('=') || part.trim().parse::<LevelFilter>().is_ok();
        if !text.trim().is_empty() && text.split(',').all(is_clear) && filter(&text).is_some() {
            Ok(Self(text))
        } else {
            Err(
                "expected `error`, `warn`, `info`, `debug`, `trace` or `off`, \
                 perhaps with levels for modules, as in \"info,sqlx=warn\"",
            )
        }
    }
}

/// Errors get through unless a level says otherwise, so `RUST_LOG=my_app` hides no failure.
fn filter(directives: &str) -> Option<EnvFilter> {
    let parts: Vec<_> = directives.split(',').map(str::trim).collect();
    EnvFilter::try_new(format!("error,{}", parts.join(","))).ok()
}

/// Logs to standard error, unless the program has a global subscriber of its own. `RUST_LOG`
/// overrides the configured level.
pub(crate) fn install_if_absent(settings: &LogSettings) {
    let variable = std::env::var(EnvFilter::DEFAULT_ENV).ok();
    let from_variable = variable
        .filter(|text| !text.trim().is_empty())
        .map(|text| filter(&text));
    let is_variable_bad = matches!(from_variable, Some(None));
    let chosen = from_variable
        .flatten()
        .or_else(|| filter(&settings.level.0));
    let builder = tracing_subscriber::fmt()
        .with_env_filter(chosen.unwrap_or_default())
        .with_writer(|| QueueWriter)
        // It would report them straight to standard error, which can block or panic.
        .log_internal_errors(false);
    let installed = match settings.format {
        Format::Text => builder
            .with_ansi(wants_colour())
            .with_target(false)
            .fmt_fields(OneLineFields)
            .try_init(),
        Format::Json => builder.json().flatten_event(true).try_init(),
    };
    if installed.is_ok() && is_variable_bad {
        tracing::warn!("RUST_LOG is not a valid filter, so the configured level applies");
    }
}

fn wants_colour() -> bool {
    io::stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|v| v.is_empty())
}
