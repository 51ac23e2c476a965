//! `hostling run`.

use std::os::unix::net::UnixListener;
use std::path::Path;

use anyhow::{anyhow, ensure};
use hostling::config::Config;
use hostling::{Host, Result};
use hostling_dashboard::{Dashboard, ServiceOutput};

use crate::alerts::service::Alerts;
use crate::control::server::Server;
use crate::control::socket::{Slot, is_foreign};
use crate::jobs::loader::JobLoader;
use crate::process::inherited::raise_file_limit;
use crate::process::janitor::Janitor;
use crate::services::add::ServiceMaker;
use crate::services::state::ProcessState;
use crate::settings::control::ControlSettings;
use crate::settings::daemon::Settings;

pub fn run(config: Config) -> Result {
    // The host would report its own two sections' problems and no others.
    let mut host = Host::with_config(config.clone())
        .map_err(|error| Settings::read(&config).err().unwrap_or(error))?;
    let watched = host
        .reloader()
        .watch_with(|config| Ok(Settings::read(config)?))?;
    let settings = watched.get();
    host.init_logging();
    // Unlike `check`, it goes on, since a reload may bring jobs.
    if let Err(error) = settings.require_work(&config) {
        tracing::warn!("{error}");
    }
    let (_slots, listener) = open_control_socket(&settings)?;
    raise_file_limit();
    let janitor = Janitor::start()?;

    host.store(settings.store.store.clone())?;
    // Before the store is first pruned.
    host.scheduler().retention(settings.scheduler.retention());
    let (context, output) = (host.context(), ServiceOutput::default());
    let states = ProcessState::of_all(&settings.services);
    // First in and last out, so that the probes answer all through start-up and shutdown.
    if let Some(dashboard) = Dashboard::from_config(&config)? {
        host.add_hosted_service(dashboard.service_output(output.clone()));
    }
    if settings.alerts.is_some() {
        let (watched, output, janitor) = (watched.clone(), output.clone(), janitor.clone());
        host.add_hosted_service(Alerts::new(&context, watched, &states, output, janitor));
    }
    host.add_hosted_service(JobLoader::new(&context, watched.clone(), janitor.clone()));
    let maker = ServiceMaker {
        settings: watched,
        janitor,
        output,
    };
    maker.add_all(&mut host, &settings.services, &states);

    let server = Server {
        host: context,
        has_database: settings.store.store.is_durable(),
        states,
    };
    Ok(host.run_blocking_after(async |_| {
        if let Some(listener) = listener {
            tokio::spawn(server.serve(listener.try_into()?));
        }
        Ok(())
    })?)
}

/// A configuration's own folder may well be read-only, so only a chosen one has to work.
///
/// A slot whose socket fails is held all the same, since its lock keeps a second daemon out.
fn open_control_socket(settings: &Settings) -> Result<(Vec<Slot>, Option<UnixListener>)> {
    let mut slots = Vec::new();
    let mut listen_in = |folder: &Path| {
        let slot = Slot::take(folder)?;
        let listener = slot.listen();
        slots.push(slot);
        listener
    };
    let ControlSettings { folder, fallback } = &settings.control;
    let listener = match (listen_in(folder), fallback) {
        (Err(error), Some(fallback)) => {
            let (reason, folder) = (format!("{error:#}"), fallback.display());
            tracing::info!(reason, %folder, "using a temporary folder for the control socket");
            let listener = match is_foreign(fallback) {
                true => Err(anyhow!("{folder} is not a private folder of this user")),
                false => listen_in(fallback),
            };
            listener.inspect_err(warn_of_no_socket).ok()
        }
        (listener, _) => Some(listener?),
    };
    ensure!(
        slots.iter().all(|slot| slot.number == 1) || settings.store.store.is_durable(),
        "a daemon is running with this configuration already, and a second would run \
         every job again; stop that one, or give them a database to share under [store]"
    );
    Ok((slots, listener))
}

fn warn_of_no_socket(error: &anyhow::Error) {
    let error = format!("{error:#}");
    tracing::warn!(
        error,
        "commands cannot reach this daemon; set `folder` under [control]"
    );
}
