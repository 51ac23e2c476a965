//! Random use of a child and its parent, judged from the calls' own start times by a model that
//! shares no arithmetic with the throttle.

use std::sync::{Arc, Mutex};

use hostling::throttle::{
    Call, Limits, Overflow, Priority, Rate, Reservoir, Throttle, ThrottleError,
};
use proptest::option::weighted;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use tokio::task::JoinHandle;
use tokio::time::{Instant, sleep, timeout};

use crate::support::{counts, ms, since};

const MAX_WEIGHT: u32 = 3;

#[derive(Clone, Debug, Default)]
struct Settings {
    max_concurrency: Option<u32>,
    spacing: Option<u64>,
    /// The milliseconds that earn one unit, and the burst.
    rate: Option<(u64, u32)>,
    window: Option<(u32, u64)>,
    /// The initial and refreshed level, and the period.
    reservoir: Option<(u32, u64)>,
    queue: Option<(usize, Overflow)>,
}

impl Settings {
    fn limits(&self) -> Limits {
        let (count, per) = self.window.unzip();
        let (max, overflow) = self.queue.unzip();
        let refreshed = |(level, every)| Reservoir::new(level).refresh(level, ms(every));
        Limits::new()
            .max_concurrency(self.max_concurrency)
            .spacing(self.spacing.map(ms))
            .rate((self.rate).map(|(per, burst)| Rate::new(1, ms(per)).burst(burst)))
            .window(count, ms(per.unwrap_or(0)))
            .reservoir(self.reservoir.map(refreshed))
            .queue(max, overflow.unwrap_or_default())
    }
}

#[derive(Clone, Debug)]
enum Step {
    Submit {
        weight: u32,
        priority: u8,
        millis: u64,
    },
    Cancel(usize),
    Change(Settings),
    Pause(u64),
    Sleep(u64),
    Yield,
}

fn settings() -> impl Strategy<Value = Settings> {
    let overflow = prop::sample::select(vec![
        Overflow::RefuseNew,
        Overflow::DropOldest,
        Overflow::DropLessUrgent,
        Overflow::Block { penalty: ms(20) },
    ]);
    let parts = (
        weighted(0.6, 1..6_u32),
        weighted(0.3, 0..30_u64),
        weighted(0.4, (1..30_u64, 1..8_u32)),
        weighted(0.3, (1..8_u32, 1..200_u64)),
        weighted(0.3, (MAX_WEIGHT..8, 1..200_u64)),
        weighted(0.2, (0..6_usize, overflow)),
    );
    parts.prop_map(
        |(max_concurrency, spacing, rate, window, reservoir, queue)| Settings {
            max_concurrency,
            spacing,
            rate,
            window,
            reservoir,
            queue,
        },
    )
}

fn step() -> impl Strategy<Value = Step> {
    let call = (0..=MAX_WEIGHT, 3..7_u8, 0..60_u64);
    prop_oneof![
        12 => call.prop_map(|(weight, priority, millis)| Step::Submit { weight, priority, millis }),
        2 => any::<usize>().prop_map(Step::Cancel),
        1 => settings().prop_map(Step::Change),
        1 => (0..80_u64).prop_map(Step::Pause),
        3 => (1..50_u64).prop_map(Step::Sleep),
        3 => Just(Step::Yield),
    ]
}

/// What one throttle has let through.
#[derive(Default)]
struct Model {
    settings: Settings,
    paused_until: u64,
    running: u32,
    last_start: Option<u64>,
    /// The time and weight of each start under the present settings.
    starts: Vec<(u64, u64)>,
}

impl Model {
    fn start(&mut self, now: u64, weight: u32) {
        self.running += weight;
        self.starts.push((now, weight.into()));
        let settings = &self.settings;
        let weight_from = |from: u64| -> u64 {
            let counted = self.starts.iter().filter(|(at, _)| *at >= from);
            counted.map(|(_, weight)| weight).sum()
        };
        assert!(now >= self.paused_until, "pause");
        assert!(
            settings
                .max_concurrency
                .is_none_or(|max| self.running <= max),
            "concurrency"
        );
        if let Some((gap, last)) = settings.spacing.zip(self.last_start) {
            assert!(now >= last + gap, "spacing");
        }
        if let Some((per, burst)) = settings.rate {
            for &(from, _) in &self.starts {
                assert!(
                    weight_from(from) <= u64::from(burst) + (now - from) / per,
                    "rate"
                );
            }
        }
        if let Some((count, per)) = settings.window {
            assert!(
                weight_from((now + 1).saturating_sub(per)) <= count.into(),
                "window"
            );
        }
        if let Some((level, every)) = settings.reservoir {
            assert!(weight_from(now - now % every) <= level.into(), "reservoir");
        }
        self.last_start = Some(now);
    }
}

/// A call that counts as running in each of these models until it is dropped.
struct Running(Vec<Arc<Mutex<Model>>>, u32);

impl Drop for Running {
    fn drop(&mut self) {
        for mut model in self.0.iter().filter_map(|model| model.lock().ok()) {
            model.running -= self.1;
        }
    }
}

async fn exercise(initial: [Settings; 2], steps: Vec<(usize, Step)>) {
    let origin = Instant::now();
    let parent = Throttle::new(initial[0].limits()).unwrap();
    let throttles = [parent.clone(), parent.child(initial[1].limits()).unwrap()];
    let models = initial.map(|settings| {
        Arc::new(Mutex::new(Model {
            settings,
            ..Model::default()
        }))
    });
    let mut calls: Vec<JoinHandle<Result<(), ThrottleError>>> = Vec::new();
    for (level, step) in steps {
        let throttle = throttles[level].clone();
        match step {
            Step::Submit {
                weight,
                priority,
                millis,
            } => {
                let call = Call::from(Priority::new(priority).unwrap()).weight(weight);
                let models = models[..=level].to_vec();
                let work = async move {
                    for model in &models {
                        model.lock().unwrap().start(since(origin), weight);
                    }
                    let _running = Running(models, weight);
                    sleep(ms(millis)).await;
                };
                calls.push(tokio::spawn(
                    async move { throttle.run_with(call, work).await },
                ));
            }
            Step::Cancel(which) if !calls.is_empty() => calls[which % calls.len()].abort(),
            Step::Change(settings) => {
                throttle.set_limits(settings.limits()).unwrap();
                let mut model = models[level].lock().unwrap();
                model.settings = settings;
                model.starts.clear();
            }
            Step::Pause(millis) => {
                throttle.pause_for(ms(millis));
                let mut model = models[level].lock().unwrap();
                model.paused_until = model.paused_until.max(since(origin) + millis);
            }
            Step::Sleep(millis) => sleep(ms(millis)).await,
            Step::Yield | Step::Cancel(_) => tokio::task::yield_now().await,
        }
    }
    for call in calls {
        let outcome = timeout(ms(600_000), call)
            .await
            .expect("a waiter is stranded");
        assert!(!outcome.is_err_and(|error| error.is_panic()));
    }
    assert_eq!(throttles.each_ref().map(counts), [(0, 0); 2]);
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(5),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn no_limit_is_exceeded_and_no_waiter_is_stranded(
        initial in [settings(), settings()],
        steps in prop::collection::vec((0..2_usize, step()), 1..120),
    ) {
        let mut runtime = tokio::runtime::Builder::new_current_thread();
        let runtime = runtime.enable_time().start_paused(true).build().unwrap();
        runtime.block_on(exercise(initial, steps));
    }
}
