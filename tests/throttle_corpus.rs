//! Replays the limiter traces in `tests/data/throttle`, or in the folder that `CORPUS_DIR` names.

use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use hostling::throttle::{
    Backlog, Batcher, Call, Limits, Overflow, Priority, Reservoir, Throttle, ThrottleError,
    ThrottleGroup,
};
use serde::Deserialize;
use serde_json::{Map, Value};
use tokio::time::{Instant, sleep, sleep_until};

const TOLERANCE_MS: u64 = 20;

type Settings = Map<String, Value>;

#[derive(Deserialize)]
struct Scenario {
    name: String,
    kind: String,
    settings: Settings,
    chain_to: Option<Settings>,
    jobs: Vec<Job>,
    #[serde(default)]
    actions: Vec<Action>,
    end_ms: u64,
    observed: Vec<Outcome>,
    stop_done_ms: Option<u64>,
}

#[derive(Clone, Deserialize)]
struct Job {
    id: String,
    submit_ms: u64,
    #[serde(default)]
    duration_ms: u64,
    weight: Option<u32>,
    #[serde(default)]
    priority: Priority,
    expiration_ms: Option<u64>,
    #[serde(default)]
    key: String,
    #[serde(default)]
    fails: bool,
}

#[derive(Deserialize)]
struct Action {
    at_ms: u64,
    #[serde(flatten)]
    op: Op,
}

#[derive(Deserialize)]
#[serde(tag = "op", rename_all = "snake_case")]
enum Op {
    IncrementReservoir { amount: i64 },
    UpdateSettings { settings: Settings },
    Stop { drop_waiting: bool },
}

/// A job that is still waiting has none of these.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default)]
struct Outcome {
    start_ms: Option<u64>,
    at_ms: Option<u64>,
    expired: bool,
    dropped: Option<String>,
    batch: Option<usize>,
}

impl Outcome {
    fn matches(&self, other: &Self) -> bool {
        (self.expired, &self.dropped, self.batch) == (other.expired, &other.dropped, other.batch)
            && close(self.start_ms, other.start_ms)
            && close(self.at_ms, other.at_ms)
    }
}

fn close(a: Option<u64>, b: Option<u64>) -> bool {
    (a.zip(b)).map_or(a == b, |(a, b)| a.abs_diff(b) <= TOLERANCE_MS)
}

#[derive(Default)]
struct Record {
    jobs: HashMap<String, Outcome>,
    stop_done_ms: Option<u64>,
}

#[derive(Clone)]
struct Recorder {
    origin: Instant,
    record: Arc<Mutex<Record>>,
}

impl Recorder {
    fn now(&self) -> Option<u64> {
        Some(self.origin.elapsed().as_millis() as u64)
    }

    async fn until(&self, time: u64) {
        sleep_until(self.origin + Duration::from_millis(time)).await;
    }

    fn note(&self, id: &str, change: impl FnOnce(&mut Outcome)) {
        let mut record = self.record.lock().unwrap();
        change(record.jobs.entry(id.to_owned()).or_default());
    }
}

fn number(settings: &Settings, key: &str) -> Option<u32> {
    serde_json::from_value(settings.get(key)?.clone()).expect(key)
}

fn millis(settings: &Settings, key: &str) -> Option<Duration> {
    number(settings, key).map(|ms| Duration::from_millis(ms.into()))
}

fn limits(settings: &Settings) -> Limits {
    let number = |key| number(settings, key);
    let millis = |key| millis(settings, key);
    let spacing = millis("min_time_ms").filter(|gap| !gap.is_zero());
    let overflow = match settings.get("strategy").and_then(Value::as_str) {
        Some("overflow") => Overflow::RefuseNew,
        Some("leak") | None => Overflow::DropOldest,
        Some("overflow_priority") => Overflow::DropLessUrgent,
        Some("block") => {
            let default = spacing.map_or(Duration::from_secs(5), |gap| gap * 15);
            let penalty = millis("penalty_ms").unwrap_or(default);
            Overflow::Block { penalty }
        }
        Some(other) => panic!("unknown strategy {other}"),
    };
    let reservoir = number("reservoir").map(|initial| {
        let mut reservoir = Reservoir::new(initial);
        if let Some((amount, every)) = number("refresh_amount").zip(millis("refresh_interval_ms")) {
            reservoir = reservoir.refresh(amount, every);
        }
        if let Some((amount, every)) = number("increase_amount").zip(millis("increase_interval_ms"))
        {
            reservoir = reservoir.increase(amount, every, number("increase_maximum"));
        }
        reservoir
    });
    Limits::new()
        .max_concurrency(number("max_concurrent"))
        .spacing(spacing)
        .reservoir(reservoir)
        .queue(number("high_water").map(|max| max as usize), overflow)
}

async fn run_job(throttle: Throttle, job: Job, recorder: Recorder) {
    let mut call = Call::from(job.priority).weight(job.weight.unwrap_or(1));
    if let Some(expiration) = job.expiration_ms {
        call = call.run_timeout(Duration::from_millis(expiration));
    }
    let work = async {
        recorder.note(&job.id, |it| it.start_ms = recorder.now());
        sleep(Duration::from_millis(job.duration_ms)).await;
        if job.fails { Err("failed") } else { Ok(()) }
    };
    let Err(error) = throttle.run_with(call, work).await else {
        return;
    };
    recorder.note(&job.id, |outcome| {
        outcome.at_ms = recorder.now();
        match error {
            ThrottleError::RunTimeout => outcome.expired = true,
            ThrottleError::QueueFull => outcome.dropped = Some("queue_full".into()),
            ThrottleError::TooHeavy => outcome.dropped = Some("too_heavy".into()),
            ThrottleError::Stopped => outcome.dropped = Some("stopped".into()),
            other => outcome.dropped = Some(other.to_string()),
        }
    });
}

