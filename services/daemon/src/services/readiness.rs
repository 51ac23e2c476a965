//! Makes a service that keeps exiting fail the readiness probe, since it does not stop the daemon.

use std::future::ready;

use hostling::{CheckOutcome, Health, ServiceState};

use crate::settings::service::{OnExit, ServiceSettings};

pub fn add_check(health: &Health, services: &[ServiceSettings]) {
    let is_restarted = |it: &&ServiceSettings| matches!(it.on_exit, OnExit::Restart(_));
    let restarted = services.iter().filter(is_restarted);
    let names: Vec<_> = restarted.map(|it| it.name.clone()).collect();
    if !names.is_empty() {
        let watched = health.clone();
        health.add_check("services", move || ready(Ok(check(&watched, &names))));
    }
}

fn check(health: &Health, names: &[String]) -> CheckOutcome {
    let down: Vec<_> = (health.services().into_iter())
        .filter(|it| !matches!(it.state, ServiceState::Running | ServiceState::Finished))
        .map(|it| it.name)
        .filter(|name| names.contains(name))
        .collect();
    match down.is_empty() {
        true => CheckOutcome::healthy(),
        false => CheckOutcome::unhealthy(format!("not running: {}", down.join(", "))),
    }
}
