//! Keeps secrets out of messages that a setting's own type wrote, and which may quote its value.

use figment::value::Value;

use super::toml;

const SECRET_NAMES: [&str; 9] = [
    "pass",
    "secret",
    "token",
    "key",
    "credential",
    "auth",
    "url",
    "dsn",
    "connection",
];

/// `message`, less every secret that `value` holds at any depth.
pub(super) fn hide(message: &str, path: &[String], value: &Value) -> String {
    let mut message = message.to_owned();
    let is_secret = path.iter().any(|name| is_secret_name(name));
    hide_within(&mut message, is_secret, value);
    message
}

fn is_secret_name(name: &str) -> bool {
    let name = name.to_lowercase();
    SECRET_NAMES.iter().any(|secret| name.contains(secret))
}

fn hide_within(message: &mut String, is_secret: bool, value: &Value) {
    match value {
        Value::String(_, text) => {
            let text = text.trim();
            if is_secret || text.contains("://") {
                hide_text(message, text);
                hide_text(message, &text.escape_debug().to_string());
            }
            if let Some(inline) = toml::parse_inline(text) {
                hide_within(message, is_secret, &inline);
            }
        }
        Value::Dict(_, table) => {
            for (name, inner) in table {
                hide_within(message, is_secret || is_secret_name(name), inner);
            }
        }
        Value::Array(_, all) => {
            for inner in all {
                hide_within(message, is_secret, inner);
            }
        }
        _ => {}
    }
}

/// Replaces `secret` where it stands by itself, so that a short one does not eat parts of words.
fn hide_text(message: &mut String, secret: &str) {
    if secret.is_empty() {
        return;
    }
    let whole: Vec<usize> = message
        .match_indices(secret)
        .map(|(at, _)| at)
        .filter(|&at| {
            !message[..at].ends_with(char::is_alphanumeric)
                && !message[at + secret.len()..].starts_with(char::is_alphanumeric)
        })
        .collect();
    for at in whole.into_iter().rev() {
        message.replace_range(at..at + secret.len(), "<hidden>");
    }
}
