//! The whole configuration.

use std::sync::Arc;
use std::time::Duration;

use hostling::config::{Config, ConfigError};
use hostling::throttle::Limits;
use hostling::{Host, HostedService};
use hostling_dashboard::Dashboard;

use super::alerts::AlertSettings;
use super::control::ControlSettings;
use super::defaults::Defaults;
use super::job::JobSettings;
use super::scheduler::SchedulerSettings;
use super::service::ServiceSettings;
use super::store::StoreSettings;
use super::table::Table;

/// The name of the service that gives `[jobs]` to the scheduler.
pub const JOB_LOADER: &str = "job loader";
/// The name of the service that runs the command of `[alerts]`.
pub const ALERTS: &str = "alerts";

pub struct Settings {
    pub store: StoreSettings,
    pub control: ControlSettings,
    pub scheduler: SchedulerSettings,
    pub throttles: Vec<(String, Limits)>,
    pub alerts: Option<AlertSettings>,
    pub services: Vec<ServiceSettings>,
    pub jobs: Vec<Arc<JobSettings>>,
    has_dashboard: bool,
    /// The sections that other crates read, kept only to notice a change.
    others: [Option<serde_json::Value>; 3],
}

impl Settings {
    /// Reports every problem in `config` at once.
    pub fn read(config: &Config) -> Result<Self, ConfigError> {
        Table::read(config, |table| {
            let host = table.keep(Host::with_config(config.clone()));
            let time_to_stop = host.map(|host| time_to_stop(&host));
            let dashboard = table.keep(Dashboard::from_config(config)).flatten();
            let others = ["host", "log", "dashboard"].map(|section| table.get(section));
            for section in ["store", "control", "scheduler"] {
                table.allow(section);
            }
            let store = table.keep(StoreSettings::read(config));
            let control = table.keep(ControlSettings::read(config));
            let scheduler = table.keep(SchedulerSettings::read(config));
            let defaults = table.nested("defaults", Defaults::read).unwrap_or_default();
            let has_alerts = table.has("alerts");
            let alerts = table.nested("alerts", |it| AlertSettings::read(it, &defaults.command));

            let mut own_services = vec![JOB_LOADER.to_owned()];
            own_services.extend(dashboard.as_ref().map(HostedService::name));
            own_services.extend(has_alerts.then(|| ALERTS.to_owned()));
            let mut earlier = Vec::new();
            let services = table.each("services", |name, config| {
                if own_services.iter().any(|own| own == name) {
                    return Err(config.error("", "a service of the daemon's own has this name"));
                }
                let defaults = &defaults.command;
                let service = ServiceSettings::read(name, config, defaults, &earlier, time_to_stop);
                earlier.push(name.to_owned());
                service
            });
            for (_, name) in services.iter().flat_map(ServiceSettings::instance_names) {
                if earlier.contains(&name) {
                    table.refuse(
                        "services",
                        format_args!("an instance is named {name:?} too"),
                    );
                }
            }
            let mut throttle_names = Vec::new();
            let throttles = table.each("throttles", |name, config| {
                throttle_names.push(name.to_owned());
                Ok((name.to_owned(), config.section("")?))
            });
            let jobs = table.each("jobs", |name, config| {
                JobSettings::read(name, config, &defaults, &throttle_names, has_alerts)
                    .map(Arc::new)
            });
            Some(Self {
                store: store?,
                control: control?,
                scheduler: scheduler?,
                throttles,
                alerts,
                services,
                jobs,
                has_dashboard: dashboard.is_some(),
                others,
            })
        })
    }

    pub fn service(&self, name: &str) -> Option<&ServiceSettings> {
        self.services.iter().find(|service| service.name == name)
    }

    pub fn job(&self, name: &str) -> Option<&Arc<JobSettings>> {
        self.jobs.iter().find(|job| job.name == name)
    }

    /// The sections that differ from `running` in a way that only a restart applies.
    pub fn needing_restart(&self, running: &Self) -> Vec<&'static str> {
        let mut pairs = self.services.iter().zip(&running.services);
        let same_services = self.services.len() == running.services.len()
            && pairs.all(|(new, old)| new.is_supervised_like(old));
        let sections = [
            ("host", self.others[0] == running.others[0]),
            ("log", self.others[1] == running.others[1]),
            ("dashboard", self.others[2] == running.others[2]),
            ("store", self.store == running.store),
            ("control", self.control == running.control),
            ("alerts", self.alerts.is_none() || running.alerts.is_some()),
            ("services", same_services),
        ];
        let changed = sections.into_iter().filter(|(_, is_same)| !is_same);
        changed.map(|(name, _)| name).collect()
    }

    /// Refuses a configuration that asks for nothing, which most often means the wrong file.
    pub fn require_work(&self, config: &Config) -> Result<(), ConfigError> {
        if self.jobs.is_empty() && self.services.is_empty() && !self.has_dashboard {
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
