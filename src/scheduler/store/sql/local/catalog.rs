//! The jobs that this process declares, with their code.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;

use foldhash::HashMap;
use jiff::Timestamp;
use parking_lot::Mutex;

use crate::scheduler::executor::context::Handler;
use crate::scheduler::model::{JobKey, Result, SchedulerError, Trigger};
use crate::scheduler::rules::versions::{Digests, JOB, digest};
use crate::scheduler::store::backend::{HostStage, NewJob};
use crate::scheduler::store::sql::tables::codec::{encode_settings, encode_timing};

/// A job that is ready to be written.
#[derive(Clone)]
pub(crate) struct Draft {
    pub(crate) key: JobKey,
    pub(crate) settings: String,
    pub(crate) handler_name: Option<String>,
    /// `Some` for a declaration: a job that brings its own code, and names no handler.
    pub(crate) code: Option<Handler>,
    pub(crate) has_service: bool,
    /// In order of their names.
    pub(crate) triggers: Vec<TriggerDraft>,
}

#[derive(Clone)]
pub(crate) struct TriggerDraft {
    pub(crate) trigger: Trigger,
    pub(crate) timing: String,
    pub(crate) settings: String,
}

impl TriggerDraft {
    pub(crate) fn new(job: &JobKey, trigger: Trigger) -> Result<Self> {
        Ok(Self {
            timing: encode_timing(job, &trigger.timing)?,
            settings: encode_settings(&*trigger.settings),
            trigger,
        })
    }

    pub(crate) fn name(&self) -> &str {
        self.trigger.settings.name.as_str()
    }
}

impl Draft {
    pub(crate) fn new(spec: NewJob) -> Result<Self> {
        let job = spec.definition;
        let triggers = (spec.triggers.into_iter()).map(|it| TriggerDraft::new(&job.key, it));
        let mut triggers = triggers.collect::<Result<Vec<_>>>()?;
        triggers.sort_by(|a, b| a.name().cmp(b.name()));
        Ok(Self {
            settings: encode_settings(&*job.settings),
            handler_name: job.settings.handler.clone(),
            code: spec.handler,
            has_service: job.has_service,
            key: job.key,
            triggers,
        })
    }

    pub(crate) fn digests(&self) -> Digests {
        let of_trigger =
            |it: &TriggerDraft| (it.name().into(), digest(&[&it.timing, &it.settings]));
        let triggers = self.triggers.iter().map(of_trigger);
        (triggers.chain([(JOB.into(), digest(&[&self.settings]))])).collect()
    }

    /// This declaration, plus the triggers of `earlier` that it does not name.
    pub(crate) fn on_top_of(mut self, earlier: &Self) -> Self {
        let all = earlier.triggers.iter().chain(&self.triggers);
        let by_name: BTreeMap<_, _> = all.map(|trigger| (trigger.name(), trigger)).collect();
        self.triggers = by_name.into_values().cloned().collect();
        self.has_service = earlier.has_service;
        self
    }

    fn declares(&self, trigger: &str) -> bool {
        let found = self.triggers.binary_search_by(|it| it.name().cmp(trigger));
        found.is_ok()
    }
}

/// A trigger that has just been armed, that is, given its first tick.
#[derive(Clone)]
pub(crate) struct Armed {
    pub(crate) job_id: i64,
    pub(crate) id: i64,
    pub(crate) job: JobKey,
    pub(crate) trigger: Trigger,
    pub(crate) next: Option<Timestamp>,
}

#[derive(Default)]
pub(crate) struct Catalog {
    state: Mutex<CatalogState>,
    /// Held while declarations are written, so that the database sees them in this process's order.
    pub(crate) writing: tokio::sync::Mutex<()>,
}

#[derive(Default)]
struct CatalogState {
    jobs: HashMap<JobKey, Arc<Draft>>,
    /// Declared, and not yet in the database.
    unwritten: BTreeSet<JobKey>,
    /// Jobs whose declaration in the database may be out of date, including withdrawn jobs.
    unreviewed: BTreeSet<JobKey>,
    /// Triggers that were armed before the host had started, and must be armed again once it has.
    early: VecDeque<Armed>,
    stage: HostStage,
}

impl Catalog {
    pub(crate) fn stage(&self) -> HostStage {
        self.state.lock().stage
    }

    pub(crate) fn advance(&self, stage: HostStage) {
        self.state.lock().stage = stage;
    }

    pub(crate) fn len(&self) -> usize {
        self.state.lock().jobs.len()
    }

    pub(crate) fn get(&self, job: &JobKey) -> Option<Arc<Draft>> {
        self.state.lock().jobs.get(job).cloned()
    }

