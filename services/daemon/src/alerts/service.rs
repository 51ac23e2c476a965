//! The hosted service that listens, looks once a second, and delivers.

use std::sync::Arc;
use std::time::Duration;

use hostling::scheduler::{Events, Scheduler};
use hostling::{
    BackgroundService, CancellationToken, Host, HostContext, Lifetime, Result, ServiceEvents,
    Watched, async_trait,
};
use hostling_dashboard::ServiceOutput;
use tokio::time::{Instant, sleep, sleep_until};

use super::alert::{Alert, Kind, STORE};
use super::delivery::{self, Outbox};
use super::job_watch::JobWatch;
use super::service_watch::ServiceWatch;
use super::tracker::Tracker;
use crate::process::janitor::Janitor;
use crate::services::state::ProcessState;
use crate::settings::daemon::{ALERTS, Settings};

const PERIOD: Duration = Duration::from_secs(1);
/// A shorter outage is most often a restart or a failover.
const AWAY_AFTER: Duration = Duration::from_secs(10);
/// The most that the last alerts may add to a shutdown.
const LAST_DELIVERY: Duration = Duration::from_secs(10);
/// Enough to read the events that are queued, or to return before the host's deadline.
const MOMENT: Duration = Duration::from_millis(100);

pub struct Alerts {
    watch: Watch,
    janitor: Janitor,
    lifetime: Lifetime,
}

struct Watch {
    settings: Watched<Settings>,
    has_database: bool,
    scheduler: Scheduler,
    /// A memory store, for the problems that are this daemon's alone.
    own_store: Scheduler,
    job_events: Events,
    service_events: ServiceEvents,
    jobs: JobWatch,
    services: ServiceWatch,
    away_since: Option<Instant>,
}

impl Alerts {
    pub fn new(
        host: &HostContext,
        settings: Watched<Settings>,
        states: &[Arc<ProcessState>],
        output: ServiceOutput,
        janitor: Janitor,
    ) -> Self {
        let watch = Watch {
            has_database: settings.get().store.store.is_durable(),
            settings,
            scheduler: host.scheduler(),
            own_store: Host::new().scheduler(),
            job_events: host.scheduler().events(),
            service_events: host.health().events(),
            jobs: JobWatch::new(host.scheduler()),
            services: ServiceWatch::new(host.clone(), states, output),
            away_since: None,
        };
        Self {
            watch,
            janitor,
            lifetime: host.lifetime(),
        }
    }
}

impl Watch {
    async fn run(&mut self, outbox: Outbox, token: &CancellationToken) {
        loop {
            self.listen(token.run_until_cancelled(sleep(PERIOD))).await;
            let is_last = token.is_cancelled();
            if is_last {
                self.listen(sleep(MOMENT)).await;
            }
            if let Err(error) = self.look(&outbox).await {
                let error = format!("{error:#}");
                tracing::warn!(error, "cannot check for alerts; trying again");
            }
            if is_last {
                return;
            }
        }
    }

    async fn listen(&mut self, until: impl Future) {
        let mut until = std::pin::pin!(until);
        loop {
            tokio::select! {
                _ = &mut until => return,
                Some(event) = self.job_events.recv() => self.jobs.note(event),
                Some(event) = self.service_events.recv() => self.services.note(event),
            }
        }
    }

    async fn look(&mut self, outbox: &Outbox) -> Result {
        let settings = self.settings.get();
        let Some(alerts) = &settings.alerts else {
            return Ok(());
        };
        let [own, shared] = [&self.own_store, &self.scheduler].map(|store| Tracker {
            store,
            outbox,
            repeat_after: alerts.repeat_after,
        });
        self.services.announce(&own).await?;

        let asked_at = Instant::now();
        if let Err(error) = shared.open(Kind::StoreAway).await {
            if self.away_since.get_or_insert(asked_at).elapsed() >= AWAY_AFTER {
                let summary = "The store does not answer".to_owned();
                let mut alert = Alert::firing(Kind::StoreAway, STORE, summary);
                alert.error = Some(format!("{error:#}"));
                own.fire(&alert).await?;
            }
            // Twice in a cluster is better than never.
            return self.jobs.announce_failures(&own, |_| true).await;
        }
        if self.away_since.take().is_some() {
            own.resolve(Kind::StoreAway, STORE).await?;
        }

        for (tracker, tracks_stored) in [(&own, false), (&shared, true)] {
            let is_tracked = |durable| (self.has_database && durable) == tracks_stored;
            let by_name = |job: &str| is_tracked(settings.job(job).is_some_and(|it| it.durable));
            self.jobs.announce_failures(tracker, by_name).await?;
            let jobs = settings.jobs.iter().filter(|job| is_tracked(job.durable));
            let jobs = Vec::from_iter(jobs.map(Arc::as_ref));
            self.jobs.announce_overdue(tracker, &jobs).await?;
        }
        self.jobs.announce_recoveries(&[&own, &shared]).await
    }
}

#[async_trait]
impl BackgroundService for Alerts {
    fn name(&self) -> String {
        ALERTS.to_owned()
    }

    async fn execute(&mut self, token: CancellationToken) -> Result {
        let ((outbox, delivery), settings) = (delivery::channel(), self.watch.settings.clone());
        let watch = self.watch.run(outbox, &token);
        let all_sent = async { tokio::join!(watch, delivery.run(&settings, &self.janitor)).1 };
        let time_is_up = async {
            token.cancelled().await;
            let own = Instant::now() + LAST_DELIVERY;
            let hosts = self.lifetime.shutdown_deadline().map(|it| it - MOMENT);
            sleep_until(own.min(hosts.unwrap_or(own))).await;
        };
        tokio::select! {
            result = all_sent => result,
            () = time_is_up => {
                tracing::warn!("stopping with alerts that may not have been sent");
                Ok(())
            }
        }
    }
}
