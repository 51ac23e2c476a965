//! Seeded storms of add, stop, restart, remove, crash and shutdown.

use std::collections::HashSet;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::bail;
use hostling::retry::Backoff;
use hostling::{
    BackgroundService, CancellationToken, Cancelled, Factory, Host, HostedService, Restart, Result,
    ServiceOptions, ServiceState, Services, Strategy, Supervisor, async_trait, factory,
};
use tokio::runtime::{Builder, Runtime};
use tokio::task::JoinSet;
use tokio::time::{sleep, timeout};

use crate::probe::{ms, secs};

struct Storm {
    random: Mutex<fastrand::Rng>,
    /// Services may hang, and so be aborted. That takes too long for real time.
    hangs: bool,
    /// Out of 100, how often a call misbehaves.
    mischief: AtomicU64,
    /// The names that are between a successful `start` and its `stop`.
    up: Mutex<HashSet<String>>,
    broken_rules: Mutex<Vec<String>>,
    starts: AtomicU64,
}

impl Storm {
    fn below(&self, limit: u64) -> u64 {
        self.random.lock().unwrap().u64(..limit)
    }

    fn require(&self, holds: bool, name: &str, otherwise: &str) {
        if !holds {
            self.broken_rules
                .lock()
                .unwrap()
                .push(format!("{name} {otherwise}"));
        }
    }

    async fn pause(&self) {
        match self.below(4) {
            0 => {}
            1 => tokio::task::yield_now().await,
            _ => sleep(ms(self.below(3))).await,
        }
    }
}

struct Victim {
    name: String,
    storm: Arc<Storm>,
    is_up: bool,
    /// It panicked or is in a call, so it may be dropped with no `stop`.
    is_excused: bool,
}

impl Victim {
    async fn misbehave(&mut self, token: &CancellationToken) -> Result<()> {
        let storm = self.storm.clone();
        storm.require(
            !self.is_excused,
            &self.name,
            "was called after a panic or an abort",
        );
        self.is_excused = true;
        storm.pause().await;
        let is_naughty = storm.below(100) < storm.mischief.load(Ordering::Relaxed);
        let result = match storm.below(6) {
            _ if !is_naughty => Ok(()),
            0 => std::panic::resume_unwind(Box::new("boom")),
            1 if storm.hangs => std::future::pending().await,
            2 if token.is_cancelled() => Err(Cancelled.into()),
            _ => Err(anyhow::anyhow!("broke")),
        };
        self.is_excused = false;
        result
    }

    async fn go_up(&mut self, token: CancellationToken) -> Result<()> {
        self.misbehave(&token).await?;
        let is_alone = self.storm.up.lock().unwrap().insert(self.name.clone());
        self.storm
            .require(is_alone, &self.name, "was started twice");
        self.storm.starts.fetch_add(1, Ordering::Relaxed);
        self.is_up = true;
        Ok(())
    }

    async fn go_down(&mut self, token: CancellationToken) -> Result<()> {
        self.storm.require(
            self.is_up,
            &self.name,
            "was stopped twice, or without a start",
        );
        self.storm.up.lock().unwrap().remove(&self.name);
        self.is_up = false;
        self.misbehave(&token).await
    }
}

impl Drop for Victim {
    fn drop(&mut self) {
        if self.is_up {
            self.storm
                .require(self.is_excused, &self.name, "was never stopped");
            self.storm.up.lock().unwrap().remove(&self.name);
        }
    }
}

struct Hosted(Victim);

#[async_trait]
impl HostedService for Hosted {
    fn name(&self) -> String {
        self.0.name.clone()
    }

    async fn start(&mut self, token: CancellationToken) -> Result<()> {
        self.0.go_up(token).await
    }

    async fn started(&mut self, token: CancellationToken) -> Result<()> {
        self.0.misbehave(&token).await
    }

    async fn stopping(&mut self, token: CancellationToken) -> Result<()> {
        self.0.misbehave(&token).await
    }

    async fn stop(&mut self, token: CancellationToken) -> Result<()> {
        self.0.go_down(token).await
    }
}

#[async_trait]
impl BackgroundService for Victim {
    fn name(&self) -> String {
        self.name.clone()
    }

    async fn start(&mut self, token: CancellationToken) -> Result<()> {
        self.go_up(token).await
    }

    async fn execute(&mut self, token: CancellationToken) -> Result<()> {
        while token.run_until_cancelled(sleep(ms(2))).await.is_some() {
            self.misbehave(&token).await?;
        }
        bail!(Cancelled)
    }

    async fn stop(&mut self, token: CancellationToken) -> Result<()> {
        self.go_down(token).await
    }
}

fn victims<S: 'static>(storm: &Arc<Storm>, name: String, wrap: fn(Victim) -> S) -> Factory<S> {
    let storm = storm.clone();
    factory(move || {
        wrap(Victim {
            name: name.clone(),
            storm: storm.clone(),
            is_up: false,
            is_excused: false,
        })
    })
}

fn quickly() -> Restart {
    Restart::on_failure()
        .backoff(Backoff::fixed(ms(1)))
        .unlimited()
}

fn maybe_dependent<'a, Kind>(
    storm: &Storm,
    options: ServiceOptions<'a, Kind>,
    on: String,
) -> ServiceOptions<'a, Kind> {
    match storm.below(3) {
        0 => options.depends_on([on]),
        1 => options.independent(),
        _ => options,
    }
}

