//! Cron expressions: reading them, describing them, and finding when they next fire.
//!
//! ```
//! use hostling::cron::{Cron, parse_zone};
//!
//! let cron = Cron::parse("0 9 * * MON-FRI")?.timezone(parse_zone("Europe/Paris")?);
//! assert_eq!(cron.describe(), "At 09:00 on Monday to Friday (Europe/Paris)");
//!
//! let saturday = "2030-01-05T12:00:00Z".parse()?;
//! assert_eq!(cron.next_after(saturday), Some("2030-01-07T08:00:00Z".parse()?));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! Nothing here reads a clock or needs a runtime. [`Dialect`] gives the grammar, and
//! [`Cron::next_after`] the rule for clock changes.

mod days;
mod describe;
pub(crate) mod dialect;
pub(crate) mod error;
pub(crate) mod expression;
mod field;
mod from_schedule;
pub(crate) mod into_cron;
mod pattern;
pub mod presets;
mod read;
mod search;
mod serialize;
mod set;
pub(crate) mod zone;

/// The `cron` crate, in the version whose `Schedule` is accepted.
pub use ::cron as cron_crate;
pub use dialect::Dialect;
pub use error::CronError;
pub use expression::Cron;
pub use into_cron::IntoCron;
pub use zone::parse_zone;
