//! Puts the configured services into the host.

use std::sync::Arc;

use hostling::cluster::Singleton;
use hostling::{BackgroundService, Host, ReadySignal, Strategy, Supervisor, Watched, factory};
use hostling_dashboard::ServiceOutput;

use super::command::{CommandService, Launch};
use super::health_check;
use super::heartbeat::Heartbeat;
use super::state::ProcessState;
use crate::process::janitor::Janitor;
use crate::settings::daemon::{JOB_LOADER, Settings};
use crate::settings::service::{Mode, OnExit, ServiceSettings, Work};

/// What all the services are made with.
pub struct ServiceMaker {
    pub settings: Watched<Settings>,
    pub janitor: Janitor,
    pub output: ServiceOutput,
}

impl ServiceMaker {
    pub fn add_all(
        &self,
        host: &mut Host,
        services: &[ServiceSettings],
        states: &[Arc<ProcessState>],
    ) {
        for (service, states) in services
            .iter()
            .zip(states.chunk_by(|a, b| a.service == b.service))
        {
            match service.supervision.mode {
                Mode::Instances(_) => self.add_instances(host, service, states),
                _ => self.add_one(host, service, &states[0]),
            }
        }
        health_check::add(&host.health(), states.to_vec());
    }

    fn add_one(&self, host: &mut Host, service: &ServiceSettings, state: &Arc<ProcessState>) {
        let (name, supervision, ready) = (&service.name, &service.supervision, ReadySignal::new());
        let make = self.maker(service, state, &ready);
        let mut options = match supervision.mode {
            Mode::Singleton => host.add_hosted_service(Singleton::new(name, move |fence| {
                make(Some(("FENCING_TOKEN", fence.get())))
            })),
            _ => host.add_hosted_service(factory(move || make(None))),
        };
        if supervision.mode == Mode::Single && matches!(service.work, Work::Command(_)) {
            options = options.ready_when(ready);
        }
        if let Some(names) = dependencies(service) {
            options = options.depends_on(names);
        }
        let options = options.name(name).stop_timeout(supervision.stop_timeout);
        match supervision.on_exit {
            OnExit::FailureStopsHost => options.escalate_failure(),
            OnExit::Ignore => options.ignore_failure(),
            OnExit::Restart { policy, .. } => options.restart(policy),
        };
    }

    fn add_instances(
        &self,
        host: &mut Host,
        service: &ServiceSettings,
        states: &[Arc<ProcessState>],
    ) {
        let supervision = &service.supervision;
        let mut group = Supervisor::new(&service.name, Strategy::OneForOne);
        for state in states {
            let ready = ReadySignal::new();
            let variable = state.instance.map(|number| ("INSTANCE", number.into()));
            let make = self.maker(service, state, &ready);
            let instance = factory(move || make(variable));
            let options = group.add_hosted_service(instance);
            let options = options.name(&state.name).independent().ready_when(ready);
            match supervision.on_exit {
                OnExit::FailureStopsHost => options.escalate_failure(),
                OnExit::Ignore => options.ignore_failure(),
                OnExit::Restart { policy, .. } => options.restart(policy),
            };
        }
        let options = host.add_hosted_service(group);
        let options = options.stop_timeout(supervision.stop_timeout);
        if let Some(names) = dependencies(service) {
            options.depends_on(names);
        }
    }

    /// The function that makes the service for each start, given a variable of its own.
    fn maker(
        &self,
        service: &ServiceSettings,
        state: &Arc<ProcessState>,
        ready: &ReadySignal,
    ) -> impl Fn(Option<(&'static str, u64)>) -> Box<dyn BackgroundService> + use<> {
        let (service, state, ready) = (service.clone(), state.clone(), ready.clone());
        let (watched, janitor) = (self.settings.clone(), self.janitor.clone());
        let output = self.output.clone();
        move |variable| match &service.work {
            Work::Heartbeat(heartbeat) => Box::new(Heartbeat(heartbeat.clone())),
            Work::Command(at_start) => Box::new(CommandService::new(Launch {
                settings: match watched.get().service(&service.name).map(|it| &it.work) {
                    Some(Work::Command(reloaded)) => reloaded.clone(),
                    _ => at_start.clone(),
                },
                variable,
                state: state.clone(),
                ready: ready.clone(),
                janitor: janitor.clone(),
                output: output.clone(),
            })),
        }
    }
}

/// Naming the last of the daemon's own services keeps those first in and last out.
fn dependencies(service: &ServiceSettings) -> Option<impl Iterator<Item = &str>> {
    let names = service.supervision.depends_on.as_ref()?;
    Some(names.iter().map(String::as_str).chain([JOB_LOADER]))
}
