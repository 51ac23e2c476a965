//! History: each job's latest attempts, and counts per minute. Its size is bounded, and one job's runs
//! never evict another job's latest attempt.

use std::collections::VecDeque;
use std::time::Duration;

use jiff::Timestamp;

use super::time::Micros;
use crate::scheduler::model::{
    ACTIVITY_MINUTES, Counts, Ending, JobKey, Minute, Outcome, Retention, Run, RunId, RunRecord,
    TriggerName,
};

const MAX_BYTES: usize = 32 << 20;

pub(super) struct HistoryEntry {
    pub(super) id: RunId,
    trigger: Option<TriggerName>,
    scheduled_at: Micros,
    started_at: Micros,
    nanos: u64,
    attempt: u32,
    /// `None` for a success with no output.
    details: Option<Box<(Outcome, String)>>,
}

impl HistoryEntry {
    fn new(run: &Run, ending: Ending) -> Self {
        let is_plain = ending.outcome.is_success() && ending.output.is_empty();
        Self {
            id: run.id,
            trigger: run.tick.as_ref().map(|tick| tick.trigger.clone()),
            scheduled_at: run.scheduled_at.into(),
            started_at: ending.started_at.into(),
            nanos: ending.duration.as_nanos().try_into().unwrap_or(u64::MAX),
            attempt: run.attempt,
            details: (!is_plain).then(|| Box::new((ending.outcome, ending.output))),
        }
    }

    pub(super) fn outcome(&self) -> Outcome {
        self.details
            .as_ref()
            .map_or(Outcome::Succeeded, |details| details.0.clone())
    }

    pub(super) fn started_at(&self) -> Timestamp {
        self.started_at.get().unwrap_or_default()
    }

    pub(super) fn record(&self, job: &JobKey) -> RunRecord {
        RunRecord {
            id: self.id,
            job: job.clone(),
            trigger: self.trigger.clone().map(Into::into),
            attempt: self.attempt,
            scheduled_at: self.scheduled_at.get().unwrap_or_default(),
            started_at: self.started_at(),
            duration: Duration::from_nanos(self.nanos),
            outcome: self.outcome(),
            output: self
                .details
                .as_ref()
                .map(|details| details.1.clone())
                .unwrap_or_default(),
        }
    }

    fn bytes(&self) -> usize {
        let details = self.details.as_deref().map_or(0, |details| {
            size_of_val(details) + details.0.bytes() + details.1.len()
        });
        size_of::<Self>() + details
    }
}

/// One job's history.
#[derive(Default)]
pub(super) struct JobHistory {
    pub(super) counts: Counts,
    pub(super) last_success: Option<Micros>,
    /// Newest first.
    pub(super) entries: VecDeque<HistoryEntry>,
}

impl JobHistory {
    /// Keeps the newest `keep` entries, and returns the number of bytes freed.
    fn trim(&mut self, keep: usize) -> usize {
        let mut freed = 0;
        while self.entries.len() > keep {
            freed += self.entries.pop_back().map_or(0, |entry| entry.bytes());
        }
        freed
    }
}

/// The memory budget and the activity counts that all jobs' histories share.
pub(super) struct HistoryBudget {
    bytes: usize,
    max_per_job: usize,
    /// Entries kept per job. Halved when the histories exceed `MAX_BYTES`, and doubled when well below it.
    per_job: usize,
    /// By the minute's number since 1970, oldest first.
    activity: VecDeque<(i64, Counts)>,
}

impl Default for HistoryBudget {
    fn default() -> Self {
        let max_per_job = Retention::new().max_history;
        Self {
            bytes: 0,
            max_per_job,
            per_job: max_per_job,
            activity: VecDeque::new(),
        }
    }
}

impl HistoryBudget {
    pub(super) fn add(&mut self, history: &mut JobHistory, run: &Run, ending: Ending, jobs: usize) {
        history.counts.count(&ending.outcome);
        let ended = ending.ended_at();
        if ending.outcome.is_success() {
            history.last_success = Some(ended.into());
        }
        self.minute(ended.as_second()).count(&ending.outcome);
        if self.bytes < MAX_BYTES / 4 {
            self.per_job = self.max_per_job.min(self.per_job * 2);
        }
        // Cap each job at an even share now, so that a host with many jobs does not have to shrink later.
        let keep = (MAX_BYTES / size_of::<HistoryEntry>() / jobs).clamp(1, self.per_job);
        self.bytes -= history.trim(keep - 1);
        let entries = &mut history.entries;
        if entries.len() == entries.capacity() {
            entries.reserve_exact(entries.len().max(8).min(keep - entries.len()));
        }
        let entry = HistoryEntry::new(run, ending);
        self.bytes += entry.bytes();
        entries.push_front(entry);
    }

    /// Sets how many attempts each job keeps. A job's history is trimmed at its next attempt.
    pub(super) fn set_length(&mut self, attempts: usize) {
        (self.max_per_job, self.per_job) = (attempts, attempts);
    }

    pub(super) fn length(&self) -> usize {
        self.max_per_job
    }

    pub(super) fn add_skip(&mut self, history: &mut JobHistory, now: Timestamp) {
        history.counts.skipped += 1;
        self.minute(now.as_second()).skipped += 1;
    }

    pub(super) fn is_too_big(&self) -> bool {
        self.bytes > MAX_BYTES && self.per_job > 1
    }

    /// Halves what each job may keep.
    pub(super) fn shrink<'a>(&mut self, histories: impl Iterator<Item = &'a mut JobHistory>) {
        self.per_job /= 2;
        for history in histories.filter(|history| history.entries.len() > self.per_job) {
            self.bytes -= history.trim(self.per_job);
            history.entries.shrink_to_fit();
        }
    }

    pub(super) fn forget(&mut self, mut history: JobHistory) {
        self.bytes -= history.trim(0);
    }

    pub(super) fn activity(&self, now: Timestamp) -> Vec<Minute> {
        let oldest = now.as_second().div_euclid(60) - ACTIVITY_MINUTES;
        let recent = self.activity.iter().filter(|(minute, _)| *minute > oldest);
        let start = |minute| Timestamp::from_second(minute * 60).unwrap_or_default();
        recent
            .map(|&(minute, counts)| Minute {
                start: start(minute),
                counts,
            })
            .collect()
    }

    /// What happens after the clock has stepped back counts towards the latest minute.
    fn minute(&mut self, second: i64) -> &mut Counts {
        let minute = second.div_euclid(60);
        if self
            .activity
            .back()
            .is_none_or(|&(latest, _)| latest < minute)
        {
            if self.activity.len() as i64 == ACTIVITY_MINUTES {
                self.activity.pop_front();
            }
            self.activity.push_back((minute, Counts::default()));
        }
        let latest = self.activity.len() - 1;
        &mut self.activity[latest].1
    }
}