async fn submit(jobs: Vec<Job>, throttle_for: impl Fn(&str) -> Throttle, recorder: Recorder) {
    for job in jobs {
        recorder.until(job.submit_ms).await;
        tokio::spawn(run_job(throttle_for(&job.key), job, recorder.clone()));
        tokio::task::yield_now().await;
    }
}

async fn act(scenario: &Scenario, throttle: &Throttle, recorder: &Recorder) {
    let mut settings = scenario.settings.clone();
    let mut actions: Vec<_> = scenario.actions.iter().collect();
    actions.sort_by_key(|action| action.at_ms);
    for action in actions {
        recorder.until(action.at_ms).await;
        match &action.op {
            Op::IncrementReservoir { amount } => {
                throttle.adjust_reservoir(*amount).expect("a reservoir");
            }
            Op::UpdateSettings { settings: changes } => {
                settings.extend(changes.clone());
                throttle.set_limits(limits(&settings)).unwrap();
                // bottleneck sets the level even when the setting is as it was.
                if let Some(wanted) = number(changes, "reservoir") {
                    let level = throttle.stats().reservoir.expect("a reservoir");
                    throttle.adjust_reservoir(i64::from(wanted) - level);
                }
            }
            Op::Stop { drop_waiting } => {
                let backlog = [Backlog::Drain, Backlog::Drop][usize::from(*drop_waiting)];
                let (throttle, recorder) = (throttle.clone(), recorder.clone());
                tokio::spawn(async move {
                    throttle.shutdown(backlog).await;
                    recorder.record.lock().unwrap().stop_done_ms = recorder.now();
                });
            }
        }
    }
}

async fn batch(settings: Settings, jobs: Vec<Job>, recorder: Recorder) {
    let max_size = number(&settings, "max_size").map_or(usize::MAX, |size| size as usize);
    let max_age = millis(&settings, "max_time_ms").unwrap_or(Duration::MAX);
    let (batcher, mut batches) = Batcher::new(max_size, max_age).unwrap();
    let add = async {
        for job in jobs {
            recorder.until(job.submit_ms).await;
            batcher.add(job.id).await.unwrap();
        }
    };
    let read = async {
        for number in 0.. {
            for id in batches.recv().await.unwrap() {
                recorder.note(&id, |it| {
                    (it.start_ms, it.batch) = (recorder.now(), Some(number))
                });
            }
        }
    };
    tokio::join!(add, read);
}

async fn replay(scenario: &Scenario) -> Record {
    let recorder = Recorder {
        origin: Instant::now(),
        record: Arc::default(),
    };
    let mut jobs = scenario.jobs.clone();
    jobs.sort_by_key(|job| job.submit_ms);
    let parent = (scenario.chain_to.as_ref()).map(|it| Throttle::new(limits(it)).unwrap());
    let own = limits(&scenario.settings);
    match scenario.kind.as_str() {
        "limiter" => {
            let throttle = match parent {
                Some(parent) => parent.child(own).unwrap(),
                None => Throttle::new(own).unwrap(),
            };
            let handle = throttle.clone();
            tokio::spawn(submit(jobs, move |_| handle.clone(), recorder.clone()));
            act(scenario, &throttle, &recorder).await;
        }
        "group" => {
            assert!(scenario.actions.is_empty(), "a group has no actions");
            let group = match parent {
                Some(parent) => ThrottleGroup::<String>::under(&parent, own).unwrap(),
                None => ThrottleGroup::new(own).unwrap(),
            };
            tokio::spawn(submit(jobs, move |key| group.get(key), recorder.clone()));
        }
        "batcher" => {
            tokio::spawn(batch(scenario.settings.clone(), jobs, recorder.clone()));
        }
        other => panic!("unknown kind {other}"),
    }
    recorder.until(scenario.end_ms).await;
    std::mem::take(&mut recorder.record.lock().unwrap())
}

fn differences(scenario: &Scenario) -> Vec<String> {
    let mut runtime = tokio::runtime::Builder::new_current_thread();
    let runtime = runtime.enable_time().start_paused(true).build().unwrap();
    let mut record = runtime.block_on(replay(scenario));
    let name = &scenario.name;
    assert_eq!(scenario.jobs.len(), scenario.observed.len(), "{name}");
    let mut found = Vec::new();
    for (job, wanted) in scenario.jobs.iter().zip(&scenario.observed) {
        let got = record.jobs.remove(&job.id).unwrap_or_default();
        if !got.matches(wanted) {
            found.push(format!("{name} {}: {got:?}, not {wanted:?}", job.id));
        }
    }
    let (got, wanted) = (record.stop_done_ms, scenario.stop_done_ms);
    if !close(got, wanted) {
        found.push(format!("{name}: stopped at {got:?}, not {wanted:?}"));
    }
    found
}

#[test]
fn every_scenario_replays_as_recorded() {
    let bundled = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/data/throttle");
    let folder = std::env::var_os("CORPUS_DIR").map_or(bundled, PathBuf::from);
    let mut scenarios = Vec::new();
    for entry in std::fs::read_dir(&folder).expect("the corpus folder") {
        let path = entry.unwrap().path();
        if path.extension().is_some_and(|it| it == "json") {
            let read = serde_json::from_slice::<Vec<Scenario>>(&std::fs::read(&path).unwrap());
            scenarios.extend(read.unwrap_or_else(|error| panic!("{}: {error}", path.display())));
        }
    }
    assert!(!scenarios.is_empty(), "no scenario in {}", folder.display());
    let found: Vec<_> = scenarios.iter().flat_map(differences).collect();
    assert!(found.is_empty(), "{}", found.join("\n"));
    println!("{} scenarios replayed", scenarios.len());
}
