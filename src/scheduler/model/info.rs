//! Snapshots of the registry.

use std::time::Duration;

use jiff::Timestamp;
use serde::Serialize;

use super::data::map::JobData;
use super::job::definition::JobDefinition;
use super::job::key::JobKey;
use super::job::policy::{Misfire, Overlap};
use super::query::Scope;
use super::run::record::Outcome;
use super::trigger::settings::TriggerSettings;
use super::trigger::timing::{Pattern, Timing};
use crate::throttle::limits::Limits;
use crate::throttle::priority::Priority;

/// How many outcomes [`JobInfo::recent`] has at most.
pub(crate) const RECENT: usize = 10;
/// How far back [`Overview::activity`] goes.
pub(crate) const ACTIVITY_MINUTES: i64 = 24 * 60;

/// A job, as it was when it was looked up.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct JobInfo {
    /// Its group and name.
    pub key: JobKey,
    /// What it is for.
    pub description: Option<String>,
    /// The registered handler that it names, or `None` if a program declares it with its code.
    pub handler: Option<String>,
    /// Its data, with what runs have saved.
    pub data: JobData,
    /// What a trigger does when its previous run is unfinished.
    pub overlap: Overlap,
    /// What becomes of missed ticks.
    pub misfire: Misfire,
    /// The most runs that may run at once.
    pub max_concurrency: Option<u32>,
    /// The limits of each of its partitions.
    #[serde(serialize_with = "crate::clock::seconds::within")]
    pub per_partition: Option<Limits>,
    /// Whether each partition's runs go one at a time, in the order enqueued.
    pub ordered_per_partition: bool,
    /// The throttle that its attempts wait for.
    pub throttle: Option<String>,
    /// How long an attempt may take.
    #[serde(rename = "timeout_seconds", with = "crate::clock::seconds::option")]
    pub timeout: Option<Duration>,
    /// Whether it is in a database store.
    pub durable: bool,
    /// Whether no live node can run it. In memory, that means that its service is stopped.
    pub orphaned: bool,
    /// Whether it, its group or everything is paused.
    pub paused: bool,
    /// The paused scopes that cover it, widest first. Each has to be resumed.
    pub paused_by: Vec<Scope>,
    /// How many triggers it has.
    pub triggers: usize,
    /// The trigger that is due first, or else any of them. Orphaned triggers are passed over,
    /// unless the job is orphaned too.
    pub next_trigger: Option<TriggerInfo>,
    /// When the last attempt in its history began.
    pub last_run: Option<Timestamp>,
    /// When the last attempt that succeeded ended.
    pub last_success: Option<Timestamp>,
    /// Runs that are running.
    pub running: u64,
    /// Runs that are scheduled, blocked or ready.
    pub waiting: u64,
    /// When the oldest of its ready runs was first due.
    pub ready_since: Option<Timestamp>,
    /// Totals since the job was added.
    pub counts: Counts,
    /// How its last ten attempts ended, newest first.
    pub recent: Vec<Outcome>,
}

impl JobInfo {
    /// A job in memory that has no triggers and has never run.
    pub(crate) fn of(job: &JobDefinition) -> Self {
        let settings = &job.settings;
        Self {
            key: job.key.clone(),
            description: settings.description.clone(),
            handler: settings.handler.clone(),
            data: job.data(),
            overlap: settings.overlap,
            misfire: settings.misfire,
            max_concurrency: settings.max_concurrency,
            per_partition: settings.per_partition.as_deref().cloned(),
            ordered_per_partition: settings.ordered_per_partition,
            throttle: settings.throttle.clone(),
            timeout: settings.timeout,
            durable: false,
            orphaned: false,
            paused: false,
            paused_by: Vec::new(),
            triggers: 0,
            next_trigger: None,
            last_run: None,
            last_success: None,
            running: 0,
            ready_since: None,
            waiting: 0,
            counts: Counts::default(),
            recent: Vec::new(),
        }
    }

    /// When it is due next, unless it is paused or no trigger is due.
    pub fn next_run(&self) -> Option<Timestamp> {
        self.next_trigger
            .as_ref()
            .filter(|trigger| !trigger.paused)?
            .next_run
    }
}

/// How many attempts succeeded or failed, and how many ticks were skipped.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Counts {
    /// Attempts that succeeded.
    pub succeeded: u64,
    /// Attempts that failed or timed out.
    pub failed: u64,
    /// Ticks skipped because the previous run was unfinished.
    pub skipped: u64,
}

