//! An event's fields as text, on one line.

use std::error::Error;
use std::fmt::{self, Write};

use tracing::field::{Field, Visit};
use tracing_subscriber::field::RecordFields;
use tracing_subscriber::fmt::FormatFields;
use tracing_subscriber::fmt::format::Writer;

/// Escapes control characters in messages and fields, so that no text can forge a log line.
///
/// Every run has a span, whose fields are formatted whether or not it logs, so this is on the
/// scheduler's firing path.
pub(super) struct OneLineFields;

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
