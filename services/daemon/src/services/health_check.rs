//! Makes a service that should be up and is not fail the readiness probe.

use std::collections::HashMap;
use std::future::ready;
use std::sync::Arc;

use hostling::{CheckOutcome, Health};

use super::state::ProcessState;
use crate::settings::service::OnExit;

pub fn add(health: &Health, mut services: Vec<Arc<ProcessState>>) {
    services.retain(|it| it.supervision.on_exit != OnExit::Ignore);
    if !services.is_empty() {
        let watched = health.clone();
        health.add_check("services", move || ready(Ok(check(&watched, &services))));
    }
}

fn check(health: &Health, services: &[Arc<ProcessState>]) -> CheckOutcome {
    let snapshots = health.services();
    let snapshots: HashMap<_, _> = snapshots.iter().map(|it| (&it.name, it)).collect();
    let is_down =
        |it: &&Arc<ProcessState>| !snapshots.get(&it.name).is_some_and(|seen| it.is_up(seen));
    let down = Vec::from_iter(services.iter().filter(is_down).map(|it| it.name.as_str()));
    match down.is_empty() {
        true => CheckOutcome::healthy(),
        false => CheckOutcome::unhealthy(format!("not running: {}", down.join(", "))),
    }
}
