//! What is wrong with a configuration, and where.

use std::fmt;

/// One or more problems in a configuration, each with its file or variable and its key.
///
/// It never holds a line of the source, nor a value that looks like a secret.
#[derive(Clone, PartialEq, Eq)]
pub struct ConfigError {
    problems: Vec<String>,
}

impl ConfigError {
    /// A problem at `place`, which is a file or variable and perhaps a key or line.
    pub(super) fn new(place: impl fmt::Display, message: impl fmt::Display) -> Self {
        Self {
            problems: vec![format!("{place}: {message}")],
        }
    }

    /// Joins errors so that they are reported together.
    ///
    /// # Errors
    ///
    /// Fails, with each distinct problem once, unless `errors` is empty.
    pub fn combine(errors: impl IntoIterator<Item = Self>) -> Result<(), Self> {
        let mut seen = std::collections::HashSet::new();
        let problems: Vec<_> = errors
            .into_iter()
            .flat_map(|error| error.problems)
            .filter(|problem| seen.insert(problem.clone()))
            .collect();
        if problems.is_empty() {
            Ok(())
        } else {
            Err(Self { problems })
        }
    }

    /// Each problem, as `FILE: KEY: what is wrong`.
    pub fn problems(&self) -> impl ExactSizeIterator<Item = &str> {
        self.problems.iter().map(String::as_str)
    }
}

impl fmt::Display for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let [only] = self.problems.as_slice() {
            return f.write_str(only);
        }
        write!(f, "the configuration has {} problems:", self.problems.len())?;
        self.problems()
            .try_for_each(|problem| write!(f, "\n  {}", problem.replace('\n', "\n    ")))
    }
}

// `main` prints a returned error with `Debug`, so that must read well too.
impl fmt::Debug for ConfigError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for ConfigError {}
