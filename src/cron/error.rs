//! Why an expression, a dialect or a zone was refused.

use std::fmt;

/// An expression, dialect or time zone that cannot be used.
///
/// The message is one line. It quotes the input, names the field at fault and says what is allowed.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[error("{message}")]
pub struct CronError {
    message: Box<str>,
}

impl CronError {
    pub(super) fn new(what: &str, input: &str, problem: impl fmt::Display) -> Self {
        let message = format!("invalid {what} {}: {problem}", Quoted(input));
        Self {
            message: message.into(),
        }
    }
}

// `main` and `unwrap` show errors through `Debug`.
impl fmt::Debug for CronError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)
    }
}

/// Input as a message shows it: quoted, with control characters escaped, and cut if it is long.
pub(super) struct Quoted<'a>(pub &'a str);

impl fmt::Display for Quoted<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MOST_CHARACTERS: usize = 80;
        match self.0.char_indices().nth(MOST_CHARACTERS) {
            Some((end, _)) => write!(f, "{:?}...", &self.0[..end]),
            None => write!(f, "{:?}", self.0),
        }
    }
}
