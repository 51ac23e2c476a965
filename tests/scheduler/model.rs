//! Random changes to the registry, against a model that steps one second at a time.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use hostling::jiff::tz::TimeZone;
use hostling::scheduler::{JobSpec, Scope, Trigger};
use proptest::prelude::*;
use proptest::test_runner::{Config, RngSeed};

use crate::stage::{START, Stage, pass, secs, settle, time};

const JOBS: [&str; 3] = ["g/a", "g/b", "c"];
const TRIGGERS: [&str; 2] = ["default", "other"];

#[derive(Clone, Copy, Debug, PartialEq)]
enum When {
    Cron(u64),
    Every(u64),
    Thrice(u64),
    After(u64),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Switch {
    All,
    Group,
    Job(usize),
    Trigger(usize, usize),
}

#[derive(Clone, Debug)]
enum Step {
    AddJob(usize),
    RemoveJob(usize),
    AddTrigger(usize, usize, When),
    Reschedule(usize, usize, When),
    RemoveTrigger(usize, usize),
    Pause(Switch, bool),
    Pass(u64),
}

/// The job, the trigger, the second of the tick, and the second when it ran.
type Fire = (String, String, u64, u64);

struct ModelTrigger {
    when: When,
    since: u64,
    /// The latest tick that has not run.
    owed: Option<u64>,
    runs: u32,
}

#[derive(Default)]
struct Model {
    now: u64,
    jobs: BTreeSet<usize>,
    triggers: BTreeMap<(usize, usize), ModelTrigger>,
    paused: BTreeSet<Switch>,
    fires: Vec<Fire>,
}

impl Model {
    /// Says whether the step is allowed.
    fn apply(&mut self, step: &Step) -> bool {
        let fresh = |when| ModelTrigger {
            when,
            since: self.now,
            owed: None,
            runs: 0,
        };
        let allowed = match *step {
            Step::AddJob(job) => self.jobs.insert(job),
            Step::RemoveJob(job) => self.jobs.remove(&job),
            Step::AddTrigger(job, name, when) => {
                let allowed = self.jobs.contains(&job) && !self.triggers.contains_key(&(job, name));
                allowed && self.triggers.insert((job, name), fresh(when)).is_none()
            }
            Step::Reschedule(job, name, when) => {
                let trigger = self.triggers.get_mut(&(job, name));
                let is_delay = matches!(when, When::After(_));
                trigger
                    .map(|it| (is_delay || it.when != when).then(|| *it = fresh(when)))
                    .is_some()
            }
            Step::RemoveTrigger(job, name) => self.triggers.remove(&(job, name)).is_some(),
            Step::Pause(switch, paused) => {
                _ = if paused {
                    self.paused.insert(switch)
                } else {
                    self.paused.remove(&switch)
                };
                self.has(switch)
            }
            Step::Pass(seconds) => {
                (0..seconds).for_each(|_| self.tick());
                true
            }
        };
        self.fire();
        allowed
    }

    fn has(&self, switch: Switch) -> bool {
        match switch {
            Switch::All | Switch::Group => true,
            Switch::Job(job) => self.jobs.contains(&job),
            Switch::Trigger(job, name) => self.triggers.contains_key(&(job, name)),
        }
    }

    fn tick(&mut self) {
        self.now += 1;
        for trigger in self.triggers.values_mut() {
            let age = self.now - trigger.since;
            let is_due = match trigger.when {
                When::Cron(step) => self.now.is_multiple_of(step),
                When::Every(period) | When::Thrice(period) => age.is_multiple_of(period),
                When::After(delay) => age == delay,
            };
            trigger.owed = is_due.then_some(self.now).or(trigger.owed);
        }
        self.fire();
    }

