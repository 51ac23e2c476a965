//! Brings the scheduler in line with the configuration, touching only what has changed.
//!
//! Nothing is deleted from a database here: a reload may be reading a file that is half saved.

use std::collections::{HashMap, HashSet};

use hostling::Result;
use hostling::scheduler::{Scheduler, SchedulerError, Trigger};
use hostling::throttle::Throttle;
use jiff::Timestamp;

use super::declaration::Declaration;
use crate::process::janitor::Janitor;
use crate::settings::daemon::Settings;
use crate::settings::trigger::{Kind, TriggerSettings};

pub struct Registry {
    scheduler: Scheduler,
    janitor: Janitor,
    has_database: bool,
    /// What the scheduler has accepted, so that an attempt that failed halfway can be resumed.
    applied: HashMap<String, Declaration>,
    /// The `after` triggers of stored jobs that have yet to be set, by job and name.
    unarmed: HashMap<(String, String), Trigger>,
}

impl Registry {
    pub fn new(scheduler: Scheduler, janitor: Janitor, has_database: bool) -> Self {
        Self {
            scheduler,
            janitor,
            has_database,
            applied: HashMap::new(),
            unarmed: HashMap::new(),
        }
    }

    pub async fn apply(&mut self, settings: &Settings) -> Result {
        self.apply_limits(settings)?;
        let declare = |job| Declaration::new(job, self.has_database);
        let wanted: Vec<_> = settings.jobs.iter().map(declare).collect();
        self.withdraw_all_but(&wanted);
        for new in wanted {
            if self.applied.get(&new.name) == Some(&new) {
                continue;
            }
            self.plan_per_start_triggers(&new).await?;
            match self.applied.get(&new.name) {
                Some(old) if !old.is_stored && !new.is_stored => self.change(old, &new).await?,
                Some(_) => {
                    // As a restart would: the database works out what has changed.
                    self.scheduler.withdraw_job(&new.name);
                    self.applied.remove(&new.name);
                    self.add(&new).await?;
                }
                None => self.add(&new).await?,
            }
            self.applied.insert(new.name.clone(), new);
        }
        Ok(())
    }

    /// Sets the `after` triggers that [`apply`](Self::apply) has left, so that they count from now.
    pub async fn arm(&mut self) -> Result {
        for (key, trigger) in self.unarmed.clone() {
            if self.applied.contains_key(&key.0) {
                self.scheduler.set_trigger(&key.0, trigger).await?;
            }
            self.unarmed.remove(&key);
        }
        Ok(())
    }

    /// Notes the ones that are new or changed. What an earlier start left of them must not fire too.
    async fn plan_per_start_triggers(&mut self, new: &Declaration) -> Result {
        let old = self.applied.get(&new.name).into_iter();
        let old = Vec::from_iter(old.flat_map(Declaration::per_start_triggers));
        let wanted = Vec::from_iter(new.per_start_triggers());
        let dropped = old.iter().filter(|it| !wanted.contains(it));
        for trigger in dropped.chain(wanted.iter().filter(|it| !old.contains(it))) {
            match self
                .scheduler
                .remove_trigger(&new.name, &trigger.name)
                .await
            {
                Err(SchedulerError::UnknownJob(_) | SchedulerError::UnknownTrigger(..)) => {}
                removal => removal?,
            }
            let key = (new.name.clone(), trigger.name.clone());
            match wanted.contains(trigger) {
                true => self.unarmed.insert(key, trigger.trigger.clone()),
                false => self.unarmed.remove(&key),
            };
        }
        Ok(())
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
        self.scheduler.retention(settings.scheduler.retention());
        let limit = settings.scheduler.max_concurrency.map(u32::from);
        Ok(self.scheduler.max_concurrency(limit)?)
    }

    fn withdraw_all_but(&mut self, wanted: &[Declaration]) {
        let kept: HashSet<_> = wanted.iter().map(|new| &new.name).collect();
        for (job, old) in self.applied.extract_if(|name, _| !kept.contains(name)) {
            self.scheduler.withdraw_job(&job);
            match old.is_stored {
                true => tracing::info!(job, "no longer configured; the store keeps it"),
                false => tracing::info!(job, "no longer configured; removed"),
            }
        }
    }

    async fn add(&self, new: &Declaration) -> Result {
        let mut spec = new.spec(&self.janitor);
        for trigger in new.triggers() {
            if self.is_owed(new, trigger).await? {
                spec = spec.trigger(trigger.trigger.clone());
            }
        }
        Ok(self.scheduler.add_job(spec).await?)
    }

    /// Changes a job in memory, where withdrawing it would lose its history and next times.
    async fn change(&self, old: &Declaration, new: &Declaration) -> Result {
        let mut dropped: HashMap<_, _> = old.triggers().map(|it| (&it.name, it)).collect();
        let mut spec = new.spec(&self.janitor);
        for trigger in new.triggers() {
            // An unchanged trigger is left out, or one that has finished would start again.
            if dropped.get(&trigger.name) == Some(&trigger) {
                dropped.remove(&trigger.name);
            } else if self.is_owed(new, trigger).await? {
                dropped.remove(&trigger.name);
                spec = spec.trigger(trigger.trigger.clone());
            }
        }
        for trigger in dropped.into_keys() {
            match self.scheduler.remove_trigger(&new.name, trigger).await {
                // It has finished.
                Err(SchedulerError::UnknownTrigger(..)) => {}
                removal => removal?,
            }
        }
        Ok(self.scheduler.replace_job(spec).await?)
    }

    /// False for a date that had passed before the job's store heard of it.
    async fn is_owed(&self, declaration: &Declaration, settings: &TriggerSettings) -> Result<bool> {
        let Kind::At(at) = settings.kind else {
            return Ok(true);
        };
        if at > Timestamp::now() {
            return Ok(true);
        }
        let (job, trigger) = (&declaration.name, &settings.name);
        let is_known = declaration.is_stored || self.applied.contains_key(job);
        let waiting = match self.scheduler.trigger(job, trigger).await {
            Err(SchedulerError::UnknownJob(_)) => None,
            found => found?.filter(|_| is_known),
        };
        let is_owed = waiting.is_some_and(|it| it.schedule == settings.trigger.to_string());
        if !is_owed {
            tracing::warn!(job, trigger, %at, "the date has passed; not running it");
        }
        Ok(is_owed)
    }
}
