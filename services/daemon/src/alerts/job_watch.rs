//! Notices jobs that fail, are overdue or recover.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use hostling::Result;
use hostling::scheduler::{Event, EventKind, JobInfo, Outcome, RunRecord, Scheduler};
use jiff::{SignedDuration, Timestamp};

use super::alert::{Alert, Kind};
use super::tracker::{Tracker, in_time};
use crate::settings::job::JobSettings;

/// How long a success here may take to show in the store.
const COMMIT_WAIT: Duration = Duration::from_secs(30);

pub struct JobWatch {
    scheduler: Scheduler,
    /// Each job's latest failure here that has not been announced.
    failures: HashMap<String, Failure>,
    /// The jobs that have just succeeded here, and may have a problem that is open.
    succeeded: HashMap<String, Instant>,
    /// The last success that is known of each job that expects them, or when it was first watched.
    counted_from: HashMap<String, Timestamp>,
}

struct Failure {
    alert: Alert,
    /// Whether it came too soon after another alert.
    was_held: bool,
}

impl JobWatch {
    pub fn new(scheduler: Scheduler) -> Self {
        Self {
            scheduler,
            failures: HashMap::new(),
            succeeded: HashMap::new(),
            counted_from: HashMap::new(),
        }
    }

    pub fn note(&mut self, event: Event) {
        match event.kind {
            EventKind::Succeeded(_) => {
                _ = self.succeeded.insert(event.job.to_string(), Instant::now())
            }
            EventKind::Failed {
                record,
                retry_in: None,
            } => {
                let (job, summary) = (
                    event.job.as_str(),
                    format!("The job {} has failed", event.job),
                );
                let alert = with_attempt(Alert::firing(Kind::JobFailed, job, summary), record);
                let was_held = false;
                (self.failures).insert(job.to_owned(), Failure { alert, was_held });
            }
            _ => {}
        }
    }

    /// Announces the failures of the jobs that `is_tracked` gives to this tracker.
    pub async fn announce_failures(
        &mut self,
        tracker: &Tracker<'_>,
        is_tracked: impl Fn(&str) -> bool,
    ) -> Result {
        let jobs = Vec::from_iter(self.failures.keys().filter(|job| is_tracked(job)).cloned());
        if jobs.is_empty() {
            return Ok(());
        }
        let quiet: HashSet<_> = tracker.quiet(Kind::JobFailed).await?.into_iter().collect();
        for job in jobs {
            let failure = &self.failures[&job];
            let is_settled = !quiet.contains(&job)
                && (self.is_stale(&job, failure).await || tracker.fire(&failure.alert).await?);
            if is_settled {
                self.failures.remove(&job);
            } else if let Some(failure) = self.failures.get_mut(&job) {
                failure.was_held = true;
            }
        }
        Ok(())
    }

    /// Whether it has been held while the job recovered, on any node.
    async fn is_stale(&self, job: &str, failure: &Failure) -> bool {
        let is_over = |info: JobInfo| info.last_success > Some(failure.alert.at);
        failure.was_held
            && self
                .look_up(job)
                .await
                .is_ok_and(|it| it.is_none_or(is_over))
    }

    pub async fn announce_overdue(
        &mut self,
        tracker: &Tracker<'_>,
        jobs: &[&JobSettings],
    ) -> Result {
        let (now, mut suspects) = (Timestamp::now(), Vec::new());
        for job in jobs {
            let Some(period) = job.expect_success_every else {
                continue;
            };
            // With a time this early, the first look asks the store.
            let known = self.counted_from.get(&job.name).unwrap_or(&Timestamp::MIN);
            if has_passed(period, *known, now) {
                suspects.push((&job.name, period));
            }
        }
        if suspects.is_empty() {
            return Ok(());
        }
        let quiet: HashSet<_> = tracker.quiet(Kind::JobOverdue).await?.into_iter().collect();
        for (job, period) in suspects.into_iter().filter(|it| !quiet.contains(it.0)) {
            let Some(info) = self.look_up(job).await? else {
                continue;
            };
            let since = self.counted_from.entry(job.clone()).or_insert(now);
            *since = info.last_success.unwrap_or(*since);
            if has_passed(period, *since, now) {
                let last = in_time(self.scheduler.history(job))
                    .await?
                    .into_iter()
                    .next();
                tracker.fire(&overdue(&info, period, last)).await?;
            }
        }
        Ok(())
    }

    pub async fn announce_recoveries(&mut self, trackers: &[&Tracker<'_>]) -> Result {
        if self.succeeded.is_empty() {
            return Ok(());
        }
        let mut unconfirmed = HashSet::new();
        for tracker in trackers {
            for kind in [Kind::JobFailed, Kind::JobOverdue] {
                let open = tracker.open(kind).await?.into_iter();
                for job in open.filter(|job| self.succeeded.contains_key(job)) {
                    // A later run may have failed, or the store may not have heard of this one yet.
                    let info = self.look_up(&job).await?;
                    match info.is_none_or(|it| has_recovered(&it, kind)) {
                        true => _ = tracker.resolve(kind, &job).await?,
                        false => _ = unconfirmed.insert(job),
                    }
                }
            }
        }
        (self.succeeded).retain(|job, at| unconfirmed.contains(job) && at.elapsed() < COMMIT_WAIT);
        Ok(())
    }

    async fn look_up(&self, job: &str) -> Result<Option<JobInfo>> {
        in_time(self.scheduler.job(job)).await
    }
}

fn has_recovered(job: &JobInfo, kind: Kind) -> bool {
    kind == Kind::JobOverdue || job.recent.first().is_some_and(Outcome::is_success)
}

fn has_passed(period: Duration, since: Timestamp, now: Timestamp) -> bool {
    Duration::try_from(now.duration_since(since)).is_ok_and(|elapsed| elapsed > period)
}

fn overdue(job: &JobInfo, period: Duration, last: Option<RunRecord>) -> Alert {
    let period = SignedDuration::try_from(period).unwrap_or(SignedDuration::MAX);
    let cause = match job {
        JobInfo { paused: true, .. } => ", and is paused",
        JobInfo { running: 1.., .. } => ", and is running",
        _ => "",
    };
    let summary = format!(
        "The job {} has had no success for {period:#}{cause}",
        job.key
    );
    let alert = Alert::firing(Kind::JobOverdue, job.key.as_str(), summary);
    match last.filter(|attempt| !attempt.outcome.is_success()) {
        Some(attempt) => with_attempt(alert, attempt),
        None => alert,
    }
}

fn with_attempt(alert: Alert, attempt: RunRecord) -> Alert {
    let error = match attempt.outcome {
        Outcome::Failed(error) => error,
        other => other.to_string(),
    };
    Alert {
        run: Some(attempt.id),
        error: Some(error),
        output: Some(attempt.output),
        ..alert
    }
}
