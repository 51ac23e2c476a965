//! Brings the scheduler in line with the configuration, touching only what has changed.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use hostling::Result;
use hostling::scheduler::{JobSpec, RunRequest, Scheduler, SchedulerError};
use hostling::throttle::Throttle;
use jiff::Timestamp;

use super::action::perform;
use crate::process::janitor::Janitor;
use crate::settings::daemon::Settings;
use crate::settings::job::JobSettings;
use crate::settings::trigger::{Kind, TriggerSettings};

pub struct Registry {
    scheduler: Scheduler,
    janitor: Janitor,
    has_database: bool,
    /// What the scheduler has accepted, so that an attempt that failed halfway can be resumed.
    applied: HashMap<String, Declaration>,
}

/// A job as the scheduler is given it.
#[derive(Clone, PartialEq)]
struct Declaration {
    job: JobSettings,
    /// Set if this job only asks for runs of that stored job.
    ///
    /// A stored job's triggers are all stored, but an `after` belongs to the process. So a job that
    /// has `after` beside other schedules gets such a helper in memory, which holds those triggers.
    requests: Option<String>,
}

impl Registry {
    pub fn new(scheduler: Scheduler, janitor: Janitor, has_database: bool) -> Self {
        Self {
            scheduler,
            janitor,
            has_database,
            applied: HashMap::new(),
        }
    }

    pub async fn apply(&mut self, settings: &Settings) -> Result {
        self.apply_limits(settings)?;
        let jobs = settings.jobs.iter();
        let wanted: Vec<_> = jobs.flat_map(|job| self.declarations(job)).collect();
        let kept: HashSet<_> = wanted.iter().map(|new| self.place(&new.job)).collect();
        let applied = self.applied.values();
        let gone = applied.filter(|old| !kept.contains(&self.place(&old.job)));
        for name in Vec::from_iter(gone.map(|old| old.job.name.clone())) {
            unless_gone(self.scheduler.remove_job(&name).await)?;
            self.applied.remove(&name);
        }
        for new in wanted {
            match self.applied.get(&new.job.name) {
                Some(old) if *old == new => continue,
                Some(old) => self.change(old, &new).await?,
                None => self.add(&new).await?,
            }
            self.applied.insert(new.job.name.clone(), new);
        }
        Ok(())
    }

    /// A job's name and whether it is stored. If either changes, it is another job.
    fn place<'a>(&self, job: &'a JobSettings) -> (&'a str, bool) {
        (&job.name, job.durable && self.has_database)
    }

    fn apply_limits(&self, settings: &Settings) -> Result {
        let registered = self.scheduler.throttles();
        for (name, limits) in &settings.throttles {
            match registered.get(name) {
                Some(throttle) if throttle.limits() == *limits => {}
                Some(throttle) => throttle.set_limits(limits.clone())?,
                None => {
                    let throttle = Throttle::new(limits.clone())?;
                    self.scheduler.register_throttle(name, throttle)?;
                }
            }
        }
        let limit = settings.max_concurrency.map_or(u32::MAX, Into::into);
        Ok(self.scheduler.max_concurrency(limit)?)
    }

    fn declarations(&self, job: &JobSettings) -> Vec<Declaration> {
        let mut job = job.clone();
        let mut helper = None;
        let is_after = |trigger: &mut TriggerSettings| trigger.kind == Kind::After;
        if self.has_database && job.durable && !job.durable_is_chosen {
            let triggers: Vec<_> = job.triggers.extract_if(.., is_after).collect();
            helper = (!triggers.is_empty()).then(|| Declaration {
                job: JobSettings {
                    name: format!("{} (after)", job.name),
                    durable: false,
                    triggers,
                    ..job.clone()
                },
                requests: Some(job.name.clone()),
            });
        }
        let requests = None;
        Vec::from_iter([Declaration { job, requests }].into_iter().chain(helper))
    }

    async fn add(&self, new: &Declaration) -> Result {
        let mut spec = self.spec(new);
        for trigger in &new.job.triggers {
            if self.is_owed(&new.job.name, trigger).await? {
                spec = spec.trigger(trigger.trigger.clone());
            }
        }
        Ok(self.scheduler.add_job(spec).await?)
    }

    async fn change(&self, old: &Declaration, new: &Declaration) -> Result {
        let name = &new.job.name;
        let mut before: HashMap<_, _> = old.job.triggers.iter().map(|t| (&t.name, t)).collect();
        let mut spec = self.spec(new);
        for trigger in &new.job.triggers {
            // An unchanged trigger is left out, or one that has finished would start again.
            if before.get(&trigger.name) == Some(&trigger) {
                before.remove(&trigger.name);
            } else if self.is_owed(name, trigger).await? {
                before.remove(&trigger.name);
                spec = spec.trigger(trigger.trigger.clone());
            }
        }
        for trigger in before.into_keys() {
            unless_gone(self.scheduler.remove_trigger(name, trigger).await)?;
        }
        match self.scheduler.replace_job(spec).await {
            Err(SchedulerError::UnknownJob(_)) => self.add(new).await,
            result => Ok(result?),
        }
    }

    /// False for a date that had passed before the store heard of it.
    async fn is_owed(&self, job: &str, trigger: &TriggerSettings) -> Result<bool> {
        let Kind::At(at) = trigger.kind else {
            return Ok(true);
        };
        if at > Timestamp::now() {
            return Ok(true);
        }
        let stored = match self.scheduler.trigger(job, &trigger.name).await {
            Err(SchedulerError::UnknownJob(_)) => None,
            result => result?,
        };
        let is_stored = stored.is_some_and(|stored| stored.next_run >= Some(at));
        if !is_stored {
            tracing::warn!(job, trigger = trigger.name, %at, "the date has passed; not running it");
        }
        Ok(is_stored)
    }

    /// The job without its triggers.
    fn spec(&self, Declaration { job, requests }: &Declaration) -> JobSpec {
        if let Some(stored) = requests.clone() {
            let scheduler = self.scheduler.clone();
            let helper = JobSpec::new(&job.name, move |context| {
                let request = RunRequest::new(&stored).data(context.data());
                let scheduler = scheduler.clone();
                async move { Ok(scheduler.enqueue(request).await.map(drop)?) }
            });
            return helper.durable(false);
        }
        let shared = Arc::new((job.action.clone(), self.janitor.clone()));
        let spec = JobSpec::new(&job.name, move |context| {
            let shared = shared.clone();
            async move { perform(&shared.0, &context, &shared.1).await }
        });
        job.policies.apply(spec).durable(job.durable)
    }
}

/// What has finished, or was removed by another node, needs no removing.
fn unless_gone(removal: Result<(), SchedulerError>) -> Result {
    match removal {
        Err(SchedulerError::UnknownJob(_) | SchedulerError::UnknownTrigger(..)) => Ok(()),
        result => Ok(result?),
    }
}
