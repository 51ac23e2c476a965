//! The public face of an expression.

use std::fmt;
use std::hash::{Hash, Hasher};
use std::iter;
use std::str::FromStr;
use std::sync::Arc;

use jiff::Timestamp;
use jiff::tz::TimeZone;

use super::describe::describe;
use super::dialect::Dialect;
use super::error::CronError;
use super::pattern::Pattern;
use super::read::{read, read_unnamed, tidy};
use super::search::next_run;
use super::zone::{Zone, system_zone};

/// A cron expression with its dialect and time zone.
///
/// It is one pointer wide, and clones share it. Equality, hashing and serialisation cover the
/// expression as written, the dialect and the zone; `Display` shows the expression alone. It
/// deserialises from an expression, or from a table of `expression`, `dialect` and `timezone`.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Cron(Arc<Inner>);

#[derive(Clone)]
struct Inner {
    pattern: Pattern,
    expression: Box<str>,
    dialect: Dialect,
    /// `None` is the system's.
    zone: Option<Zone>,
}

impl Cron {
    /// Reads a [standard](Dialect::Standard) expression, a nickname such as `@daily`, or the name
    /// of a [preset](super::presets).
    ///
    /// An expression that looks written for another dialect and would mean something else there is
    /// refused, with both readings in the error. [`parse_as`](Self::parse_as) settles it.
    ///
    /// ```
    /// use hostling::cron::{Cron, Dialect};
    ///
    /// assert_eq!(Cron::parse("0 12 * * 2")?.describe(), "At 12:00 on Tuesday");
    ///
    /// assert!(Cron::parse("0 0 12 ? * 2").is_err());
    /// assert_eq!(Cron::parse_as("0 0 12 ? * 2", Dialect::Quartz)?.describe(), "At 12:00 on Monday");
    /// # Ok::<(), hostling::cron::CronError>(())
    /// ```
    pub fn parse(expression: &str) -> Result<Self, CronError> {
        Self::read_with(expression, Dialect::Standard, read_unnamed)
    }

    /// Reads an expression in the named dialect.
    pub fn parse_as(expression: &str, dialect: Dialect) -> Result<Self, CronError> {
        Self::read_with(expression, dialect, |text| read(text, dialect))
    }

    fn read_with(
        text: &str,
        dialect: Dialect,
        reader: impl FnOnce(&str) -> Result<Pattern, String>,
    ) -> Result<Self, CronError> {
        let refuse = |problem| CronError::new("cron expression", text, problem);
        let expression = tidy(text).map_err(refuse)?;
        let pattern = reader(&expression).map_err(refuse)?;
        Ok(Self(Arc::new(Inner {
            pattern,
            expression,
            dialect,
            zone: None,
        })))
    }

    /// The same expression on the clocks of `zone`, instead of the system's.
    #[must_use]
    pub fn timezone(mut self, zone: TimeZone) -> Self {
        Arc::make_mut(&mut self.0).zone = Some(Zone::new(zone));
        self
    }

    /// The zone given to [`timezone`](Self::timezone), or else the system's.
    ///
    /// It fails only if the system's zone is needed and is wrong, as with a misspelt `TZ`.
    pub fn zone(&self) -> Result<TimeZone, CronError> {
        self.given_zone().cloned().map_or_else(system_zone, Ok)
    }

    /// The zone given to [`timezone`](Self::timezone), if one was.
    pub(crate) fn given_zone(&self) -> Option<&TimeZone> {
        self.0.zone.as_ref().map(Zone::rules)
    }

    /// The expression as it was written, with one space between fields.
    pub fn expression(&self) -> &str {
        &self.0.expression
    }

    /// The dialect that it was read in.
    pub fn dialect(&self) -> Dialect {
        self.0.dialect
    }

    /// The schedule in English, such as `At 09:00 on Monday to Friday (Europe/Paris)`.
    pub fn describe(&self) -> String {
        let schedule = self.describe_times();
        match self.0.zone.as_ref().and_then(Zone::name) {
            Some(zone) => format!("{schedule} ({zone})"),
            None => schedule,
        }
    }

    /// The same, without the zone.
    pub(crate) fn describe_times(&self) -> String {
        describe(&self.0.pattern)
    }

    /// The first run strictly later than `after`.
    ///
    /// It is `None`, and quickly, if there will never be one, as for 30 February or a year that has
    /// passed. It is also `None` if [`zone`](Self::zone) fails.
    ///
    /// # Clock changes
    ///
    /// If the minute or hour field starts with `*`, the schedule runs whenever the clock shows a
    /// match: on both passes of a repeated hour, and not at all in a skipped one. Any other
    /// schedule runs on the first pass only, and its skipped matches become one run at the instant
    /// of the change.
    pub fn next_after(&self, after: Timestamp) -> Option<Timestamp> {
        let zone = self.0.zone.as_ref().or_else(|| Zone::system().ok())?;
        next_run(&self.0.pattern, zone, after)
    }

    /// Every run strictly later than `after`, in order.
    pub fn upcoming(&self, after: Timestamp) -> impl Iterator<Item = Timestamp> + use<> {
        let cron = self.clone();
        iter::successors(self.next_after(after), move |&run| cron.next_after(run))
    }
}

impl Inner {
    /// The pattern is left out, since it follows from these.
    fn identity(&self) -> (&str, Dialect, &Option<Zone>) {
        (&self.expression, self.dialect, &self.zone)
    }
}

impl PartialEq for Inner {
    fn eq(&self, other: &Self) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Inner {}

impl Hash for Inner {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}

impl FromStr for Cron {
    type Err = CronError;

    fn from_str(expression: &str) -> Result<Self, CronError> {
        Self::parse(expression)
    }
}

impl fmt::Display for Cron {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.expression())
    }
}

impl fmt::Debug for Cron {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cron")
            .field("expression", &self.expression())
            .field("dialect", &self.dialect())
            .field("zone", &self.0.zone.as_ref().and_then(Zone::name))
            .finish()
    }
}
