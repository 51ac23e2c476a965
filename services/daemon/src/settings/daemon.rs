//! The whole configuration.

use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use hostling::config::{Config, ConfigError};
use hostling::throttle::Limits;
use hostling::{Host, HostedService};
use hostling_dashboard::Dashboard;
use serde::Deserialize;

use super::job::JobSettings;
use super::service::ServiceSettings;
use super::store::StoreSettings;
use super::table::Table;

/// The name of the service that gives `[jobs]` to the scheduler.
pub const JOB_LOADER: &str = "job loader";

pub struct Settings {
    pub fixed: Fixed,
    pub max_concurrency: Option<NonZeroU32>,
    pub throttles: Vec<(String, Limits)>,
    pub jobs: Vec<Arc<JobSettings>>,
}

/// What only a restart can change.
#[derive(PartialEq)]
pub struct Fixed {
    pub store: StoreSettings,
    pub services: Vec<ServiceSettings>,
    has_dashboard: bool,
    /// The sections that other crates read, kept only to notice a change.
    others: [Option<serde_json::Value>; 3],
}

#[derive(Deserialize)]
struct SchedulerSection {
    max_concurrency: Option<NonZeroU32>,
}

impl Settings {
    /// Reports every problem in `config` at once.
    pub fn read(config: &Config) -> Result<Self, ConfigError> {
        Table::read(config, |table| {
            let host = table.keep(Host::with_config(config.clone()));
            let time_to_stop = host.map(|host| time_to_stop(&host));
            let dashboard = table.keep(Dashboard::from_config(config)).flatten();
            let dashboard_name = dashboard.as_ref().map(HostedService::name);
            let others = ["host", "log", "dashboard"].map(|section| table.get(section));
            table.allow("store");
            let store = table.keep(StoreSettings::read(config));
            let scheduler: Option<SchedulerSection> = table.get("scheduler");
            let services = table.each("services", |name, config| {
                if name == JOB_LOADER || dashboard_name.as_deref() == Some(name) {
                    return Err(config.error("", "a service of the daemon's own has this name"));
                }
                ServiceSettings::read(name, config, time_to_stop)
            });
            let mut throttle_names = Vec::new();
            let throttles = table.each("throttles", |name, config| {
                throttle_names.push(name.to_owned());
                Ok((name.to_owned(), config.section("")?))
            });
            let jobs = table.each("jobs", |name, config| {
                JobSettings::read(name, config, &throttle_names).map(Arc::new)
            });
            Some(Self {
                fixed: Fixed {
                    store: store?,
                    services,
                    has_dashboard: dashboard.is_some(),
                    others,
                },
                max_concurrency: scheduler.and_then(|section| section.max_concurrency),
                throttles,
                jobs,
            })
        })
    }

    /// Refuses a configuration that asks for nothing, which most often means the wrong file.
    pub fn require_work(&self, config: &Config) -> Result<(), ConfigError> {
        if self.jobs.is_empty() && self.fixed.services.is_empty() && !self.fixed.has_dashboard {
            let problem = "there is nothing to run: no job, service or dashboard is configured";
            return Err(config.error("", problem));
        }
        Ok(())
    }
}

/// The most that shutdown can give a service.
fn time_to_stop(host: &Host) -> Duration {
    let delay: Option<Duration> = host.config().section("host.unready_delay").ok().flatten();
    (host.lifetime().shutdown_timeout()).saturating_sub(delay.unwrap_or_default())
}
