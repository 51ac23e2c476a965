//! The services that `[services.NAME]` can describe.

mod command;
mod heartbeat;
mod readiness;

use std::sync::Arc;

use hostling::cluster::{FencingToken, Singleton};
use hostling::{BackgroundService, Host, factory};
use hostling_dashboard::ServiceOutput;

use self::command::{CommandService, OnLine};
use self::heartbeat::Heartbeat;
use self::readiness::ExitFlag;
use crate::process::janitor::Janitor;
use crate::process::output::log_line;
use crate::settings::service::{OnExit, ServiceSettings, Work};

pub fn add_all(
    host: &mut Host,
    services: &[ServiceSettings],
    janitor: &Janitor,
    output: &ServiceOutput,
) {
    let flags = Vec::from_iter(services.iter().map(ExitFlag::new));
    for (service, flag) in services.iter().zip(&flags) {
        add(host, service, flag.clone(), janitor, output);
    }
    readiness::add_check(&host.health(), flags);
}

fn add(
    host: &mut Host,
    settings: &ServiceSettings,
    flag: ExitFlag,
    janitor: &Janitor,
    output: &ServiceOutput,
) {
    match settings.work.clone() {
        Work::Heartbeat(heartbeat) => {
            add_supervised(host, settings, move |_| Heartbeat(heartbeat.clone()));
        }
        Work::Command(command) => {
            let (janitor, timeout) = (janitor.clone(), settings.stop_timeout);
            let (name, output) = (settings.name.clone(), output.clone());
            let on_line: OnLine = Arc::new(move |line| {
                log_line(line);
                output.write_line(&name, line);
            });
            let make = move |fence| {
                let (flag, janitor) = (flag.clone(), janitor.clone());
                CommandService::new(&command, fence, timeout, flag, janitor, on_line.clone())
            };
            add_supervised(host, settings, make);
        }
    }
}

fn add_supervised<S: BackgroundService>(
    host: &mut Host,
    settings: &ServiceSettings,
    mut make: impl FnMut(Option<FencingToken>) -> S + Send + 'static,
) {
    let name = &settings.name;
    let options = match settings.singleton {
        true => host.add_hosted_service(Singleton::new(name, move |fence| make(Some(fence)))),
        false => host.add_hosted_service(factory(move || make(None))),
    };
    let options = options.name(name).stop_timeout(settings.stop_timeout);
    match settings.on_exit {
        OnExit::FailureStopsHost => options.escalate_failure(),
        OnExit::Ignore => options.ignore_failure(),
        OnExit::Restart { policy, .. } => options.restart(policy),
    };
}
