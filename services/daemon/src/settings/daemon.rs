//! The whole configuration.

use std::num::NonZeroU32;
use std::sync::Arc;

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
            table.keep(Host::with_config(config.clone()));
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
                ServiceSettings::read(name, config)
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
                    others,
                },
                max_concurrency: scheduler.and_then(|section| section.max_concurrency),
                throttles,
                jobs,
            })
        })
    }
}
