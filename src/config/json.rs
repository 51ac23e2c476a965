//! JSON as people write it for .NET.

use figment::providers::Format;
use serde::de::{DeserializeOwned, Error};

/// A figment [`Format`] for files such as `appsettings.json`.
///
/// Unlike figment's own, it takes the byte order mark, comments and trailing commas that .NET does.
///
/// ```
/// use hostling::config::figment::{Figment, providers::Format};
/// use hostling::config::{Config, Json};
///
/// let text = r#"{ "Mail": { "Port": 25, /* or 587 */ } }"#;
/// let config = Config::from_figment(|| Figment::from(Json::string(text)))?;
/// assert_eq!(config.section::<u16>("mail.port")?, 25);
/// # Ok::<(), hostling::config::ConfigError>(())
/// ```
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub struct Json;

impl Format for Json {
    type Error = serde_json::Error;

    const NAME: &'static str = "JSON";

    fn from_str<T: DeserializeOwned>(text: &str) -> Result<T, Self::Error> {
        let text = text.trim_start_matches('\u{feff}');
        let mut plain = text.as_bytes().to_vec();
        // It fails at a stray slash, for which the parser has an error with a line number.
        if json_strip_comments::strip_slice(&mut plain).is_err() {
            return serde_json::from_str(text);
        }
        // Comments are blanked with their line breaks, which errors need to count lines.
        for (at, _) in text.match_indices('\n') {
            plain[at] = b'\n';
        }
        serde_json::from_slice(&plain).map_err(|error| match error.is_data() {
            // This kind of error quotes what it found.
            true => Error::custom("expected an object, in { and }"),
            false => error,
        })
    }
}