impl Counts {
    pub(crate) fn count(&mut self, outcome: &Outcome) {
        self.succeeded += u64::from(outcome.is_success());
        self.failed += u64::from(outcome.is_failure());
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.succeeded += other.succeeded;
        self.failed += other.failed;
        self.skipped += other.skipped;
    }
}

/// A trigger, as it was when it was looked up.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[non_exhaustive]
pub struct TriggerInfo {
    /// Its name within its job.
    pub name: String,
    /// Its schedule in plain words, with its time zone and exclusions.
    pub schedule: String,
    /// Its cron expression, if it has one.
    pub cron: Option<String>,
    /// The data that it lays over the job's.
    pub data: JobData,
    /// The priority of its runs.
    pub priority: Priority,
    /// Whether it, its job, its group or everything is paused.
    pub paused: bool,
    /// The paused scopes that cover it, widest first. Each has to be resumed.
    pub paused_by: Vec<Scope>,
    /// Whether a program once declared it in a database store, and no live node does now. In
    /// memory, whether its job is orphaned.
    pub orphaned: bool,
    /// Its next tick, which may be in the past while it is paused. `None` while a
    /// fixed-delay trigger waits for its run.
    pub next_run: Option<Timestamp>,
    /// The last tick that it started a run for.
    pub last_run: Option<Timestamp>,
    /// How many more runs it starts, if that is limited.
    pub remaining: Option<u32>,
}

impl TriggerInfo {
    /// A trigger that has no times yet.
    pub(crate) fn of(timing: &Timing, settings: &TriggerSettings) -> Self {
        Self {
            name: settings.name.as_str().into(),
            schedule: timing.to_string(),
            cron: match &timing.pattern {
                Pattern::Cron(cron) => Some(cron.expression().into()),
                _ => None,
            },
            data: settings.data.clone(),
            priority: settings.priority,
            paused: false,
            paused_by: Vec::new(),
            orphaned: false,
            next_run: None,
            last_run: None,
            remaining: settings.times,
        }
    }
}

/// The scheduler as a whole: this process's jobs and, with a database store, the cluster's.
#[derive(Clone, Debug, Default, PartialEq, Serialize)]
#[non_exhaustive]
pub struct Overview {
    /// How many jobs there are.
    pub jobs: u64,
    /// How many triggers they have.
    pub triggers: u64,
    /// Runs that are running.
    pub running: u64,
    /// Runs that are scheduled, blocked or ready.
    pub waiting: u64,
    /// Those of the waiting runs whose jobs no live node can run.
    pub orphaned_runs: u64,
    /// Runs that failed for good and are kept.
    pub failed_runs: u64,
    /// Whether everything is paused.
    pub paused: bool,
    /// The groups that are paused, in order.
    pub paused_groups: Vec<String>,
    /// The minutes of the last 24 hours in which something happened, oldest first.
    pub activity: Vec<Minute>,
    /// The live nodes of a database store.
    pub nodes: Vec<NodeInfo>,
    /// The nodes whose leases ran out in the last 24 hours, as they were last seen: at most 100, the
    /// latest first. A node that stops in good order is not among them.
    pub dead_nodes: Vec<NodeInfo>,
}

impl Overview {
    pub(crate) fn add(&mut self, other: Self) {
        self.jobs += other.jobs;
        self.triggers += other.triggers;
        self.running += other.running;
        self.waiting += other.waiting;
        self.orphaned_runs += other.orphaned_runs;
        self.failed_runs += other.failed_runs;
        self.paused |= other.paused;
        self.paused_groups.extend(other.paused_groups);
        self.paused_groups.sort();
        self.paused_groups.dedup();
        self.activity.extend(other.activity);
        self.activity.sort_by_key(|minute| minute.start);
        self.activity.dedup_by(|later, earlier| {
            let same = later.start == earlier.start;
            if same {
                earlier.counts.add(later.counts);
            }
            same
        });
        self.nodes.extend(other.nodes);
        self.dead_nodes.extend(other.dead_nodes);
    }
}

/// What happened in one minute.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Minute {
    /// When it began.
    pub start: Timestamp,
    /// The attempts that ended in it, and the ticks skipped.
    pub counts: Counts,
}

/// A process that runs jobs from a database store.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct NodeInfo {
    /// Its machine and process, for people to read.
    pub name: String,
    /// When it joined.
    pub started_at: Timestamp,
    /// Its last heartbeat.
    pub seen_at: Timestamp,
    /// Whether it has missed three heartbeats, and so may have died.
    pub is_silent: bool,
    /// How many runs it has claimed.
    pub runs: u64,
    /// Whether it is the process that asked.
    pub is_this_process: bool,
}
