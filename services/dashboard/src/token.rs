//! The secret that opens the dashboard.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use hmac::{Hmac, KeyInit, Mac};
use serde::{Deserialize, Deserializer};
use sha2::Sha256;

/// Guesses are not rate-limited, since a limit would let anyone lock the operator out.
const MIN_LENGTH: usize = 16;
const MAX_LENGTH: usize = 1024;

/// The secret that opens a dashboard: 16 to 1,024 visible ASCII characters.
///
/// White space and a byte-order mark around it are ignored. It never shows in `Debug` output.
///
/// ```
/// use hostling_dashboard::Token;
///
/// let token: Token = "0b6f2c1e9a7d4f35\n".parse()?;
/// assert_eq!(format!("{token:?}"), "Token(..)");
/// # Ok::<(), hostling_dashboard::TokenError>(())
/// ```
#[derive(Clone)]
pub struct Token(Arc<str>);

/// Why some text cannot be a [`Token`]. The message never quotes it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TokenError {
    /// It is too short or too long.
    #[error(
        "a token needs {MIN_LENGTH} to {MAX_LENGTH} characters, and this one has {0}; \
         `openssl rand -hex 32` makes a good one"
    )]
    Length(usize),
    /// It could not be sent in an HTTP header.
    #[error("a token may have only ASCII letters, digits and punctuation, with no spaces")]
    Characters,
}

impl Token {
    /// Signs `message`, so that a holder of the same token can tell that it is genuine.
    pub(crate) fn sign(&self, message: &str) -> String {
        hex::encode(self.mac(message).finalize().into_bytes())
    }

    /// Whether `signature` came from [`sign`](Self::sign). It takes the same time wherever they differ.
    pub(crate) fn has_signed(&self, message: &str, signature: &str) -> bool {
        hex::decode(signature).is_ok_and(|bytes| self.mac(message).verify_slice(&bytes).is_ok())
    }

    pub(crate) fn is(&self, candidate: &str) -> bool {
        self.has_signed(candidate, &self.sign(&self.0))
    }

    fn mac(&self, message: &str) -> Hmac<Sha256> {
        Hmac::new_from_slice(self.0.as_bytes())
            .expect("HMAC takes a key of any length")
            .chain_update(message)
    }
}

impl FromStr for Token {
    type Err = TokenError;

    fn from_str(text: &str) -> Result<Self, TokenError> {
        let text = text.trim_start_matches('\u{feff}').trim();
        if !text.bytes().all(|byte| byte.is_ascii_graphic()) {
            Err(TokenError::Characters)
        } else if !(MIN_LENGTH..=MAX_LENGTH).contains(&text.len()) {
            Err(TokenError::Length(text.len()))
        } else {
            Ok(Self(text.into()))
        }
    }
}

impl<'de> Deserialize<'de> for Token {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer)?;
        text.parse().map_err(serde::de::Error::custom)
    }
}

impl fmt::Debug for Token {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Token(..)")
    }
}

/// 256 random bits, in hexadecimal.
pub(crate) fn random_text() -> Result<String, getrandom::Error> {
    let mut bytes = [0; 32];
    getrandom::fill(&mut bytes)?;
    Ok(hex::encode(bytes))
}