    pub(crate) fn put(&self, draft: Arc<Draft>) {
        let _dropped_after_unlock = self.state.lock().jobs.insert(draft.key.clone(), draft);
    }

    pub(crate) fn put_unwritten(&self, draft: &Arc<Draft>) -> Result {
        let (mut state, key) = (self.state.lock(), &draft.key);
        if state.jobs.contains_key(key) {
            return Err(SchedulerError::DuplicateJob(key.clone()));
        }
        state.unwritten.insert(key.clone());
        state.jobs.insert(key.clone(), draft.clone());
        Ok(())
    }

    pub(crate) fn withdraw(&self, job: &JobKey) {
        let mut state = self.state.lock();
        state.unwritten.remove(job);
        let withdrawn = state.jobs.remove(job);
        state
            .unreviewed
            .extend(withdrawn.as_ref().map(|_| job.clone()));
        drop(state);
    }

    pub(crate) fn withdraw_trigger(&self, job: &JobKey, name: &str) {
        let mut state = self.state.lock();
        if let Some(draft) = state.jobs.get_mut(job).filter(|it| it.declares(name)) {
            (Arc::make_mut(draft).triggers).retain(|trigger| trigger.name() != name);
            state.unreviewed.insert(job.clone());
        }
    }

    /// Drops users' closures.
    pub(crate) fn clear(&self) {
        let closed = CatalogState {
            stage: HostStage::Stopping,
            ..CatalogState::default()
        };
        let _dropped_after_unlock = std::mem::replace(&mut *self.state.lock(), closed);
    }

    /// Whether the host has started, and is not stopping.
    pub(crate) fn is_open(&self) -> bool {
        self.stage() == HostStage::Open
    }

    pub(super) fn may_run(&self, job: &str, declared: Option<&str>) -> bool {
        let state = self.state.lock();
        state.jobs.get(job).is_some_and(|draft| {
            let is_open = state.stage == HostStage::Open || draft.has_service;
            is_open && declared.is_none_or(|name| draft.declares(name))
        })
    }

    pub(crate) fn has_unwritten(&self) -> bool {
        !self.state.lock().unwritten.is_empty()
    }

    pub(crate) fn is_unwritten(&self, job: &JobKey) -> bool {
        self.state.lock().unwritten.contains(job)
    }

    pub(crate) fn unwritten(&self, most: usize) -> Vec<Arc<Draft>> {
        let state = self.state.lock();
        let keys = state.unwritten.iter().take(most);
        keys.map(|key| state.jobs[key].clone()).collect()
    }

    /// `is_listed` means that the database now lists the drafts among this node's declarations.
    pub(crate) fn mark_written(&self, drafts: &[Arc<Draft>], is_listed: bool) {
        let mut state = self.state.lock();
        for draft in drafts {
            state.unwritten.remove(&draft.key);
            if is_listed && state.jobs.contains_key(&draft.key) {
                state.unreviewed.remove(&draft.key);
            }
        }
    }

    pub(crate) fn review_all(&self) {
        let state = &mut *self.state.lock();
        state.unreviewed.extend(state.jobs.keys().cloned());
    }

    pub(crate) fn review(&self, jobs: impl IntoIterator<Item = JobKey>) {
        self.state.lock().unreviewed.extend(jobs);
    }

    pub(crate) fn take_unreviewed(&self, most: usize) -> Vec<JobKey> {
        let mut state = self.state.lock();
        (std::iter::from_fn(|| state.unreviewed.pop_first()).take(most)).collect()
    }

    /// Keeps the triggers whose delays must count from the host's start, and returns the others.
    pub(crate) fn hold_early(&self, armed: Vec<Armed>) -> Vec<Armed> {
        let state = &mut *self.state.lock();
        let is_early = |armed: &Armed| {
            let has_service = state.jobs.get(&armed.job).is_some_and(|it| it.has_service);
            state.stage == HostStage::Starting && !has_service
        };
        let (early, final_times): (Vec<_>, _) = armed.into_iter().partition(is_early);
        state.early.extend(early);
        final_times
    }

    /// Up to `most` of the triggers that must be armed again, or none before the host has started.
    pub(crate) fn early(&self, most: usize) -> Vec<Armed> {
        let state = self.state.lock();
        let has_started = matches!(state.stage, HostStage::Armed | HostStage::Open);
        let early = state.early.iter().take(if has_started { most } else { 0 });
        early.cloned().collect()
    }

    pub(crate) fn mark_armed(&self, count: usize) {
        let early = &mut self.state.lock().early;
        early.drain(..count.min(early.len()));
        if early.is_empty() {
            early.shrink_to_fit();
        }
    }
}
