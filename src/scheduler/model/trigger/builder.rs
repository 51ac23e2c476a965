//! How users describe a trigger.

use std::fmt;
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use jiff::Timestamp;
use jiff::civil::{Date, Time, Weekday};
use jiff::tz::TimeZone;

use super::exclusions::Exclusions;
use super::settings::TriggerSettings;
use super::timing::{CalendarUnit, Pattern, Timing};
use crate::cron::error::CronError;
use crate::cron::into_cron::IntoCron;
use crate::scheduler::model::data::into::{IntoJobData, deferring_errors};
use crate::scheduler::model::data::map::JobData;
use crate::scheduler::model::job::args::JobArgs;
use crate::scheduler::model::name::check_name;
use crate::throttle::priority::Priority;

const MAX_JITTER: Duration = Duration::from_secs(366 * 86_400);

/// When a job runs, and with what data laid over the job's own. It displays as plain words.
///
/// Delays count from when the trigger is added, or from the host's start if that comes later.
/// A trigger that has fired for the last time is removed; its job stays. Settings that cannot
/// work, such as a zero interval, are refused when it is added.
///
/// ```
/// use hostling::cron::parse_zone;
/// use hostling::jiff::civil::date;
/// use hostling::scheduler::Trigger;
///
/// let europe = Trigger::cron("0 9 * * MON-FRI")?
///     .name("europe")
///     .timezone(parse_zone("Europe/Paris")?)
///     .except_dates([date(2030, 12, 25)])
///     .data([("CustomerId", 1)]);
/// # hostling::Result::<()>::Ok(())
/// ```
#[derive(Clone, Debug, PartialEq)]
#[must_use = "a trigger does nothing until it is added to a job"]
pub struct Trigger {
    pub(crate) timing: Timing,
    pub(crate) settings: Arc<TriggerSettings>,
}

impl Trigger {
    /// Fires whenever the [cron expression](crate::cron) matches.
    pub fn cron(expression: impl IntoCron) -> Result<Self, CronError> {
        Ok(Self::new(Pattern::Cron(expression.into_cron()?)))
    }

    /// Fires at a fixed rate, without drift, first after one period of at least 1 ms.
    pub fn every(period: Duration) -> Self {
        Self::new(Pattern::Every(period))
    }

    /// Fires after `delay`, and again that long after each run has ended.
    pub fn fixed_delay(delay: Duration) -> Self {
        Self::new(Pattern::FixedDelay(delay))
    }

    /// Fires every `count` days, weeks or months, at the same local time across clock changes.
    ///
    /// Set the first date and the time of day with [`starts_at`](Self::starts_at).
    pub fn calendar(count: u32, unit: CalendarUnit) -> Self {
        Self::new(Pattern::Calendar(count, unit))
    }

    /// Fires once, after `delay`.
    pub fn after(delay: Duration) -> Self {
        Self::new(Pattern::After(delay))
    }

    /// Fires once, at `date`. A date that has passed follows the job's misfire policy.
    pub fn at(date: impl Into<Timestamp>) -> Self {
        Self::new(Pattern::At(date.into()))
    }

    /// Fires once, as soon as its job may run.
    pub fn now() -> Self {
        Self::after(Duration::ZERO)
    }

    fn new(pattern: Pattern) -> Self {
        static PLAIN: LazyLock<Arc<TriggerSettings>> = LazyLock::new(Arc::default);
        Self {
            timing: Timing::new(pattern),
            settings: PLAIN.clone(),
        }
    }

    /// Its name among the job's triggers, `default` unless set.
    pub fn name(mut self, name: impl Into<String>) -> Self {
        self.settings_mut().name = name.into().into();
        self
    }

    /// Adds data that its runs see in place of the job's, key by key.
    pub fn data(mut self, data: impl IntoJobData) -> Self {
        self.settings_mut().data.overlay(&deferring_errors(data));
        self
    }

    /// Gives the runs of a typed job their arguments, as its data.
    pub fn args(self, args: &impl JobArgs) -> Self {
        self.data(JobData::of_args(args))
    }

