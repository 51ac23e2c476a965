//! What the daemon knows of a service's process, and the host does not.

use std::sync::Arc;

use hostling::{CancellationToken, Health, ServiceSnapshot, ServiceState};
use parking_lot::Mutex;

use crate::settings::service::{Mode, ServiceSettings, Supervision};

/// One service, or one of its instances, through all its restarts.
pub struct ProcessState {
    pub name: String,
    /// The name of its table under `[services]`.
    pub service: String,
    pub instance: Option<u32>,
    pub supervision: Supervision,
    live: Mutex<Live>,
}

#[derive(Default)]
struct Live {
    pid: Option<i32>,
    /// How often it had been restarted when its command last exited and should not have.
    exited_after: Option<u64>,
}

/// Forgets the process's id when it is dropped.
pub struct ProcessGuard {
    state: Arc<ProcessState>,
    /// A singleton that has lost its lease stands by with no restart, and is not missed.
    is_unwanted: CancellationToken,
}

impl ProcessState {
    pub fn of_all(services: &[ServiceSettings]) -> Vec<Arc<Self>> {
        let mut states = Vec::new();
        for service in services {
            let state = |instance, name| {
                Arc::new(Self {
                    name,
                    service: service.name.clone(),
                    instance,
                    supervision: service.supervision.clone(),
                    live: Mutex::default(),
                })
            };
            match service.supervision.mode {
                Mode::Instances(_) => {
                    states.extend((service.instance_names()).map(|(n, name)| state(Some(n), name)));
                }
                _ => states.push(state(None, service.name.clone())),
            }
        }
        states
    }

    pub fn started(self: &Arc<Self>, pid: i32, is_unwanted: CancellationToken) -> ProcessGuard {
        *self.live.lock() = Live {
            pid: Some(pid),
            exited_after: None,
        };
        ProcessGuard {
            state: self.clone(),
            is_unwanted,
        }
    }

    pub fn exited(&self, is_success: bool, health: &Health) {
        let restarts = health.service(&self.name).map(|it| it.restarts);
        let mut live = self.live.lock();
        live.pid = None;
        live.exited_after = restarts.filter(|_| !self.supervision.on_exit.accepts(is_success));
    }

    pub fn pid(&self) -> Option<i32> {
        self.live.lock().pid
    }

    /// Whether it runs, or has finished as it should. The host counts a service as running until
    /// what its command left behind has been stopped too.
    pub fn is_up(&self, snapshot: &ServiceSnapshot) -> bool {
        matches!(
            snapshot.state,
            ServiceState::Running | ServiceState::Finished
        ) && self.live.lock().exited_after < Some(snapshot.restarts)
    }
}

impl Drop for ProcessGuard {
    fn drop(&mut self) {
        let mut live = self.state.live.lock();
        live.pid = None;
        live.exited_after
            .take_if(|_| self.is_unwanted.is_cancelled());
    }
}
