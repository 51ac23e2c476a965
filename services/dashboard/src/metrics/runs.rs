//! Counts this process's runs, from the scheduler's events.

use std::collections::HashMap;
use std::sync::Arc;

use hostling::scheduler::{Event, EventKind, Events, JobKey, Outcome, RunRecord};
use parking_lot::Mutex;
use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::histogram::Histogram;
use prometheus_client::registry::{Registry, Unit};
use tokio_util::task::AbortOnDropHandle;

use super::labels::{MAX_NAMES, OTHER};
use crate::outcome::outcome_name;

const DURATION_BUCKETS: [f64; 11] = [
    0.005, 0.025, 0.1, 0.5, 1.0, 5.0, 15.0, 60.0, 300.0, 900.0, 3600.0,
];
const LATENESS_BUCKETS: [f64; 9] = [0.001, 0.005, 0.025, 0.1, 0.5, 2.0, 10.0, 60.0, 600.0];

type ByJob<M> = Family<[(&'static str, String); 1], M>;

pub(crate) struct RunMetrics {
    tally: Arc<Mutex<Tally>>,
    _counting: AbortOnDropHandle<()>,
}

struct Tally {
    families: Families,
    named: HashMap<JobKey, Series>,
    other: Option<Series>,
}

/// Clones share their numbers.
#[derive(Clone)]
struct Families {
    runs: Family<[(&'static str, String); 2], Counter>,
    failures: ByJob<Counter>,
    skipped: ByJob<Counter>,
    misfires: ByJob<Counter>,
    duration: ByJob<Histogram>,
    lateness: ByJob<Histogram>,
    missed_events: Counter,
}

/// One job's series, looked up once, so that an event costs no allocation.
struct Series {
    name: String,
    runs: Vec<(&'static str, Counter)>,
    failures: Counter,
    skipped: Counter,
    misfires: Counter,
    duration: Histogram,
    lateness: Histogram,
}

impl RunMetrics {
    pub(crate) fn follow(events: Events) -> Self {
        let families = Families {
            runs: Family::default(),
            failures: Family::default(),
            skipped: Family::default(),
            misfires: Family::default(),
            duration: Family::new_with_constructor(|| Histogram::new(DURATION_BUCKETS)),
            lateness: Family::new_with_constructor(|| Histogram::new(LATENESS_BUCKETS)),
            missed_events: Counter::default(),
        };
        let tally = Arc::new(Mutex::new(Tally {
            families,
            named: HashMap::new(),
            other: None,
        }));
        Self {
            _counting: AbortOnDropHandle::new(tokio::spawn(count(events, tally.clone()))),
            tally,
        }
    }

    /// Shows a job's counters at zero before its first run. Prometheus's `increase` cannot see a
    /// series appear, and would miss a nightly job's first failure.
    pub(super) fn expect(&self, job: &JobKey) {
        self.tally.lock().admit(job);
    }

    pub(super) fn register(&self, registry: &mut Registry) {
        let all = self.tally.lock().families.clone();
        registry.register("runs", "Attempts that ended, by outcome", all.runs);
        let help = "Attempts that failed or timed out";
        registry.register("run_failures", help, all.failures);
        let help = "Ticks skipped because the previous run was unfinished";
        registry.register("skipped_ticks", help, all.skipped);
        registry.register("misfires", "Times that ticks were missed", all.misfires);
        let help = "How long attempts took";
        registry.register_with_unit("run_duration", help, Unit::Seconds, all.duration);
        let help = "How long after it was due a run's first attempt began";
        registry.register_with_unit("run_lateness", help, Unit::Seconds, all.lateness);
        let help = "Events that came too fast to be counted in the other metrics";
        registry.register("missed_events", help, all.missed_events);
    }
}

async fn count(mut events: Events, tally: Arc<Mutex<Tally>>) {
    while let Some(event) = events.recv().await {
        let mut tally = tally.lock();
        tally.count(&event);
        let missed = &tally.families.missed_events;
        missed.inc_by(events.missed() - missed.get());
    }
}

impl Tally {
    /// Gives `job` series of its own, if there is room.
    fn admit(&mut self, job: &JobKey) {
        if self.named.len() < MAX_NAMES && !self.named.contains_key(job) {
            let series = Series::new(job.as_str(), &self.families);
            self.named.insert(job.clone(), series);
        }
    }

    fn count(&mut self, event: &Event) {
        // Being scheduled does not earn a job one of the names: many may be added and few run.
        if matches!(event.kind, EventKind::Scheduled { .. }) {
            return;
        }
        self.admit(&event.job);
        let series = match self.named.get_mut(&event.job) {
            Some(series) => series,
            None => (self.other).get_or_insert_with(|| Series::new(OTHER, &self.families)),
        };
        match &event.kind {
            EventKind::Succeeded(record)
            | EventKind::Failed { record, .. }
            | EventKind::Snoozed { record, .. }
            | EventKind::Stopped(record) => series.count_attempt(record, &self.families),
            EventKind::Skipped { .. } => _ = series.skipped.inc(),
            EventKind::Misfired { .. } => _ = series.misfires.inc(),
            _ => {}
        }
    }
}

impl Series {
    fn new(name: &str, families: &Families) -> Self {
        let labels = [("job_name", name.to_owned())];
        let mut series = Self {
            name: name.to_owned(),
            runs: Vec::new(),
            failures: families.failures.get_or_create_owned(&labels),
            skipped: families.skipped.get_or_create_owned(&labels),
            misfires: families.misfires.get_or_create_owned(&labels),
            duration: families.duration.get_or_create_owned(&labels),
            lateness: families.lateness.get_or_create_owned(&labels),
        };
        for outcome in [Outcome::Succeeded, Outcome::Failed(String::new())] {
            series.runs(&outcome, families);
        }
        series
    }

    fn runs(&mut self, outcome: &Outcome, families: &Families) -> &Counter {
        let outcome = outcome_name(outcome);
        let known = self.runs.iter().position(|(name, _)| *name == outcome);
        let position = known.unwrap_or_else(|| {
            let labels = [("job_name", self.name.clone()), ("outcome", outcome.into())];
            (self.runs).push((outcome, families.runs.get_or_create_owned(&labels)));
            self.runs.len() - 1
        });
        &self.runs[position].1
    }

    fn count_attempt(&mut self, record: &RunRecord, families: &Families) {
        self.runs(&record.outcome, families).inc();
        self.failures.inc_by(record.outcome.is_failure().into());
        if record.outcome == Outcome::Vetoed {
            return;
        }
        self.duration.observe(record.duration.as_secs_f64());
        // A retry is late by design.
        if record.attempt == 1 {
            let late = record.started_at.duration_since(record.scheduled_at);
            self.lateness.observe(late.as_secs_f64().max(0.0));
        }
    }
}
