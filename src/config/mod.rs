//! Layered configuration, read as your own types.
//!
//! [`Config::load`] lays `default.toml`, the profile that `HOSTLING_ENV` names, `local.toml` and
//! `HOSTLING__SECTION__KEY` variables over one another, and [`Config::from_figment`] takes any
//! other source. [`Config::section`] reads a part of the result as any serde type: a
//! [`Duration`](std::time::Duration) field reads `"1h 30m"` with no attribute, and a misspelt key
//! is refused.
//!
//! ```
//! use hostling::config::Config;
//! use std::time::Duration;
//!
//! #[derive(serde::Deserialize)]
//! struct Mail {
//!     server: String,
//!     timeout: Duration,
//! }
//!
//! let config: Config = "mail = { server = 'localhost', timeout = '1m 30s' }".parse()?;
//! let mail: Mail = config.section("mail")?;
//! assert_eq!(mail.timeout, Duration::from_secs(90));
//! # Ok::<(), hostling::config::ConfigError>(())
//! ```

mod buffered;
mod duration;
pub(crate) mod error;
mod fault;
pub(crate) mod host_settings;
mod json;
mod key;
mod layer;
pub(crate) mod layered;
mod providers;
mod reader;
mod secrets;
mod section;
mod sources;
mod toml;
mod tree;
mod variables;

pub use duration::{DurationError, NonZeroDuration, parse_duration};
pub use error::ConfigError;
pub use figment;
pub use json::Json;
pub use layered::Config;
