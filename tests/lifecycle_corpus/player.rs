//! Acts out a scenario on a real host, printing each event as it happens.

use std::sync::Arc;
use std::time::Duration;

use anyhow::bail;
use hostling::{
    BackgroundService, CancellationToken, Cancelled, FailureKind, Host, HostError, HostedService,
    Lifetime, Result, async_trait,
};
use rustix::process::{Signal, getpid, kill_process};
use tokio::sync::watch;
use tokio::time::{Instant, sleep};

use crate::case::{Case, Kind, Service, Trigger};

/// A host that hangs fails its case, instead of the whole test.
const HUNG: Duration = Duration::from_secs(60);

pub fn play(case: &Case) -> ! {
    std::thread::spawn(|| {
        std::thread::sleep(HUNG);
        std::process::exit(99);
    });
    let runtime = if case.needs_real_time() {
        tokio::runtime::Builder::new_multi_thread()
            .worker_threads(4)
            .enable_all()
            .build()
    } else {
        tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .start_paused(true)
            .build()
    };
    let Err(error) = runtime.unwrap().block_on(run(case)) else {
        std::process::exit(0);
    };
    for failure in error.failures() {
        let late = matches!(failure.kind(), FailureKind::Timeout | FailureKind::Aborted);
        let suffix = if late { ".timeout" } else { "" };
        println!("@failure {}.{}{suffix}", failure.service(), failure.phase());
    }
    std::process::exit(1);
}

async fn run(case: &Case) -> Result<(), HostError> {
    let options = &case.options;
    let mut host = Host::new();
    host.concurrent_start(options.concurrent_start)
        .concurrent_stop(options.concurrent_stop)
        .shutdown_timeout(Duration::from_millis(options.shutdown_timeout_ms()));
    if let Some(timeout) = options.start_timeout_ms {
        host.start_timeout(Duration::from_millis(timeout));
    }
    let stage = Arc::new(Stage {
        lifetime: host.lifetime(),
        events: watch::Sender::default(),
        began: Instant::now(),
        observers_race: case.needs_real_time(),
    });
    for service in &case.services {
        let actor = Actor {
            service: service.clone(),
            stage: stage.clone(),
        };
        if service.kind != Kind::Background {
            host.add_hosted_service(actor);
        } else if options.ignores_execute_errors() {
            host.add_hosted_service(BackgroundActor(actor))
                .ignore_failure();
        } else {
            host.add_hosted_service(BackgroundActor(actor));
        }
    }
    tokio::spawn(stage.clone().observe());
    for trigger in &case.trigger {
        tokio::spawn(stage.clone().fire(trigger.clone()));
    }
    tokio::task::yield_now().await;

    let stops_twice = case.trigger.iter().any(|it| it.action == "host_stop");
    let result = if options.entry == "start_finally_stop" {
        let started = host.start().await;
        started.and(host.stop().await)
    } else if stops_twice && !case.sends_signals() {
        let started = host.start().await;
        stage.lifetime.stopping().await;
        let (first, second) = tokio::join!(host.stop(), host.stop());
        started.and(first).and(second)
    } else {
        host.run().await
    };
    stage.await_event("app.stopped").await;
    result
}

struct Stage {
    lifetime: Lifetime,
    events: watch::Sender<Vec<String>>,
    began: Instant,
    /// On several threads, the task that awaits the lifetime may run after what it came before.
    observers_race: bool,
}

impl Stage {
    fn record(&self, event: String) {
        self.events.send_modify(|events| {
            let lifetime = [
                ("app.started", self.lifetime.is_started()),
                ("app.stopping", self.lifetime.is_stopping()),
            ];
            let unseen = lifetime
                .into_iter()
                .filter(|(_, so)| *so && self.observers_race);
            for event in unseen.map(|(name, _)| name.to_owned()).chain([event]) {
                if !(event.starts_with("app.") && events.contains(&event)) {
                    println!("@event {} {event}", self.began.elapsed().as_millis());
                    events.push(event);
                }
            }
        });
    }

    async fn await_event(&self, event: &str) {
        let mut events = self.events.subscribe();
        drop(
            events
                .wait_for(|all| all.iter().any(|it| it == event))
                .await,
        );
    }

    async fn observe(self: Arc<Self>) {
        if self.lifetime.started().await {
            self.record("app.started".into());
        }
        self.lifetime.stopping().await;
        self.record("app.stopping".into());
        self.lifetime.stopped().await;
        self.record("app.stopped".into());
    }

