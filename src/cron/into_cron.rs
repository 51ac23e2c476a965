//! What can stand where an expression is wanted.

use super::dialect::Dialect;
use super::error::CronError;
use super::expression::Cron;

/// Text, a [`Cron`] or a [`Schedule`](super::cron_crate::Schedule) of the `cron` crate.
///
/// Text is read by [`Cron::parse`]. A `Schedule` keeps [its crate's meaning](Dialect::CronCrate).
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not a cron expression",
    note = "pass text such as \"0 9 * * MON-FRI\", a `hostling::cron::Cron` or a `cron::Schedule`",
    note = "a `Schedule` must be of the version that `hostling::cron::cron_crate` is"
)]
pub trait IntoCron {
    /// Reads the expression, if it has not been read already.
    fn into_cron(self) -> Result<Cron, CronError>;
}

impl IntoCron for &str {
    fn into_cron(self) -> Result<Cron, CronError> {
        Cron::parse(self)
    }
}

impl IntoCron for String {
    fn into_cron(self) -> Result<Cron, CronError> {
        Cron::parse(&self)
    }
}

impl IntoCron for &String {
    fn into_cron(self) -> Result<Cron, CronError> {
        Cron::parse(self)
    }
}

impl IntoCron for Cron {
    fn into_cron(self) -> Result<Cron, CronError> {
        Ok(self)
    }
}

impl IntoCron for &Cron {
    fn into_cron(self) -> Result<Cron, CronError> {
        Ok(self.clone())
    }
}

impl IntoCron for cron::Schedule {
    fn into_cron(self) -> Result<Cron, CronError> {
        (&self).into_cron()
    }
}

impl IntoCron for &cron::Schedule {
    fn into_cron(self) -> Result<Cron, CronError> {
        Cron::parse_as(self.source(), Dialect::CronCrate)
    }
}
