//! `[jobs.NAME]`.

use std::num::NonZeroU32;
use std::time::Duration;

use hostling::config::{Config, ConfigError, NonZeroDuration};
use hostling::retry::Retry;
use hostling::scheduler::{JobData, JobSpec, Misfire, Overlap};
use serde::Deserialize;

use super::command::{self, CommandSettings};
use super::defaults::Defaults;
use super::table::Table;
use super::trigger::{self, Kind, TriggerSettings, Zone};
use super::{backoff, probe};

/// The name of the trigger that is written in the job's own table.
const INLINE_TRIGGER: &str = "default";
const DEFAULT_MISFIRE_CAP: u32 = 100;

#[derive(PartialEq)]
pub struct JobSettings {
    pub name: String,
    pub action: Action,
    pub policies: Policies,
    /// Whether it lives in the database store, if there is one.
    pub durable: bool,
    /// Whether `durable` was written, and so applies to `after` triggers too.
    pub durable_is_chosen: bool,
    pub triggers: Vec<TriggerSettings>,
    pub expect_success_every: Option<Duration>,
}

#[derive(PartialEq)]
pub enum Action {
    Log(String),
    Command(CommandSettings),
}

#[derive(PartialEq)]
pub struct Policies {
    description: Option<String>,
    data: JobData,
    overlap: Overlap,
    misfire: Misfire,
    max_concurrency: Option<NonZeroU32>,
    throttle: Option<String>,
    timeout: Option<NonZeroDuration>,
    grace: Option<Duration>,
    retry: Retry,
    at_most_once: bool,
}

#[derive(Deserialize)]
#[serde(rename_all = "kebab-case")]
enum MisfireName {
    RunOnce,
    Skip,
    RunAll,
}

impl JobSettings {
    pub fn read(
        name: &str,
        config: &Config,
        defaults: &Defaults,
        throttles: &[String],
        has_alerts: bool,
    ) -> Result<Self, ConfigError> {
        Table::read_entry(config, |table| {
            let action = read_action(table, defaults);
            let mut policies = Policies::read(table, throttles);
            table.check("", probe::check(name, |job| policies.apply(job)));
            let triggers = read_triggers(table, defaults);
            if matches!(&action, Some(Action::Command(command)) if command.sets("CRON_TZ"))
                && triggers.iter().any(|trigger| trigger.zone.is_none())
            {
                let problem = "the variable CRON_TZ does not set the schedule's zone, as it does \
                               in a crontab; set the key `timezone`";
                table.refuse("env", problem);
            }
            if !has_alerts {
                table.refuse_without(&["expect_success_every"], "[alerts]");
            }
            let expect_success_every = table.get("expect_success_every");
            // `overlap` keeps only a trigger's own runs apart, and a second backup must not begin
            // beside the first just because someone asked for it.
            let is_scheduled_command =
                matches!(action, Some(Action::Command(_))) && !triggers.is_empty();
            if is_scheduled_command && policies.overlap != Overlap::Allow {
                policies.max_concurrency.get_or_insert(NonZeroU32::MIN);
            }
            let durable: Option<bool> = table.get("durable");
            let is_warm_up = !triggers.is_empty() && triggers.iter().all(|t| t.kind == Kind::After);
            Some(Self {
                name: name.to_owned(),
                action: action?,
                policies,
                durable: durable.unwrap_or(!is_warm_up),
                durable_is_chosen: durable.is_some(),
                triggers,
                expect_success_every: expect_success_every.map(NonZeroDuration::get),
            })
        })
    }
}

impl Policies {
    fn read(table: &mut Table, throttles: &[String]) -> Self {
        let throttle: Option<String> = table.get("throttle");
        if let Some(name) = throttle.as_ref().filter(|name| !throttles.contains(name)) {
            table.refuse("throttle", format_args!("there is no [throttles.{name}]"));
        }
        if !table.has("retries") {
            table.refuse_without(&backoff::KEYS, "`retries`");
        }
        let retry = Retry::times(table.get("retries").unwrap_or_default());
        Self {
            description: table.get("description"),
            data: table.get("data").unwrap_or_default(),
            overlap: table.get("overlap").unwrap_or_default(),
            misfire: read_misfire(table),
            max_concurrency: table.get("max_concurrency"),
            throttle,
            timeout: table.get("timeout"),
            grace: table.get("grace"),
            retry: retry.backoff(backoff::read(table)),
            at_most_once: table.get("at_most_once").unwrap_or_default(),
        }
    }

    pub fn apply(&self, job: JobSpec) -> JobSpec {
        let mut job = self
            .apply_to_attempt(job)
            .overlap(self.overlap)
            .misfire(self.misfire)
            .retry(self.retry);
        if let Some(description) = &self.description {
            job = job.description(description);
        }
        if let Some(limit) = self.max_concurrency {
            job = job.max_concurrency(limit.get());
        }
        if let Some(throttle) = &self.throttle {
            job = job.throttle(throttle);
        }
        if self.at_most_once {
            job = job.at_most_once();
        }
        job
    }

    /// Only what shapes a single attempt.
    pub fn apply_to_attempt(&self, mut job: JobSpec) -> JobSpec {
        if let Some(timeout) = self.timeout {
            job = job.timeout(timeout.get());
        }
        if let Some(grace) = self.grace {
            job = job.grace(grace);
        }
        job.data(self.data.clone())
    }
}

fn read_action(table: &mut Table, defaults: &Defaults) -> Option<Action> {
    let command = CommandSettings::read(table, &defaults.command);
    if table.exactly_one(&["command", "log"])? == "command" {
        return command.map(Action::Command);
    }
    table.refuse_without(&command::OPTIONS, "`command`");
    table.get("log").map(Action::Log)
}

fn read_misfire(table: &mut Table) -> Misfire {
    let misfire = match table.get("misfire") {
        Some(MisfireName::RunAll) => {
            let cap = table.get("misfire_cap").unwrap_or(DEFAULT_MISFIRE_CAP);
            return Misfire::RunAll { cap };
        }
        Some(MisfireName::Skip) => Misfire::Skip,
        Some(MisfireName::RunOnce) | None => Misfire::RunOnce,
    };
    table.refuse_without(&["misfire_cap"], "`misfire = \"run-all\"`");
    misfire
}

fn read_triggers(table: &mut Table, defaults: &Defaults) -> Vec<TriggerSettings> {
    let zone = Zone::read(table, Zone::Default(defaults.zone.clone()));
    let mut triggers = Vec::new();
    let has_inline = trigger::SCHEDULES.iter().any(|key| table.has(key));
    if has_inline {
        triggers.extend(read_trigger(table, INLINE_TRIGGER, zone.clone(), None));
    } else {
        table.refuse_without(&trigger::OPTIONS, "a schedule in the same table");
    }
    triggers.extend(table.each("triggers", |name, config| {
        Table::read_entry(config, |table| {
            if has_inline && name == INLINE_TRIGGER {
                table.refuse("", "the schedule in the job's own table has this name");
            }
            let zone = Zone::read(table, zone.clone());
            let data = table.get("data");
            read_trigger(table, name, zone, data)
        })
    }));
    triggers
}

fn read_trigger(
    table: &mut Table,
    name: &str,
    zone: Zone,
    data: Option<JobData>,
) -> Option<TriggerSettings> {
    let mut settings = TriggerSettings::read(table, name, zone)?;
    settings.trigger = settings.trigger.data(data.unwrap_or_default());
    table.check("", probe::check_trigger(&settings.trigger))?;
    Some(settings)
}