    fn fire(&mut self) {
        self.triggers.retain(|&(job, name), trigger| {
            let group = JOBS[job].starts_with("g/").then_some(Switch::Group);
            let switches = [Switch::All, Switch::Job(job), Switch::Trigger(job, name)];
            let is_paused = switches
                .iter()
                .chain(&group)
                .any(|it| self.paused.contains(it));
            // Only a one-shot waits for the end of a pause.
            trigger
                .owed
                .take_if(|_| is_paused && !matches!(trigger.when, When::After(_)));
            if let Some(tick) = trigger.owed.take_if(|_| !is_paused) {
                self.fires
                    .push((JOBS[job].into(), TRIGGERS[name].into(), tick, self.now));
                trigger.runs += 1;
            }
            let is_spent = matches!(
                (trigger.when, trigger.runs),
                (When::After(_), 1) | (When::Thrice(_), 3)
            );
            self.jobs.contains(&job) && !is_spent
        });
        self.paused = self
            .paused
            .iter()
            .copied()
            .filter(|&switch| self.has(switch))
            .collect();
    }
}

fn trigger(name: usize, when: When) -> Trigger {
    let trigger = match when {
        When::Cron(step) => Trigger::cron(format!("*/{step} * * * * *"))
            .unwrap()
            .timezone(TimeZone::UTC),
        When::Every(period) => Trigger::every(secs(period)),
        When::Thrice(period) => Trigger::every(secs(period)).times(3),
        When::After(delay) => Trigger::after(secs(delay)),
    };
    trigger.name(TRIGGERS[name])
}

async fn apply(stage: &Stage, step: &Step, fires: &Arc<Mutex<Vec<Fire>>>) -> bool {
    let scheduler = &stage.scheduler;
    let result = match *step {
        Step::AddJob(job) => {
            let (fires, clock) = (fires.clone(), stage.clock.clone());
            let record = JobSpec::new(JOBS[job], move |ctx| {
                let second = |at| time(START).duration_until(at).as_secs() as u64;
                let (job, trigger) = (ctx.job().to_string(), ctx.trigger().unwrap().to_owned());
                fires.lock().unwrap().push((
                    job,
                    trigger,
                    second(ctx.scheduled_at()),
                    second(clock.now()),
                ));
                async { Ok(()) }
            });
            scheduler.add_job(record).await
        }
        Step::RemoveJob(job) => scheduler.remove_job(JOBS[job]).await,
        Step::AddTrigger(job, name, when) => {
            scheduler.add_trigger(JOBS[job], trigger(name, when)).await
        }
        Step::Reschedule(job, name, when) => {
            scheduler
                .replace_trigger(JOBS[job], trigger(name, when))
                .await
        }
        Step::RemoveTrigger(job, name) => scheduler.remove_trigger(JOBS[job], TRIGGERS[name]).await,
        Step::Pause(switch, paused) => {
            let scope = match switch {
                Switch::All => Scope::All,
                Switch::Group => Scope::group("g"),
                Switch::Job(job) => JOBS[job].into(),
                Switch::Trigger(job, name) => (JOBS[job], TRIGGERS[name]).into(),
            };
            if paused {
                scheduler.pause(scope).await
            } else {
                scheduler.resume(scope).await
            }
        }
        Step::Pass(seconds) => {
            pass(seconds).await;
            Ok(())
        }
    };
    settle().await;
    result.is_ok()
}

fn step() -> impl Strategy<Value = Step> {
    let (job, name) = (|| 0..JOBS.len(), || 0..TRIGGERS.len());
    let when = || {
        (0..4usize, 1..=5u64)
            .prop_map(|(kind, n)| [When::Cron, When::Every, When::Thrice, When::After][kind](n))
    };
    let switch = (0..4usize, job(), name()).prop_map(|(kind, job, name)| {
        [
            Switch::All,
            Switch::Group,
            Switch::Job(job),
            Switch::Trigger(job, name),
        ][kind]
    });
    prop_oneof![
        3 => job().prop_map(Step::AddJob),
        1 => job().prop_map(Step::RemoveJob),
        6 => (job(), name(), when()).prop_map(|(job, name, when)| Step::AddTrigger(job, name, when)),
        3 => (job(), name(), when()).prop_map(|(job, name, when)| Step::Reschedule(job, name, when)),
        1 => (job(), name()).prop_map(|(job, name)| Step::RemoveTrigger(job, name)),
        6 => (switch, prop::bool::weighted(0.3)).prop_map(|(switch, paused)| Step::Pause(switch, paused)),
        6 => (1..12u64).prop_map(Step::Pass),
    ]
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(7), failure_persistence: None, ..Config::default() })]

    #[test]
    fn no_fire_is_lost_doubled_or_early(steps in prop::collection::vec(step(), 20..120)) {
        let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build().unwrap();
        runtime.block_on(async {
            let (mut stage, mut model, fires) = (Stage::new(), Model::default(), Arc::default());
            stage.start([]).await.unwrap();
            for step in &steps {
                assert_eq!(apply(&stage, step, &fires).await, model.apply(step), "{step:?}");
            }
            let mut fires = fires.lock().unwrap();
            fires.sort();
            model.fires.sort();
            assert_eq!(*fires, model.fires);
        });
    }
}