    /// Decides whose run goes first when several are due or wait for a limit.
    pub fn priority(mut self, priority: Priority) -> Self {
        self.settings_mut().priority = priority;
        self
    }

    /// Holds back each run by a random time up to `jitter`, to spread load.
    pub fn jitter(mut self, jitter: Duration) -> Self {
        self.settings_mut().jitter = jitter;
        self
    }

    /// Ends after that many runs in all. Skipped ticks and retries do not count.
    pub fn times(mut self, times: u32) -> Self {
        self.settings_mut().times = Some(times);
        self
    }

    /// Fires no sooner than this. An interval first fires exactly then, and at once if it is zero.
    pub fn initial_delay(mut self, delay: Duration) -> Self {
        self.timing.initial_delay = Some(delay);
        self
    }

    /// Fires no sooner than `start`. An interval counts from it, even if it has passed.
    pub fn starts_at(mut self, start: impl Into<Timestamp>) -> Self {
        self.timing.starts_at = Some(start.into());
        self
    }

    /// Has no tick later than `end`.
    pub fn ends_at(mut self, end: impl Into<Timestamp>) -> Self {
        self.timing.ends_at = Some(end.into());
        self
    }

    /// The zone of its cron expression, calendar and exclusions. The default is the system's.
    ///
    /// An interval counts exact time and would ignore a zone, so an interval of whole days refuses one.
    /// Use [`calendar`](Self::calendar) to keep a time of day.
    pub fn timezone(mut self, zone: TimeZone) -> Self {
        self.timing.set_zone(zone);
        self
    }

    /// Leaves out ticks on these dates, such as holidays.
    ///
    /// Under any exclusion, a one-shot or fixed-delay trigger waits for the exclusion to end.
    pub fn except_dates(mut self, dates: impl IntoIterator<Item = Date>) -> Self {
        self.exclusions().dates.extend(dates);
        self
    }

    /// Leaves out ticks on these days of the week.
    pub fn except_weekdays(mut self, weekdays: impl IntoIterator<Item = Weekday>) -> Self {
        for weekday in weekdays {
            self.exclusions().add_weekday(weekday);
        }
        self
    }

    /// Leaves out ticks from `start` until just before `end` each day. It may pass midnight.
    pub fn except_between(mut self, start: Time, end: Time) -> Self {
        self.exclusions().windows.push((start, end));
        self
    }

    /// The times it would fire at if it were added at `start` and its runs took no time,
    /// before jitter.
    pub fn upcoming(&self, start: Timestamp) -> impl Iterator<Item = Timestamp> {
        let cursor = self
            .timing
            .check()
            .ok()
            .and_then(|()| self.timing.arm(start));
        let following = move |&tick: &Timestamp| match self.timing.waits_for_run() {
            true => self.timing.tick_after_run(tick),
            false => self.timing.tick_after(cursor?.anchor, tick),
        };
        let times = self
            .settings
            .times
            .map_or(usize::MAX, |times| times as usize);
        std::iter::successors(cursor.map(|cursor| cursor.next), following).take(times)
    }

    /// Checks the settings, but not whether any tick is left: a program that declares a trigger
    /// with an end must still start after that end.
    pub(crate) fn check(&self, now: Timestamp) -> Result<(), String> {
        let check = || {
            check_name("name", self.settings.name.as_str())?;
            self.timing.check()?;
            self.settings
                .data
                .check()
                .map_err(|error| error.to_string())?;
            if self.settings.times == Some(0) {
                return Err("it is set to fire 0 times".into());
            }
            if self.settings.jitter > MAX_JITTER {
                return Err("the jitter is longer than a year".into());
            }
            if self.timing.can_never_fire(now) {
                return Err(format!("it can never fire ({self})"));
            }
            Ok(())
        };
        check().map_err(|problem: String| format!("trigger {:?}: {problem}", self.settings.name))
    }

    fn settings_mut(&mut self) -> &mut TriggerSettings {
        Arc::make_mut(&mut self.settings)
    }

    fn exclusions(&mut self) -> &mut Exclusions {
        self.timing.exclusions.get_or_insert_default()
    }
}

impl fmt::Display for Trigger {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.timing.fmt(f)
    }
}
