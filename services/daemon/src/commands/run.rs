//! `hostling run`.

use hostling::config::Config;
use hostling::{Host, Result};
use hostling_dashboard::{Dashboard, ServiceOutput};

use crate::jobs::loader::JobLoader;
use crate::process::inherited::raise_file_limit;
use crate::process::janitor::Janitor;
use crate::services;
use crate::settings::daemon::Settings;

pub fn run(config: Config) -> Result {
    // The host would report its own two sections' problems and no others.
    let mut host = Host::with_config(config.clone())
        .map_err(|error| Settings::read(&config).err().unwrap_or(error))?;
    let watched = host
        .reloader()
        .watch_with(|config| Ok(Settings::read(config)?))?;
    let settings = watched.get();
    // Unlike `check`, it goes on, since a reload may bring jobs.
    if let Err(error) = settings.require_work(&config) {
        host.init_logging();
        tracing::warn!("{error}");
    }
    raise_file_limit();
    let janitor = Janitor::start()?;

    host.store(settings.fixed.store.store.clone())?;
    let output = ServiceOutput::default();
    // First in and last out, so that the probes answer all through start-up and shutdown.
    if let Some(dashboard) = Dashboard::from_config(&config)? {
        host.add_hosted_service(dashboard.service_output(output.clone()));
    }
    host.add_hosted_service(JobLoader::new(host.scheduler(), watched, janitor.clone()));
    services::add_all(&mut host, &settings.fixed.services, &janitor, &output);
    Ok(host.run_blocking()?)
}
