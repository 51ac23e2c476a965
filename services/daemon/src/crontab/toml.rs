//! Text as TOML writes it.

use serde_json::Value;

pub fn string(text: &str) -> String {
    let is_literal =
        text.contains(['"', '\\']) && !text.contains(|c: char| c == '\'' || c.is_control());
    match is_literal {
        true => format!("'{text}'"),
        // TOML has JSON's escapes, and needs one more.
        false => Value::from(text).to_string().replace('\x7f', r"\u007f"),
    }
}

pub fn key(name: &str) -> String {
    let is_bare = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
    match name.chars().all(is_bare) {
        true => name.to_owned(),
        false => string(name),
    }
}
