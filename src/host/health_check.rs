//! Users' health checks, and what they report.

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::BoxFuture;
use parking_lot::Mutex;
use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::error::panic_message;
use crate::Result;
use crate::clock::alarm;

const DEFAULT_TIMEOUT: Duration = Duration::from_secs(5);

/// How well something is, ordered from best to worst. It is serialised and displayed in lower case.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum HealthStatus {
    /// All is well.
    Healthy,
    /// It works, and someone should look. Probes still pass.
    Degraded,
    /// It does not work. Probes fail.
    Unhealthy,
}

impl fmt::Display for HealthStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// What a check found.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CheckOutcome {
    status: HealthStatus,
    message: Option<String>,
}

impl CheckOutcome {
    /// All is well.
    pub fn healthy() -> Self {
        Self {
            status: HealthStatus::Healthy,
            message: None,
        }
    }

    /// It works, and someone should look.
    pub fn degraded(why: impl Into<String>) -> Self {
        Self {
            status: HealthStatus::Degraded,
            message: Some(why.into()),
        }
    }

    /// It does not work.
    pub fn unhealthy(why: impl Into<String>) -> Self {
        Self {
            status: HealthStatus::Unhealthy,
            message: Some(why.into()),
        }
    }

    pub(super) fn report(self, name: &str, duration: Duration) -> CheckReport {
        CheckReport {
            name: name.to_owned(),
            status: self.status,
            message: self.message,
            duration,
        }
    }
}

/// One line of a [`HealthReport`].
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct CheckReport {
    /// The check's name. The host adds lines of its own to report a problem, named `host` or after
    /// the service.
    pub name: String,
    /// What it found.
    pub status: HealthStatus,
    /// Why it is not healthy.
    pub message: Option<String>,
    /// How long it took.
    #[serde(rename = "duration_seconds", alias = "duration")]
    #[serde(with = "crate::clock::seconds")]
    pub duration: Duration,
}

/// The answer to a readiness or liveness probe.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct HealthReport {
    /// The worst status among the checks.
    pub status: HealthStatus,
    /// Each check, in the order added.
    pub checks: Vec<CheckReport>,
}

impl HealthReport {
    pub(super) fn new(checks: Vec<CheckReport>) -> Self {
        let worst = checks.iter().map(|check| check.status).max();
        Self {
            status: worst.unwrap_or(HealthStatus::Healthy),
            checks,
        }
    }

    /// Whether the probe passes: nothing is unhealthy.
    pub fn is_ok(&self) -> bool {
        self.status != HealthStatus::Unhealthy
    }
}

/// The options of a check that was just added.
pub struct CheckOptions {
    pub(super) check: Arc<Check>,
}

impl CheckOptions {
    /// How long the check may take before it counts as unhealthy. The default is 5 s.
    pub fn timeout(self, timeout: Duration) -> Self {
        self.check.settings.lock().timeout = timeout;
        self
    }

    /// Makes the check count for liveness as well as readiness. Use it only for what a restart of
    /// the process would cure.
    pub fn liveness(self) -> Self {
        self.check.settings.lock().liveness = true;
        self
    }
}

impl fmt::Debug for CheckOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("CheckOptions")
            .field(&self.check.name)
            .finish()
    }
}

type Probe = Box<dyn Fn() -> BoxFuture<'static, Result<CheckOutcome>> + Send + Sync>;

pub(super) struct Check {
    pub(super) name: String,
    probe: Probe,
    settings: Mutex<CheckSettings>,
}

struct CheckSettings {
    timeout: Duration,
    liveness: bool,
}

impl Check {
    pub(super) fn new(name: String, probe: Probe) -> Arc<Self> {
        let settings = Mutex::new(CheckSettings {
            timeout: DEFAULT_TIMEOUT,
            liveness: false,
        });
        Arc::new(Self {
            name,
            probe,
            settings,
        })
    }

    pub(super) fn is_for_liveness(&self) -> bool {
        self.settings.lock().liveness
    }

    /// Runs the check in its own task, so that a panic or a blocked thread in it cannot crash or hang
    /// the whole probe.
    pub(super) async fn run(self: Arc<Self>) -> CheckReport {
        let timeout = self.settings.lock().timeout;
        let began = Instant::now();
        let check = self.clone();
        let task = AbortOnDropHandle::new(tokio::spawn(async move { (check.probe)().await }));
        let outcome = tokio::select! {
            biased;
            joined = task => match joined.map_err(|error| error.try_into_panic()) {
                Ok(Ok(outcome)) => outcome,
                Ok(Err(error)) => CheckOutcome::unhealthy(format!("{error:#}")),
                Err(Ok(panic)) => {
                    CheckOutcome::unhealthy(format!("panicked: {}", panic_message(&*panic)))
                }
                Err(Err(_)) => CheckOutcome::unhealthy("the runtime is shutting down"),
            },
            () = alarm::sleep_until(alarm::deadline(began, timeout)) => {
                CheckOutcome::unhealthy(format!("timed out after {timeout:?}"))
            }
        };
        outcome.report(&self.name, began.elapsed())
    }
}