fn group(storm: &Arc<Storm>, name: &str) -> Supervisor {
    let strategy = [
        Strategy::OneForOne,
        Strategy::OneForAll,
        Strategy::RestForOne,
    ];
    let mut group = Supervisor::new(name, strategy[storm.below(3) as usize])
        .default_restart(quickly().limit(3, secs(1)));
    group.add_hosted_service(victims(storm, format!("{name}a"), |it| it));
    group.add_hosted_service(victims(storm, format!("{name}b"), Hosted));
    let last = group.add_hosted_service(victims(storm, format!("{name}c"), |it| it));
    drop(maybe_dependent(storm, last, format!("{name}a")));
    group
}

async fn meddle(storm: Arc<Storm>, services: Services) {
    for _ in 0..25 {
        storm.pause().await;
        let root = storm.below(4).to_string();
        let name = format!(
            "{root}{}",
            ["", "", "", "a", "b", "c"][storm.below(6) as usize]
        );
        let request = async {
            match storm.below(8) {
                0 => {
                    services
                        .add_with(victims(&storm, root, |it| it), |it| {
                            maybe_dependent(&storm, it, storm.below(2).to_string())
                                .restart(quickly())
                        })
                        .await
                }
                1 => {
                    services
                        .add_with(group(&storm, &root), |it| it.restart(quickly()))
                        .await
                }
                2 => services.stop(&name).await,
                3 => services.remove(&name).await,
                _ => services.restart(&name).await,
            }
        };
        // Refusals are part of the storm, and so are callers who do not wait.
        let patience = if storm.below(4) == 0 {
            ms(1)
        } else {
            Duration::MAX
        };
        let _ = timeout(patience, request).await;
    }
}

async fn weather(storm: &Arc<Storm>) {
    let mut host = Host::new();
    host.concurrent_start(storm.below(2) == 0)
        .concurrent_stop(storm.below(2) == 0);
    if storm.hangs {
        host.start_timeout(ms(100)).shutdown_timeout(ms(100));
    }
    host.add_hosted_service(group(storm, "0"))
        .restart(quickly());
    host.add_hosted_service(victims(storm, "1".into(), |it| it))
        .restart(quickly());
    let (services, health) = (host.services(), host.health());
    let mut meddlers = JoinSet::new();
    for _ in 0..4 {
        meddlers.spawn(meddle(storm.clone(), services.clone()));
    }
    let script = async {
        sleep(ms(storm.below(8))).await;
        storm.mischief.store(15, Ordering::Relaxed);
        if storm.below(2) == 0 {
            return sleep(ms(storm.below(40))).await;
        }
        while meddlers.join_next().await.is_some() {}
        // Once the storm is over, nothing may be left half way.
        storm.mischief.store(0, Ordering::Relaxed);
        let is_settled = |state| {
            matches!(
                state,
                ServiceState::Running | ServiceState::Stopped | ServiceState::Failed
            )
        };
        let limit = tokio::time::Instant::now() + secs(if storm.hangs { 600 } else { 30 });
        while let Some(restless) = health.services().iter().rfind(|it| !is_settled(it.state)) {
            assert!(tokio::time::Instant::now() < limit, "{restless:?}");
            sleep(if storm.hangs { secs(1) } else { ms(2) }).await;
        }
    };
    let _ = host.run_until(script).await;
    meddlers.join_all().await;
}

/// Returns how many starts there were.
fn ride_out(runtime: &Runtime, seed: u64, hangs: bool) -> u64 {
    let storm = Arc::new(Storm {
        random: Mutex::new(fastrand::Rng::with_seed(seed)),
        hangs,
        mischief: AtomicU64::new(0),
        up: Mutex::default(),
        broken_rules: Mutex::default(),
        starts: AtomicU64::new(0),
    });
    let patience = secs(if hangs { 3600 } else { 60 });
    runtime.block_on(async {
        assert!(
            timeout(patience, weather(&storm)).await.is_ok(),
            "seed {seed} hangs"
        );
        let all_freed = async {
            while runtime.metrics().num_alive_tasks() > 0 || Arc::strong_count(&storm) > 1 {
                sleep(ms(1)).await;
            }
        };
        assert!(
            timeout(secs(30), all_freed).await.is_ok(),
            "seed {seed} leaks"
        );
    });
    assert_eq!(*storm.broken_rules.lock().unwrap(), [""; 0], "seed {seed}");
    storm.starts.load(Ordering::Relaxed)
}

fn seeds(usual: u64) -> std::ops::Range<u64> {
    0..std::env::var("STRESS_SEEDS").map_or(usual, |count| count.parse().unwrap())
}

#[test]
fn storms_on_paused_time_never_hang_leak_or_stop_twice() {
    let paused = || {
        Builder::new_current_thread()
            .enable_all()
            .start_paused(true)
            .build()
            .unwrap()
    };
    let starts: u64 = seeds(200).map(|seed| ride_out(&paused(), seed, true)).sum();
    assert!(starts > 1000, "the storms were too mild: {starts} starts");
}

#[test]
fn storms_on_several_threads_never_hang_leak_or_stop_twice() {
    let runtime = Builder::new_multi_thread()
        .worker_threads(4)
        .enable_all()
        .build()
        .unwrap();
    let starts: u64 = seeds(40).map(|seed| ride_out(&runtime, seed, false)).sum();
    assert!(starts > 100, "the storms were too mild: {starts} starts");
}
