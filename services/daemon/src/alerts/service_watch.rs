//! Notices services that keep crashing, are given up on, or recover.

use std::collections::HashMap;
use std::sync::Arc;

use hostling::{HostContext, Phase, Result, ServiceEvent, ServiceEventKind};
use hostling_dashboard::ServiceOutput;
use jiff::{SignedDuration, Timestamp};

use super::alert::{Alert, Kind};
use super::tracker::Tracker;
use crate::services::state::ProcessState;
use crate::settings::service::OnExit;

/// A service keeps crashing if it is restarted this often in a row, or within the window.
const CRASHES: usize = 3;
const WINDOW: SignedDuration = SignedDuration::from_mins(10);

pub struct ServiceWatch {
    host: HostContext,
    output: ServiceOutput,
    services: HashMap<String, Watched>,
}

struct Watched {
    state: Arc<ProcessState>,
    /// The latest, oldest first.
    crashes: Vec<Timestamp>,
    unsent: Option<Alert>,
    is_open: bool,
}

impl ServiceWatch {
    pub fn new(host: HostContext, states: &[Arc<ProcessState>], output: ServiceOutput) -> Self {
        let watch = |state: &Arc<ProcessState>| {
            let watched = Watched {
                state: state.clone(),
                crashes: Vec::new(),
                unsent: None,
                is_open: false,
            };
            (state.name.clone(), watched)
        };
        Self {
            host,
            output,
            services: states.iter().map(watch).collect(),
        }
    }

    pub fn note(&mut self, event: ServiceEvent) {
        let name = &event.service;
        let Some(service) = self.services.get_mut(name) else {
            return;
        };
        let snapshot = || self.host.health().service(name);
        let what = match event.kind {
            ServiceEventKind::Restarting { in_a_row, .. } => {
                let crashes = &mut service.crashes;
                crashes.retain(|at| event.at.duration_since(*at) < WINDOW);
                crashes.push(event.at);
                crashes.drain(..crashes.len().saturating_sub(CRASHES));
                if crashes.len().max(in_a_row as usize) < CRASHES {
                    return;
                }
                "keeps crashing"
            }
            ServiceEventKind::GaveUp { .. } => "has failed, and is past its restart limit",
            ServiceEventKind::Failed(failure) if failure.phase() != Phase::Stop => {
                // No policy retries the very first start.
                let is_first_start = failure.phase() == Phase::Start
                    && snapshot().is_some_and(|it| it.restarts == 0);
                match service.state.supervision.on_exit {
                    OnExit::Restart { .. } if !is_first_start => return,
                    _ => "has failed, and is not restarted",
                }
            }
            _ => return,
        };
        service.unsent = Some(Alert {
            error: snapshot().and_then(|it| it.last_error),
            output: Some(self.output.of(name)),
            ..Alert::firing(
                Kind::ServiceFailed,
                name,
                format!("The service {name} {what}"),
            )
        });
    }

    pub async fn announce(&mut self, tracker: &Tracker<'_>) -> Result {
        for (name, service) in &mut self.services {
            if let Some(alert) = &service.unsent
                && tracker.fire(alert).await?
            {
                (service.unsent, service.is_open) = (None, true);
            }
            if (service.is_open || service.unsent.is_some()) && is_steady(&self.host, service) {
                tracker.resolve(Kind::ServiceFailed, name).await?;
                (service.unsent, service.is_open) = (None, false);
                service.crashes.clear();
            }
        }
        Ok(())
    }
}

fn is_steady(host: &HostContext, service: &Watched) -> bool {
    let Some(snapshot) = host.health().service(&service.state.name) else {
        return false;
    };
    let uptime = (snapshot.started_at).map(|at| Timestamp::now().duration_since(at).unsigned_abs());
    service.state.is_up(&snapshot) && uptime >= Some(service.state.supervision.steady_after)
}
