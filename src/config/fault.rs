//! One failure to read a value as a type, on its way out of serde.

use std::cell::RefCell;
use std::fmt;

use serde::de::{self, Expected, Unexpected};

use super::key::{self, KeyPath};

#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub(super) struct Fault {
    pub(super) message: String,
    /// Set by the innermost table or array that the fault passes through.
    pub(super) path: Option<KeyPath>,
}

impl Fault {
    pub(super) fn at(mut self, path: impl FnOnce() -> KeyPath) -> Self {
        self.path.get_or_insert_with(path);
        self
    }
}

/// The faults of one reading, those that serde swallowed included.
#[derive(Default)]
pub(super) struct RaisedFaults {
    pub(super) messages: Vec<String>,
    pub(super) refused_texts: Vec<RefusedText>,
    /// Whether the last fault was one of those.
    pub(super) ended_with_text: bool,
}

pub(super) struct RefusedText {
    pub(super) text: String,
    /// What the type wanted instead, in serde's words.
    pub(super) expected: String,
}

thread_local! {
    /// serde makes errors through functions that are given no state.
    static RAISED: RefCell<RaisedFaults> = RefCell::default();
}

pub(super) fn watch<T>(read: impl FnOnce() -> T) -> (T, RaisedFaults) {
    let outer = RAISED.take();
    let read = read();
    (read, RAISED.replace(outer))
}

// serde's stock messages quote the value, which may be a secret. These name only its kind.
impl de::Error for Fault {
    fn custom<T: fmt::Display>(message: T) -> Self {
        let message = message.to_string();
        RAISED.with_borrow_mut(|raised| {
            raised.messages.push(message.clone());
            raised.ended_with_text = false;
        });
        Self {
            message,
            path: None,
        }
    }

    fn invalid_type(found: Unexpected<'_>, expected: &dyn Expected) -> Self {
        let kind = match found {
            Unexpected::Bool(_) => "true or false",
            Unexpected::Unsigned(_) | Unexpected::Signed(_) => "a whole number",
            Unexpected::Float(_) => "a decimal number",
            Unexpected::Char(_) | Unexpected::Str(_) => "text",
            Unexpected::Seq => "an array",
            Unexpected::Map => "a table",
            _ => "something else",
        };
        let fault = Self::custom(format_args!("expected {}, found {kind}", plain(expected)));
        if let Unexpected::Str(text) = found {
            let (text, expected) = (text.to_owned(), expected.to_string());
            RAISED.with_borrow_mut(|raised| {
                raised.refused_texts.push(RefusedText { text, expected });
                raised.ended_with_text = true;
            });
        }
        fault
    }

    fn invalid_value(_: Unexpected<'_>, expected: &dyn Expected) -> Self {
        Self::custom(format_args!("expected {}", plain(expected)))
    }

    fn unknown_variant(written: &str, known: &'static [&'static str]) -> Self {
        let advice = key::advice(written, known);
        Self::custom(format_args!("unknown value; {advice}"))
    }

    fn unknown_field(written: &str, known: &'static [&'static str]) -> Self {
        let advice = key::advice(written, known);
        Self::custom(format_args!("unknown key `{written}`; {advice}"))
    }

    fn missing_field(name: &'static str) -> Self {
        Self::custom(format_args!("the key `{name}` is missing"))
    }

    fn duplicate_field(name: &'static str) -> Self {
        Self::custom(format_args!("the key `{name}` is set under two spellings"))
    }
}

/// What serde expects, in the words of someone who edits TOML rather than Rust.
fn plain(expected: &dyn Expected) -> String {
    let expected = expected.to_string();
    let (from, rust_type) = match expected.strip_prefix("a nonzero ") {
        Some(rust_type) => (1, rust_type),
        None => (0, expected.as_str()),
    };
    let up_to = |max: u32| format!("a whole number from {from} to {max}");
    match rust_type {
        "u8" => up_to(u8::MAX.into()),
        "u16" => up_to(u16::MAX.into()),
        "u32" => up_to(u32::MAX),
        "u64" | "usize" => format!("a whole number, {from} or more"),
        "i64" | "isize" if from == 0 => "a whole number".to_owned(),
        "f32" | "f64" => "a number".to_owned(),
        "a boolean" => "true or false".to_owned(),
        "a string" | "path string" => "text in quotes".to_owned(),
        "a sequence" => "an array".to_owned(),
        "a map" => "a table".to_owned(),
        "struct Duration" => "a duration such as \"30s\"".to_owned(),
        other if other.starts_with("struct ") => "a table".to_owned(),
        _ => expected,
    }
}