    async fn fire(self: Arc<Self>, trigger: Trigger) {
        self.await_event(&trigger.on).await;
        sleep(Duration::from_millis(trigger.after_ms)).await;
        self.record(format!("trigger.{}", trigger.action));
        let signal = match trigger.action.as_str() {
            "stop_app" | "host_stop" => return self.lifetime.stop(),
            "sigint" => Signal::INT,
            "sigterm" => Signal::TERM,
            "sigquit" => Signal::QUIT,
            "sighup" => Signal::HUP,
            unknown => panic!("unknown trigger {unknown}"),
        };
        kill_process(getpid(), signal).unwrap();
    }
}

struct Actor {
    service: Service,
    stage: Arc<Stage>,
}

/// One call of a hook. Dropped before its end, it was aborted.
struct Call<'a> {
    stage: &'a Stage,
    name: String,
    token: CancellationToken,
    token_seen: bool,
    ending: &'static str,
}

impl Call<'_> {
    fn record(&self, what: &str) {
        self.stage.record(format!("{}.{what}", self.name));
    }

    fn look_at_token(&mut self) {
        if !self.token_seen && self.token.is_cancelled() {
            self.token_seen = true;
            self.record("token");
        }
    }

    async fn wait(&mut self, until: impl Future<Output = ()>) {
        let mut until = std::pin::pin!(until);
        let token = self.token.clone();
        loop {
            tokio::select! {
                biased;
                () = token.cancelled(), if !self.token_seen => self.look_at_token(),
                () = &mut until => return,
            }
        }
    }

    async fn step(&mut self, step: &str) -> Result<()> {
        let (verb, millis) = step.split_once(':').unwrap_or((step, "0"));
        let time = Duration::from_millis(millis.parse()?);
        let token = self.token.clone();
        match verb {
            "sleep" => self.wait(sleep(time)).await,
            "delay" => token
                .run_until_cancelled(sleep(time))
                .await
                .ok_or(Cancelled)?,
            "block" => std::thread::sleep(time),
            "wait_cancel" => token.cancelled().await,
            "hang" => self.wait(std::future::pending()).await,
            "throw" => bail!("{}", self.name),
            "throw_cancelled" => bail!(Cancelled),
            "stop_app" => {
                self.record("stop_app");
                self.stage.lifetime.stop();
            }
            unknown => panic!("unknown step {unknown}"),
        }
        Ok(())
    }
}

impl Drop for Call<'_> {
    fn drop(&mut self) {
        self.record(self.ending);
    }
}

impl Actor {
    async fn act(&self, hook: &str, token: CancellationToken) -> Result<()> {
        let is_extra = !matches!(hook, "start" | "stop" | "execute");
        if is_extra && self.service.kind != Kind::Lifecycle {
            return Ok(());
        }
        let mut call = Call {
            stage: &self.stage,
            name: format!("{}.{hook}", self.service.name),
            token_seen: hook != "execute" && token.is_cancelled(),
            token,
            ending: "aborted",
        };
        let mut steps = self.service.behaviour.get(hook).cloned();
        if hook == "execute" {
            steps.get_or_insert(vec!["wait_cancel".into()]);
        } else {
            call.record(if call.token_seen {
                "enter_cancelled"
            } else {
                "enter"
            });
        }
        for step in steps.unwrap_or_default() {
            let result = call.step(&step).await;
            call.look_at_token();
            if let Err(error) = result {
                call.ending = if error.is::<Cancelled>() {
                    "cancelled"
                } else {
                    "error"
                };
                return Err(error);
            }
        }
        call.ending = "ok";
        Ok(())
    }
}

#[async_trait]
impl HostedService for Actor {
    fn name(&self) -> String {
        self.service.name.clone()
    }

    async fn starting(&mut self, token: CancellationToken) -> Result<()> {
        self.act("starting", token).await
    }

    async fn start(&mut self, token: CancellationToken) -> Result<()> {
        self.act("start", token).await
    }

    async fn started(&mut self, token: CancellationToken) -> Result<()> {
        self.act("started", token).await
    }

    async fn stopping(&mut self, token: CancellationToken) -> Result<()> {
        self.act("stopping", token).await
    }

    async fn stop(&mut self, token: CancellationToken) -> Result<()> {
        self.act("stop", token).await
    }

    async fn stopped(&mut self, token: CancellationToken) -> Result<()> {
        self.act("stopped", token).await
    }
}

struct BackgroundActor(Actor);

#[async_trait]
impl BackgroundService for BackgroundActor {
    fn name(&self) -> String {
        self.0.service.name.clone()
    }

    async fn start(&mut self, token: CancellationToken) -> Result<()> {
        self.0.act("start", token).await
    }

    async fn execute(&mut self, token: CancellationToken) -> Result<()> {
        self.0.act("execute", token).await
    }

    async fn stop(&mut self, token: CancellationToken) -> Result<()> {
        self.0.act("stop", token).await
    }
}
