//! Services that write down what happens to them, and misbehave when told to.

use std::collections::HashMap;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use anyhow::bail;
use hostling::retry::Backoff;
use hostling::{
    BackgroundService, CancellationToken, Cancelled, Factory, FailureKind, Host, HostError,
    HostedService, Phase, Restart, Result, ServiceState, async_trait, factory,
};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

/// Restarts after one second, for ever.
pub fn steadily() -> Restart {
    Restart::on_failure()
        .backoff(Backoff::fixed(secs(1)))
        .unlimited()
}

pub fn failures(error: &HostError) -> Vec<(&str, Phase, FailureKind)> {
    let all = error.failures().iter();
    all.map(|it| (it.service(), it.phase(), it.kind()))
        .collect()
}

pub fn state(host: &Host, name: &str) -> ServiceState {
    host.health().service(name).unwrap().state
}

#[derive(Clone, Copy, Debug)]
pub enum Act {
    Succeed,
    Fail,
    Panic,
    Hang,
    /// Takes that long, whatever the token does.
    Take(Duration),
    FailAfter(Duration),
    PanicAfter(Duration),
    /// Waits for the token, and returns `Cancelled`.
    AwaitToken,
    FailAtToken,
}

/// What the probes of one test did, and what they are to do.
#[derive(Clone)]
pub struct Log {
    events: watch::Sender<Vec<(String, Duration)>>,
    script: Arc<Mutex<HashMap<String, Vec<Act>>>>,
    began: Instant,
}

impl Log {
    pub fn new() -> Self {
        Self {
            events: watch::Sender::default(),
            script: Arc::default(),
            began: Instant::now(),
        }
    }

    /// Sets what the next calls such as `"a.start"` do. After those they behave again.
    pub fn script(&self, call: &str, acts: impl IntoIterator<Item = Act>) -> &Self {
        let acts = acts.into_iter().collect();
        self.script.lock().unwrap().insert(call.to_owned(), acts);
        self
    }

    pub fn hosted(&self, name: &str) -> Hosted {
        Hosted(name.to_owned(), self.clone())
    }

    pub fn worker(&self, name: &str) -> Worker {
        Worker(name.to_owned(), self.clone())
    }

    pub fn workers(&self, name: &'static str) -> Factory<Worker> {
        let log = self.clone();
        factory(move || {
            log.note(format!("{name}.new"));
            log.worker(name)
        })
    }

    pub fn note(&self, event: impl Into<String>) {
        let entry = (event.into(), self.began.elapsed());
        self.events.send_modify(|events| events.push(entry));
    }

    /// The events since the last call, joined by spaces.
    pub fn take(&self) -> String {
        let events = self.events.send_replace(Vec::new());
        let names: Vec<_> = events.into_iter().map(|(name, _)| name).collect();
        names.join(" ")
    }

    /// As `take`, for only the `start` and `stop` calls.
    pub fn take_calls(&self) -> String {
        let all = self.take();
        let calls = all
            .split(' ')
            .filter(|it| it.ends_with(".start") || it.ends_with(".stop"));
        calls.collect::<Vec<_>>().join(" ")
    }

    /// When the event happened, in milliseconds, rounded down to tens to hide timer rounding.
    pub fn times(&self, event: &str) -> Vec<u128> {
        let events = self.events.borrow();
        let matching = events.iter().filter(|(name, _)| name == event);
        matching
            .map(|(_, time)| time.as_millis() / 10 * 10)
            .collect()
    }

    pub async fn seen(&self, event: &str) {
        let mut events = self.events.subscribe();
        drop(
            events
                .wait_for(|all| all.iter().any(|(name, _)| name == event))
                .await,
        );
    }

    async fn act(&self, name: &str, hook: &str, token: CancellationToken) -> Result<()> {
        let call = format!("{name}.{hook}");
        let next = |acts: &mut Vec<Act>| (!acts.is_empty()).then(|| acts.remove(0));
        let scripted = self.script.lock().unwrap().get_mut(&call).and_then(next);
        if scripted.is_some() || matches!(hook, "start" | "execute" | "stop") {
            self.note(&call);
        }
        let usual = if hook == "execute" {
            Act::AwaitToken
        } else {
            Act::Succeed
        };
        let act = scripted.unwrap_or(usual);
        match act {
            Act::Take(time) | Act::FailAfter(time) | Act::PanicAfter(time) => sleep(time).await,
            Act::AwaitToken | Act::FailAtToken => token.cancelled().await,
            Act::Hang => std::future::pending().await,
            _ => {}
        }
        match act {
            Act::Fail | Act::FailAfter(_) | Act::FailAtToken => bail!("{call} broke"),
            // Skips the panic hook, whose backtraces are slow.
            Act::Panic | Act::PanicAfter(_) => std::panic::resume_unwind(Box::new("boom")),
            Act::AwaitToken => bail!(Cancelled),
            _ => Ok(()),
        }
    }
}

pub struct Hosted(String, Log);

#[async_trait]
impl HostedService for Hosted {
    fn name(&self) -> String {
        self.0.clone()
    }

    async fn starting(&mut self, token: CancellationToken) -> Result<()> {
        self.1.act(&self.0, "starting", token).await
    }

    async fn start(&mut self, token: CancellationToken) -> Result<()> {
        self.1.act(&self.0, "start", token).await
    }

    async fn started(&mut self, token: CancellationToken) -> Result<()> {
        self.1.act(&self.0, "started", token).await
    }

    async fn stopping(&mut self, token: CancellationToken) -> Result<()> {
        self.1.act(&self.0, "stopping", token).await
    }

    async fn stop(&mut self, token: CancellationToken) -> Result<()> {
        self.1.act(&self.0, "stop", token).await
    }

    async fn stopped(&mut self, token: CancellationToken) -> Result<()> {
        self.1.act(&self.0, "stopped", token).await
    }
}

pub struct Worker(String, Log);

#[async_trait]
impl BackgroundService for Worker {
    fn name(&self) -> String {
        self.0.clone()
    }

    async fn start(&mut self, token: CancellationToken) -> Result<()> {
        self.1.act(&self.0, "start", token).await
    }

    async fn execute(&mut self, token: CancellationToken) -> Result<()> {
        self.1.act(&self.0, "execute", token).await
    }

    async fn stop(&mut self, token: CancellationToken) -> Result<()> {
        self.1.act(&self.0, "stop", token).await
    }
}
