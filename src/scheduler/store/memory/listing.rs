//! Snapshots of what is in memory.

use std::ops::Bound::{Excluded, Unbounded};

use foldhash::HashMap;
use jiff::Timestamp;

use super::entry::RunLocation;
use super::history::HistoryEntry;
use super::jobs::{JobEntry, JobId, runs_under};
use super::relations::RunRelations;
use super::state::MemoryState;
use super::time::{ClockKind, Now};
use super::timetable::{TriggerId, TriggerState};
use crate::scheduler::model::{
    FailureGroup, Input, JobInfo, JobKey, Outcome, Overview, Query, RECENT, Result, Run, RunId,
    RunInfo, RunRecord, Scope, TriggerInfo,
};
use crate::scheduler::rules::limits::explain_wait;
use crate::scheduler::store::backend::Detail;

impl MemoryState {
    pub(super) fn jobs(&self, query: &Query, now: Now) -> Vec<JobInfo> {
        let prefix = query.group.as_ref().map(|group| format!("{group}/"));
        let prefix = prefix.unwrap_or_default();
        let jobs = (self.jobs).range(&prefix, query.after.as_deref().unwrap_or_default());
        let found = jobs.filter(|(key, _)| query.finds_job(key));
        let found = found.take(query.max_items());
        found.map(|(_, id)| self.job_info(id, now)).collect()
    }

    pub(super) fn job_info(&self, id: JobId, now: Now) -> JobInfo {
        let job = &self.jobs.by_id[id];
        let entries = job.history.iter().flat_map(|history| &history.entries);
        let next_trigger = job.triggers.ids().min_by_key(|&id| {
            let next_run = self.next_run(id, now).unwrap_or(Timestamp::MAX);
            (self.jobs.triggers[id].is_paused, next_run)
        });
        JobInfo {
            paused_by: self.paused_by(job),
            triggers: job.triggers.len(),
            next_trigger: next_trigger.map(|id| self.trigger_info(id, now)),
            last_run: entries.clone().next().map(HistoryEntry::started_at),
            last_success: job.history.as_ref().and_then(|it| it.last_success?.get()),
            ready_since: (runs_under(&self.waiting, (id, true)).next())
                .map(|run| self.unfinished[run].run.scheduled_at),
            counts: job.history.as_ref().map(|it| it.counts).unwrap_or_default(),
            recent: entries.take(RECENT).map(HistoryEntry::outcome).collect(),
            ..self.job_summary(job)
        }
    }

    fn paused_by(&self, job: &JobEntry) -> Vec<Scope> {
        let (key, jobs) = (&job.definition.key, &self.jobs);
        let group = (key.group()).is_some_and(|group| jobs.paused_groups.contains(group));
        Scope::holding(key, jobs.all_paused, group, job.is_paused)
    }

    fn job_summary(&self, job: &JobEntry) -> JobInfo {
        JobInfo {
            paused: self.jobs.is_paused(job),
            orphaned: job.is_orphaned,
            running: job.running.into(),
            waiting: (job.unfinished - job.running).into(),
            ..JobInfo::of(&job.definition)
        }
    }

    pub(super) fn triggers(
        &self,
        key: &JobKey,
        query: &Query,
        now: Now,
    ) -> Result<Vec<TriggerInfo>> {
        let job = &self.jobs.by_id[self.jobs.find(key)?];
        let triggers = (job.triggers).after(query.after.as_deref().unwrap_or_default());
        let found = triggers.filter(|(name, _)| query.finds(name));
        let found = found.take(query.max_items());
        Ok(found.map(|(_, id)| self.trigger_info(id, now)).collect())
    }

    pub(super) fn trigger_info(&self, id: TriggerId, now: Now) -> TriggerInfo {
        let trigger = &self.jobs.triggers[id];
        let (job, progress) = (&self.jobs.by_id[trigger.job], trigger.progress());
        let own = || (job.definition.key.clone(), trigger.settings.name.as_str()).into();
        let mut paused_by = self.paused_by(job);
        paused_by.extend(trigger.is_paused.then(own));
        TriggerInfo {
            paused: !paused_by.is_empty(),
            paused_by,
            orphaned: job.is_orphaned,
            next_run: self.next_run(id, now),
            last_run: progress.previous,
            remaining: progress.remaining(trigger.settings.times),
            ..TriggerInfo::of(&self.jobs.timetable.of(id).timing, &trigger.settings)
        }
    }

    fn next_run(&self, id: TriggerId, now: Now) -> Option<Timestamp> {
        let group = self.jobs.timetable.of(id);
        let clock_kind = ClockKind::of(&group.timing);
        let cursor = match group.state {
            TriggerState::Unarmed => group.timing.arm(now.on(clock_kind))?,
            TriggerState::Queued(cursor) | TriggerState::Parked(cursor) => cursor,
            TriggerState::AwaitingRun => return None,
        };
        Some(now.to_wall(clock_kind, cursor.next))
    }

    pub(super) fn history(&self, key: &JobKey) -> Result<Vec<RunRecord>> {
        let job = &self.jobs.by_id[self.jobs.find(key)?];
        let entries = job.history.iter().flat_map(|history| &history.entries);
        let entries = entries.take(self.archive.length());
        Ok(entries.map(|entry| entry.record(key)).collect())
    }

