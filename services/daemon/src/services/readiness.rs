//! Makes a service that should be up and is not fail the readiness probe.

use std::future::ready;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use hostling::{CheckOutcome, Health, ServiceState};

use crate::settings::service::{OnExit, ServiceSettings};

/// Tells the probe that a command has exited. The host counts its service as running until what it
/// left behind has been stopped too.
#[derive(Clone)]
pub struct ExitFlag {
    name: String,
    on_exit: OnExit,
    is_raised: Arc<AtomicBool>,
}

/// Lowers the flag when it is dropped.
pub struct Raised<'a>(&'a AtomicBool);

impl ExitFlag {
    pub fn new(settings: &ServiceSettings) -> Self {
        Self {
            name: settings.name.clone(),
            on_exit: settings.on_exit,
            is_raised: Arc::default(),
        }
    }

    /// Does nothing if the service may end that way.
    pub fn raise(&self, is_success: bool) -> Raised<'_> {
        let is_missed = !self.on_exit.accepts(is_success);
        self.is_raised.store(is_missed, Ordering::Relaxed);
        Raised(&self.is_raised)
    }
}

impl Drop for Raised<'_> {
    fn drop(&mut self) {
        self.0.store(false, Ordering::Relaxed);
    }
}

pub fn add_check(health: &Health, mut services: Vec<ExitFlag>) {
    services.retain(|it| it.on_exit != OnExit::Ignore);
    if !services.is_empty() {
        let watched = health.clone();
        health.add_check("services", move || ready(Ok(check(&watched, &services))));
    }
}

fn check(health: &Health, services: &[ExitFlag]) -> CheckOutcome {
    let is_down = |flag: &&ExitFlag| {
        flag.is_raised.load(Ordering::Relaxed)
            || (health.service(&flag.name)).is_some_and(|it| {
                !matches!(it.state, ServiceState::Running | ServiceState::Finished)
            })
    };
    let down = Vec::from_iter(services.iter().filter(is_down).map(|it| it.name.as_str()));
    match down.is_empty() {
        true => CheckOutcome::healthy(),
        false => CheckOutcome::unhealthy(format!("not running: {}", down.join(", "))),
    }
}
