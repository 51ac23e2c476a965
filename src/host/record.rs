//! What is known of each service. It holds nothing of the service itself, so it can outlive it.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};

/// What a service is doing. It is serialised and displayed in lower case.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
#[non_exhaustive]
pub enum ServiceState {
    /// Its turn to start has not come.
    #[default]
    Pending,
    /// It is in `start`, or has yet to say that it is ready.
    Starting,
    /// It has started.
    Running,
    /// It is waiting to be started again.
    Restarting,
    /// Its `execute` returned `Ok` of its own accord.
    Finished,
    /// It has been told to stop.
    Stopping,
    /// It has stopped.
    Stopped,
    /// It failed or was aborted, and is not being restarted.
    Failed,
}

impl fmt::Display for ServiceState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// One service at one moment.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct ServiceSnapshot {
    /// Its name, which is unique in its host.
    pub name: String,
    /// The name of the supervisor that it is in.
    pub supervisor: Option<String>,
    /// What it is doing. A supervisor shows the first of these that any of its services is in:
    /// stopping, restarting, starting, running, failed, stopped, finished, pending.
    pub state: ServiceState,
    /// How often it has been restarted, for any reason.
    pub restarts: u64,
    /// How often it has failed.
    pub failures: u64,
    /// Its latest failure, with the chain of causes. It stays after a restart.
    pub last_error: Option<String>,
    /// When it last failed, by the host's clock.
    pub last_failed_at: Option<Timestamp>,
    /// When its back-off ends, while it is waiting to be started again.
    pub next_restart_at: Option<Timestamp>,
    /// When it last started, by the host's clock.
    pub started_at: Option<Timestamp>,
    /// How long its latest successful start took, with any wait for it to be ready.
    #[serde(rename = "start_seconds", default)]
    #[serde(with = "crate::clock::seconds::option")]
    pub start_took: Option<Duration>,
    /// How long its latest successful stop took, with the wait for `execute` to return.
    #[serde(rename = "stop_seconds", default)]
    #[serde(with = "crate::clock::seconds::option")]
    pub stop_took: Option<Duration>,
}

pub(super) struct Record {
    /// Ascends in the order added. Services under a supervisor share the supervisor's id.
    pub(super) id: u64,
    pub(super) name: Box<str>,
    children: Box<[Arc<Record>]>,
    pub(super) status: Mutex<Status>,
}

#[derive(Default)]
pub(super) struct Status {
    pub(super) state: ServiceState,
    pub(super) restarts: u64,
    pub(super) started_at: Option<Timestamp>,
    pub(super) start_took: Option<Duration>,
    pub(super) stop_took: Option<Duration>,
    /// `None` until the first failure or back-off, which saves memory for most services.
    failure_history: Option<Box<FailureHistory>>,
}

#[derive(Clone, Default)]
struct FailureHistory {
    failures: u64,
    last_error: Option<String>,
    last_failed_at: Option<Timestamp>,
    next_restart_at: Option<Timestamp>,
}

impl Record {
    pub(super) fn new(id: u64, name: Box<str>, children: Box<[Arc<Record>]>) -> Arc<Self> {
        Arc::new(Self {
            id,
            name,
            children,
            status: Mutex::default(),
        })
    }

    /// Whether this service, or one under it, has that name.
    pub(super) fn includes(&self, name: &str) -> bool {
        *self.name == *name || self.children.iter().any(|child| child.includes(name))
    }

    pub(super) fn set_state(&self, state: ServiceState) {
        self.status.lock().state = state;
    }

    pub(super) fn state(&self) -> ServiceState {
        self.status.lock().state
    }

    /// Changes the state only if `applies` accepts the current state, and says whether it did.
    pub(super) fn set_state_if(
        &self,
        state: ServiceState,
        applies: fn(ServiceState) -> bool,
    ) -> bool {
        let mut status = self.status.lock();
        let applies = applies(status.state);
        if applies {
            status.state = state;
        }
        applies
    }

    pub(super) fn set_restarting(&self, due: Timestamp) {
        let mut status = self.status.lock();
        status.state = ServiceState::Restarting;
        status
            .failure_history
            .get_or_insert_default()
            .next_restart_at = Some(due);
    }

    pub(super) fn note_failure(&self, summary: String, at: Timestamp) {
        let mut status = self.status.lock();
        let failure_history = status.failure_history.get_or_insert_default();
        failure_history.failures += 1;
        (failure_history.last_error, failure_history.last_failed_at) = (Some(summary), Some(at));
    }

    /// Appends this service's snapshot, and then those of the services under it.
    pub(super) fn snapshot_into(&self, supervisor: Option<&str>, all: &mut Vec<ServiceSnapshot>) {
        let position = all.len();
        let status = self.status.lock();
        let failure_history = status
            .failure_history
            .as_deref()
            .cloned()
            .unwrap_or_default();
        let is_waiting = status.state == ServiceState::Restarting;
        all.push(ServiceSnapshot {
            name: self.name.to_string(),
            supervisor: supervisor.map(str::to_owned),
            state: status.state,
            restarts: status.restarts,
            failures: failure_history.failures,
            last_error: failure_history.last_error,
            last_failed_at: failure_history.last_failed_at,
            next_restart_at: failure_history.next_restart_at.filter(|_| is_waiting),
            started_at: status.started_at,
            start_took: status.start_took,
            stop_took: status.stop_took,
        });
        drop(status);
        for child in &self.children {
            child.snapshot_into(Some(&self.name), all);
        }
        if let [own, under @ ..] = &mut all[position..]
            && let Some(state) = most_eventful(under)
        {
            own.state = state;
            own.started_at = under.iter().filter_map(|child| child.started_at).min();
            own.next_restart_at = under.iter().filter_map(|it| it.next_restart_at).min();
        }
    }
}

fn most_eventful(services: &[ServiceSnapshot]) -> Option<ServiceState> {
    use ServiceState::*;
    [
        Stopping, Restarting, Starting, Running, Failed, Stopped, Finished, Pending,
    ]
    .into_iter()
    .find(|state| services.iter().any(|service| service.state == *state))
}