    pub(super) fn find_runs(&self, query: &Query, before: Option<RunId>) -> Vec<RunId> {
        let ((unfinished, finished), most) = (self.search(query, before), query.max_items());
        let mut ids = Vec::from_iter(unfinished.take(most).chain(finished.take(most)));
        ids.sort_by(|a, b| b.cmp(a));
        ids.truncate(most);
        ids
    }

    pub(super) fn count_runs(&self, query: &Query, before: Option<RunId>) -> u64 {
        let (unfinished, finished) = self.search(query, before);
        unfinished.chain(finished).count() as u64
    }

    pub(super) fn failures(&self, query: &Query, before: Option<RunId>) -> Vec<FailureGroup> {
        let mut groups = HashMap::<_, FailureGroup>::default();
        for id in self.search(query, before).1 {
            let run = &self.finished.by_id[&id];
            let group = groups.entry((run.job, run.outcome.signature()));
            let group = group.or_insert_with(|| FailureGroup {
                job: self.jobs.by_id[run.job].definition.key.clone(),
                outcome: run.outcome.clone(),
                runs: 0,
                newest: id,
                last_failed_at: None,
            });
            group.runs += 1;
            group.last_failed_at = group.last_failed_at.max(Some(run.ended_at));
        }
        groups.into_values().collect()
    }

    /// The unfinished runs and the finished ones, each highest id first.
    fn search(
        &self,
        query: &Query,
        before: Option<RunId>,
    ) -> (impl Iterator<Item = RunId>, impl Iterator<Item = RunId>) {
        let earlier = (Unbounded, before.map_or(Unbounded, Excluded));
        let found = move |run: &Run, job: JobId, outcome: Option<&Outcome>| {
            let job = &self.jobs.by_id.get(job)?.definition.key;
            let is_found = query.state.is_none_or(|state| state == run.state)
                && query.finds_partition(run.partition())
                && query.finds_job(job)
                && query.finds_outcome(outcome);
            is_found.then_some(run.id)
        };
        let may_be =
            move |is_finished| query.state.is_none_or(|it| it.is_finished() == is_finished);
        let unfinished = self
            .unfinished
            .below(before)
            .rev()
            .take_while(move |_| may_be(false));
        let finished = self
            .finished
            .by_id
            .range(earlier)
            .rev()
            .take_while(move |_| may_be(true));
        (
            unfinished.filter_map(move |it| found(&it.run, it.job, None)),
            finished.filter_map(move |(_, it)| found(&it.run, it.job, Some(&it.outcome))),
        )
    }

    pub(super) fn run_info(&self, id: RunId, detail: Detail, now: Now) -> Option<RunInfo> {
        if let Some(finished) = self.finished.by_id.get(&id) {
            let job = &self.jobs.by_id[finished.job].definition.key;
            let mut info = RunInfo {
                outcome: Some(finished.outcome.clone()),
                ended_at: Some(finished.ended_at),
                ..RunInfo::of(job, &finished.run)
            };
            if detail == Detail::Full {
                info.add_input(Input::decode(finished.input.as_deref()).ok()?);
                info.attempts = finished.attempts.clone().into();
            }
            add_values(&mut info, finished.relations.as_deref(), detail);
            return Some(info);
        }
        let entry = self.unfinished.get(id)?;
        let job = self.jobs.by_id.get(entry.job)?;
        let mut info = RunInfo::of(&job.definition.key, &entry.run);
        info.add_input(entry.input.clone());
        info.attempts = entry.attempts.clone().into();
        add_values(&mut info, entry.relations.as_deref(), detail);
        if let Some(relations) = entry.relations.as_ref().filter(|it| it.unmet > 0) {
            self.list_dependencies(&mut info, relations);
        }
        let partition = self.view_partition(entry.job, &entry.run, now);
        explain_wait(
            &mut info,
            &entry.run,
            &self.job_summary(job),
            partition.as_ref(),
        );
        match entry.position {
            RunLocation::Timer(clock_kind, time) => {
                info.due_at = Some(now.to_wall(clock_kind, time))
            }
            RunLocation::Running { attempt, .. } => {
                info.started_at = self.attempts[attempt].started_at().or(Some(now.wall));
                info.progress = self.attempts[attempt].progress();
            }
            _ => {}
        }
        Some(info)
    }

    pub(super) fn overview(&self, now: Now) -> Overview {
        let jobs = &self.jobs;
        let orphans = jobs.orphans.iter().filter_map(|&id| jobs.by_id.get(id));
        Overview {
            jobs: jobs.by_id.len() as u64,
            triggers: jobs.triggers.len() as u64,
            running: self.attempts.len() as u64,
            waiting: self.waiting.len() as u64,
            orphaned_runs: orphans.map(|job| self.job_summary(job).waiting).sum(),
            failed_runs: self.finished.failed_runs as u64,
            paused: jobs.all_paused,
            paused_groups: jobs.paused_groups.iter().cloned().collect(),
            activity: self.archive.activity(now.wall),
            nodes: Vec::new(),
            dead_nodes: Vec::new(),
        }
    }
}

fn add_values(info: &mut RunInfo, relations: Option<&RunRelations>, detail: Detail) {
    let relations = relations.filter(|_| detail != Detail::Summary);
    (relations.iter().flat_map(|it| &it.values))
        .for_each(|(slot, json)| info.add_value(slot, json));
}
