//! The services that `[services.NAME]` can describe.

mod command;
mod heartbeat;

use hostling::{BackgroundService, Host, factory};

use self::command::CommandService;
use self::heartbeat::Heartbeat;
use crate::process::janitor::Janitor;
use crate::settings::service::{OnExit, ServiceSettings, Work};

pub fn add(host: &mut Host, settings: &ServiceSettings, janitor: &Janitor) {
    match settings.work.clone() {
        Work::Heartbeat(heartbeat) => {
            add_supervised(host, settings, move || Heartbeat(heartbeat.clone()));
        }
        Work::Command(command) => {
            let (janitor, timeout) = (janitor.clone(), settings.stop_timeout);
            let make = move || CommandService::new(command.clone(), timeout, janitor.clone());
            add_supervised(host, settings, make);
        }
    }
}

fn add_supervised<S: BackgroundService>(
    host: &mut Host,
    settings: &ServiceSettings,
    make: impl FnMut() -> S + Send + 'static,
) {
    let options = host
        .add_hosted_service(factory(make))
        .name(&settings.name)
        .stop_timeout(settings.stop_timeout);
    match settings.on_exit {
        OnExit::FailureStopsHost => options.escalate_failure(),
        OnExit::Ignore => options.ignore_failure(),
        OnExit::Restart(restart) => options.restart(restart),
    };
}
