//! Snapshots of the registry in memory.

use jiff::Timestamp;

use super::book::Book;
use super::history::Entry;
use super::time::{Line, Now};
use super::timetable::{Standing, TriggerId};
use super::waiting::JobId;
use crate::scheduler::error::Result;
use crate::scheduler::info::{JobInfo, Overview, RECENT, TriggerInfo};
use crate::scheduler::job::key::JobKey;
use crate::scheduler::query::Query;
use crate::scheduler::run::id::RunId;
use crate::scheduler::run::record::{FailedRun, RunRecord};

/// The book cannot tell the runs that are going from those that wait, so these count all as
/// waiting.
impl Book {
    pub(super) fn jobs(&self, query: &Query, now: Now) -> Vec<JobInfo> {
        let prefix = query
            .group
            .as_ref()
            .map(|group| format!("{group}/"))
            .unwrap_or_default();
        let jobs = self
            .slots
            .range(&prefix, query.after.as_deref().unwrap_or_default());
        let found = jobs
            .filter(|(key, _)| query.finds_job(key))
            .take(query.max_items());
        found.map(|(_, id)| self.job_info(id, now)).collect()
    }

    pub(super) fn job_info(&self, id: JobId, now: Now) -> JobInfo {
        let job = self.slots.job(id);
        let entries = job.history.iter().flat_map(|history| &history.entries);
        let next_trigger = job.triggers.ids().min_by_key(|&id| {
            (
                self.slots.trigger(id).paused,
                self.next_run(id, now).unwrap_or(Timestamp::MAX),
            )
        });
        JobInfo {
            paused: self.slots.is_paused(job),
            orphaned: job.is_orphaned,
            triggers: job.triggers.len(),
            next_trigger: next_trigger.map(|id| self.trigger_info(id, now)),
            last_run: entries.clone().next().map(Entry::started_at),
            waiting: job.unfinished.into(),
            counts: job
                .history
                .as_ref()
                .map(|history| history.counts)
                .unwrap_or_default(),
            recent: entries.take(RECENT).map(Entry::outcome).collect(),
            ..JobInfo::of(&job.definition)
        }
    }

    pub(super) fn triggers(
        &self,
        key: &JobKey,
        query: &Query,
        now: Now,
    ) -> Result<Vec<TriggerInfo>> {
        let job = self.slots.job(self.slots.find_job(key)?);
        let triggers = job
            .triggers
            .after(query.after.as_deref().unwrap_or_default());
        let found = triggers
            .filter(|(name, _)| query.finds(name))
            .take(query.max_items());
        Ok(found.map(|(_, id)| self.trigger_info(id, now)).collect())
    }

    pub(super) fn trigger_info(&self, id: TriggerId, now: Now) -> TriggerInfo {
        let trigger = self.slots.trigger(id);
        let job = self.slots.job(trigger.job);
        TriggerInfo {
            paused: trigger.paused || self.slots.is_paused(job),
            orphaned: job.is_orphaned,
            next_run: self.next_run(id, now),
            last_run: trigger.previous.get(),
            remaining: trigger.remaining(),
            ..TriggerInfo::of(&self.slots.timetable.of(id).timing, &trigger.settings)
        }
    }

    fn next_run(&self, id: TriggerId, now: Now) -> Option<Timestamp> {
        let cohort = self.slots.timetable.of(id);
        let line = Line::of(&cohort.timing);
        let cursor = match cohort.standing {
            Standing::Unarmed => cohort.timing.arm(now.on(line))?,
            Standing::Queued(cursor) | Standing::Parked(cursor) => cursor,
            Standing::AwaitingRun => return None,
        };
        Some(now.to_wall(line, cursor.next))
    }

    pub(super) fn history(&self, key: &JobKey) -> Result<Vec<RunRecord>> {
        let job = self.slots.job(self.slots.find_job(key)?);
        let entries = job.history.iter().flat_map(|history| &history.entries);
        Ok(entries.map(|entry| entry.record(key)).collect())
    }

    pub(super) fn failed_runs(&self, query: &Query, before: Option<RunId>) -> Vec<FailedRun> {
        let failed = self.runs.archive.failed.newest_first();
        failed
            .filter(|(ticket, _)| before.is_none_or(|before| ticket.id < before))
            .filter(|(ticket, _)| query.finds_job(&ticket.job.key))
            .take(query.max_items())
            .map(|(ticket, record)| FailedRun {
                last_attempt: record.clone(),
                data: ticket.data.clone(),
            })
            .collect()
    }

    pub(super) fn overview(&self, now: Now) -> Overview {
        Overview {
            jobs: self.slots.jobs.len() as u64,
            triggers: self.slots.triggers.len() as u64,
            running: 0,
            waiting: self.runs.unfinished,
            failed_runs: self.runs.archive.failed.len() as u64,
            paused: self.slots.all_paused,
            paused_groups: self.slots.paused_groups.iter().cloned().collect(),
            activity: self.runs.archive.activity(now.wall),
            nodes: Vec::new(),
        }
    }
}
