//! Service snapshots, readiness and liveness.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;

use super::events::{ServiceEvent, ServiceEvents};
use super::health_check::{Check, CheckOptions, CheckOutcome, CheckReport, HealthReport};
use super::lifetime::Lifetime;
use super::listeners::Listeners;
use super::record::{Record, ServiceSnapshot, ServiceState};
use crate::Result;

/// A host's health: the state of each service, users' checks, and the two probes.
///
/// Clones share the same state. It stays readable after the host has stopped.
///
/// ```
/// use hostling::{CheckOutcome, Host};
/// use std::time::Duration;
///
/// let health = Host::new().health();
/// health
///     .add_check("spool", || async {
///         let waiting = std::fs::read_dir("spool")?.count();
///         Ok(match waiting {
///             0..1000 => CheckOutcome::healthy(),
///             _ => CheckOutcome::degraded(format!("{waiting} files are waiting")),
///         })
///     })
///     .timeout(Duration::from_secs(1));
/// ```
#[derive(Clone)]
pub struct Health {
    shared: Arc<SharedHealth>,
}

struct SharedHealth {
    lifetime: Lifetime,
    /// The outermost services, in the order added.
    records: Mutex<Vec<Arc<Record>>>,
    checks: Mutex<Vec<Arc<Check>>>,
    listeners: Listeners<ServiceEvent>,
}

impl Health {
    pub(super) fn new(lifetime: Lifetime) -> Self {
        let shared = SharedHealth {
            lifetime,
            records: Mutex::default(),
            checks: Mutex::default(),
            listeners: Listeners::default(),
        };
        Self {
            shared: Arc::new(shared),
        }
    }

    /// Every service in the order added, each supervisor before its services.
    pub fn services(&self) -> Vec<ServiceSnapshot> {
        let records = self.shared.records.lock().clone();
        let mut all = Vec::with_capacity(records.len());
        for record in records {
            record.snapshot_into(None, &mut all);
        }
        all
    }

    /// The service with that name.
    pub fn service(&self, name: &str) -> Option<ServiceSnapshot> {
        let records = self.shared.records.lock();
        let mut family = Vec::new();
        (records.iter().find(|it| it.includes(name))?).snapshot_into(None, &mut family);
        family.into_iter().find(|it| it.name == name)
    }

    /// Listens to what happens to services from now on. Each one's events come in order.
    ///
    /// ```
    /// use hostling::{Health, ServiceEventKind};
    ///
    /// async fn report_crash_loops(health: Health) {
    ///     let mut events = health.events();
    ///     while let Some(event) = events.recv().await {
    ///         if let ServiceEventKind::Restarting { in_a_row: 3, .. } = event.kind {
    ///             eprintln!("{} keeps crashing", event.service);
    ///         }
    ///     }
    /// }
    /// ```
    pub fn events(&self) -> ServiceEvents {
        self.shared.listeners.subscribe()
    }

    /// Adds a check that runs at each readiness probe, in place of any with the same name.
    ///
    /// An error, a panic or a timeout counts as unhealthy.
    pub fn add_check<F, Fut>(&self, name: impl Into<String>, check: F) -> CheckOptions
    where
        F: Fn() -> Fut + Send + Sync + 'static,
        Fut: Future<Output = Result<CheckOutcome>> + Send + 'static,
    {
        let check = Check::new(name.into(), Box::new(move || Box::pin(check())));
        let _replaced = {
            let mut checks = self.shared.checks.lock();
            match checks.iter_mut().find(|old| old.name == check.name) {
                Some(old) => Some(std::mem::replace(old, check.clone())),
                None => {
                    checks.push(check.clone());
                    None
                }
            }
        };
        CheckOptions { check }
    }

    /// Removes a check, and says whether there was one of that name.
    pub fn remove_check(&self, name: &str) -> bool {
        let removed = (self.shared.checks.lock())
            .extract_if(.., |check| check.name == name)
            .next();
        removed.is_some()
    }

    /// Whether the host should be given work. All checks run, side by side.
    ///
    /// It is unhealthy until every service has started, and from the instant shutdown begins. A
    /// service that has failed or is waiting to restart makes it degraded.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future aborts the checks.
    pub async fn readiness(&self) -> HealthReport {
        let lifetime = &self.shared.lifetime;
        if !lifetime.is_started() && !lifetime.is_stopping() {
            return host_is_unhealthy("starting");
        }
        let mut checks = tokio::select! {
            biased;
            () = lifetime.stopping() => Vec::new(),
            checks = self.run_checks(|_| true) => checks,
        };
        if lifetime.is_stopping() {
            return host_is_unhealthy("stopping");
        }
        checks.extend(self.services().iter().filter_map(trouble));
        HealthReport::new(checks)
    }

    /// Whether the process should be left running. Only checks marked for
    /// [`liveness`](CheckOptions::liveness) run.
    ///
    /// It is healthy during start-up and shutdown, which have their own deadlines, and unhealthy
    /// once the host has stopped.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future aborts the checks.
    pub async fn liveness(&self) -> HealthReport {
        let lifetime = &self.shared.lifetime;
        if lifetime.is_stopped() {
            return host_is_unhealthy("stopped");
        }
        if !lifetime.is_started() {
            return HealthReport::new(Vec::new());
        }
        HealthReport::new(tokio::select! {
            biased;
            () = lifetime.stopping() => Vec::new(),
            checks = self.run_checks(Check::is_for_liveness) => checks,
        })
    }

    async fn run_checks(&self, wanted: fn(&Check) -> bool) -> Vec<CheckReport> {
        let checks = self.shared.checks.lock().clone();
        join_all(checks.into_iter().filter(|it| wanted(it)).map(Check::run)).await
    }

    pub(super) fn listeners(&self) -> &Listeners<ServiceEvent> {
        &self.shared.listeners
    }

    pub(super) fn show(&self, record: Arc<Record>) {
        self.shared.records.lock().push(record);
    }

    /// Removes the record at `position` among the outermost services.
    pub(super) fn hide(&self, position: usize) {
        self.shared.records.lock().remove(position);
    }

    /// Called when the host is dropped, to break the cycle if a check holds a clone of this handle.
    pub(super) fn clear_checks(&self) {
        let _checks = std::mem::take(&mut *self.shared.checks.lock());
    }
}

fn host_is_unhealthy(why: &str) -> HealthReport {
    HealthReport::new(vec![
        CheckOutcome::unhealthy(why).report("host", Duration::ZERO),
    ])
}

fn trouble(service: &ServiceSnapshot) -> Option<CheckReport> {
    let state = service.state;
    matches!(state, ServiceState::Failed | ServiceState::Restarting)
        .then(|| CheckOutcome::degraded(state.to_string()).report(&service.name, Duration::ZERO))
}

impl fmt::Debug for Health {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Health").finish_non_exhaustive()
    }
}
