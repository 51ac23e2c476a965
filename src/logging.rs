//! The `[log]` section, and the subscriber that a host installs if the program has none.

use std::error::Error;
use std::fmt::{self, Write};
use std::io::{self, IsTerminal};

use serde::Deserialize;
use tracing::field::{Field, Visit};
use tracing_subscriber::EnvFilter;
use tracing_subscriber::field::RecordFields;
use tracing_subscriber::filter::LevelFilter;
use tracing_subscriber::fmt::FormatFields;
use tracing_subscriber::fmt::format::Writer;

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
        .with_writer(io::stderr)
        // It would report a closed standard error to standard error, and panic.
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

/// Escapes control characters in messages and fields, so that no text can forge a log line.
///
/// Every run has a span, whose fields are formatted whether or not it logs, so this is on the
/// scheduler's firing path.
struct OneLineFields;

impl<'writer> FormatFields<'writer> for OneLineFields {
    fn format_fields<R: RecordFields>(
        &self,
        mut writer: Writer<'writer>,
        fields: R,
    ) -> fmt::Result {
        let mut line = Line(String::with_capacity(64));
        fields.record(&mut line);
        writer.write_str(&line.0)
    }
}

struct Line(String);

impl Line {
    /// Begins a field, and says whether it is to be shown.
    fn begin(&mut self, field: &Field) -> bool {
        // These repeat the metadata of an event that came through the `log` crate.
        if field.name().starts_with("log.") {
            return false;
        }
        if !self.0.is_empty() {
            self.0.push(' ');
        }
        if field.name() != "message" {
            self.0
                .push_str(field.name().strip_prefix("r#").unwrap_or(field.name()));
            self.0.push('=');
        }
        true
    }
}

impl Visit for Line {
    fn record_debug(&mut self, field: &Field, value: &dyn fmt::Debug) {
        if self.begin(field) {
            _ = write!(self, "{value:?}");
        }
    }

    fn record_str(&mut self, field: &Field, value: &str) {
        let is_plain = |byte| matches!(byte, b' '..=b'~') && !matches!(byte, b'"' | b'\\');
        if field.name() == "message" {
            self.record_debug(field, &format_args!("{value}"));
        } else if !value.bytes().all(is_plain) {
            self.record_debug(field, &value);
        } else if self.begin(field) {
            self.0.extend(["\"", value, "\""]);
        }
    }

    fn record_error(&mut self, field: &Field, error: &(dyn Error + 'static)) {
        let causes = std::iter::successors(Some(error), |&cause| cause.source());
        self.record_str(
            field,
            &causes
                .map(ToString::to_string)
                .collect::<Vec<_>>()
                .join(": "),
        );
    }
}

impl Write for Line {
    fn write_str(&mut self, text: &str) -> fmt::Result {
        if text.bytes().all(|byte| matches!(byte, b' '..=b'~')) {
            return self.0.write_str(text);
        }
        for c in text.chars() {
            if (c.is_control() && c != '\t') || matches!(c, '\u{2028}' | '\u{2029}') {
                self.0.extend(c.escape_default());
            } else {
                self.0.push(c);
            }
        }
        Ok(())
    }
}
