//! The host itself: its settings, and the ways to run it.

use std::fmt;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use jiff::Timestamp;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;

use super::context::HostContext;
use super::control::Services;
use super::error::{Failure, HostError};
use super::health::Health;
use super::lifecycle;
use super::lifetime::Lifetime;
use super::options::ServiceOptions;
use super::phase::GRACE;
use super::registry::Registry;
use super::reload::Reloader;
use super::signals::Subscription;
use super::spec::IntoService;
use crate::Result;
use crate::clock::wall::SimulatedClock;
use crate::config::error::ConfigError;
use crate::config::host_settings::HostSettings;
use crate::config::layered::Config;
use crate::logging::queue;
use crate::logging::subscriber::{self, LogSettings};

/// Starts services in order, runs them, and stops them in reverse.
///
/// Dropping a host aborts its tasks and drops its services, with no further calls.
///
/// ```no_run
/// use hostling::{Host, Result, service_fn};
///
/// #[tokio::main]
/// async fn main() -> Result<()> {
///     let mut host = Host::new();
///     host.add_hosted_service(service_fn("worker", |token| async move {
///         token.cancelled().await;
///         Ok(())
///     }));
///     host.run().await?;
///     Ok(())
/// }
/// ```
#[doc(alias("graceful shutdown", "IHost"))]
pub struct Host {
    registry: Arc<Registry>,
    log: LogSettings,
    /// The background task, spawned by `start`, that runs start-up and shutdown.
    driver: Option<AbortOnDropHandle<()>>,
    /// `start` has returned the failures, so `stop` does not return them again.
    reported: bool,
}

impl Host {
    /// A host with no services, default settings and an empty configuration.
    pub fn new() -> Self {
        Self::assemble(Config::default(), LogSettings::default())
    }

    /// Loads a configuration folder or file, as [`Config::load`] does, and applies its `[host]` and
    /// `[log]` sections.
    pub fn from_config(path: impl AsRef<Path>) -> Result<Self, ConfigError> {
        Self::with_config(Config::load(path)?)
    }

    /// As [`from_config`](Self::from_config), for a configuration that is already loaded.
    pub fn with_config(config: Config) -> Result<Self, ConfigError> {
        let (settings, log) = (
            config.section::<HostSettings>("host"),
            config.section("log"),
        );
        let errors = [settings.as_ref().err(), log.as_ref().err()];
        ConfigError::combine(errors.into_iter().flatten().cloned())?;
        let settings = settings?;
        let mut host = Self::assemble(config, log?);
        if let Some(timeout) = settings.shutdown_timeout {
            host.shutdown_timeout(timeout);
        }
        if let Some(timeout) = settings.start_timeout {
            host.start_timeout(timeout);
        }
        host.unready_delay(settings.unready_delay.unwrap_or_default())
            .concurrent_start(settings.concurrent_start.unwrap_or_default())
            .concurrent_stop(settings.concurrent_stop.unwrap_or_default());
        Ok(host)
    }

    fn assemble(config: Config, log: LogSettings) -> Self {
        Self {
            registry: Registry::new(config),
            log,
            driver: None,
            reported: false,
        }
    }

    /// Sets the one deadline for all of shutdown. The default is 25 s.
    pub fn shutdown_timeout(&mut self, timeout: Duration) -> &mut Self {
        self.registry.lifetime.set_shutdown_timeout(timeout);
        self
    }

    /// Sets one deadline for all of start-up, and for each later start. The default is none.
    pub fn start_timeout(&mut self, timeout: Duration) -> &mut Self {
        self.registry.timing.lock().start_timeout = Some(timeout);
        self
    }

    /// Keeps services running for this long after readiness drops, so that a load balancer can
    /// send traffic elsewhere first. It counts towards the shutdown timeout, and must be shorter.
    pub fn unready_delay(&mut self, delay: Duration) -> &mut Self {
        self.registry.timing.lock().unready_delay = delay;
        self
    }

    /// Starts services side by side, except where one
    /// [names another](ServiceOptions::depends_on) or a supervisor orders them.
    pub fn concurrent_start(&mut self, concurrent: bool) -> &mut Self {
        self.registry.timing.lock().concurrent_start = concurrent;
        self
    }

    /// Stops services side by side, except where one
    /// [names another](ServiceOptions::depends_on) or a supervisor orders them.
    pub fn concurrent_stop(&mut self, concurrent: bool) -> &mut Self {
        self.registry.timing.lock().concurrent_stop = concurrent;
        self
    }

    /// Adds a service after those added so far, and returns its options.
    ///
    /// Services with the same name of their own are all kept, as `Worker`, `Worker#2` and so on. A
    /// bad option is reported by `run` or `start`, before any service starts. After
    /// [`start`](Self::start) the service is started at once, and its failure to start stops the
    /// host; [`Services::add`] returns that error instead.
    pub fn add_hosted_service<Kind>(
        &mut self,
        service: impl IntoService<Kind>,
    ) -> ServiceOptions<'_, Kind> {
        ServiceOptions::new(service, &mut self.registry)
    }

    /// The handles that services get in `attach`.
    pub fn context(&self) -> HostContext {
        self.registry.context.clone()
    }

    /// Follows start-up and shutdown, and can ask the host to stop.
    pub fn lifetime(&self) -> Lifetime {
        self.registry.lifetime.clone()
    }

    /// The configuration in force.
    pub fn config(&self) -> Config {
        self.registry.context.config()
    }

    /// Service states, checks, readiness and liveness.
    pub fn health(&self) -> Health {
        self.registry.context.health()
    }

    /// Adds, stops and restarts services by name while the host runs.
    pub fn services(&self) -> Services {
        self.registry.context.services()
    }

    /// Watches and reloads the configuration.
    pub fn reloader(&self) -> Reloader {
        self.registry.context.reloader()
    }

    /// Makes the host's wall clock show `start` and follow tokio's clock, which a test can pause.
    /// Handles that were taken earlier follow too.
    pub fn simulate_clock(&self, start: Timestamp) -> SimulatedClock {
        self.registry.context.clock().simulate(start)
    }

    /// Installs now the log subscriber that [`run`](Self::run) would, so that what the program
    /// logs while it sets up is not lost. It does nothing if there is a subscriber already.
    pub fn init_logging(&self) {
        subscriber::install_if_absent(&self.log);
    }

    /// Runs as the program: until a signal, a stop request or a failure, and then shuts down.
    ///
    /// It installs a [log subscriber](crate::logging) if there is none. SIGINT, SIGTERM and SIGQUIT
    /// begin shutdown, and a second one ends the process at once. After a signal, the process exits
    /// with code 1 if it is still alive 3 s past the shutdown deadline, even if this call has
    /// returned.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the host.
    pub async fn run(self) -> Result<(), HostError> {
        self.init_logging();
        self.config().log_files();
        let outcome = self.run_with_signals().await;
        // What the program prints next, such as this error, comes after the log.
        queue::flush().await;
        outcome
    }

    async fn run_with_signals(self) -> Result<(), HostError> {
        let signals = Subscription::new(self.lifetime(), self.reloader())
            .context("cannot watch signals")
            .map_err(|error| Failure::setup("host", error))?;
        #[cfg(all(unix, feature = "systemd"))]
        let context = self.context();
        let life = self.run_until(signals.reload_on_hangup());
        #[cfg(all(unix, feature = "systemd"))]
        let life = super::systemd::announce(context, life);
        life.await
    }

    /// As [`run`](Self::run), on a multi-threaded runtime of its own, for a plain `fn main`.
    ///
    /// Blocking tasks that are left over get the rest of the shutdown timeout, and no more.
    pub fn run_blocking(self) -> Result<(), HostError> {
        self.run_blocking_after(async |_| Ok(()))
    }

    /// As [`run_blocking`](Self::run_blocking), after set-up that needs the runtime.
    ///
    /// ```no_run
    /// use hostling::{Cancelled, Host, Result, service_fn};
    ///
    /// fn main() -> Result<()> {
    ///     Host::new().run_blocking_after(async |host| {
    ///         let listener = tokio::net::TcpListener::bind("127.0.0.1:8080").await?;
    ///         host.add_hosted_service(service_fn("door", |token| async move {
    ///             loop {
    ///                 let accepted = token.run_until_cancelled(listener.accept()).await;
    ///                 println!("{} knocked", accepted.ok_or(Cancelled)??.1);
    ///             }
    ///         }));
    ///         Ok(())
    ///     })?;
    ///     Ok(())
    /// }
    /// ```
    pub fn run_blocking_after(
        mut self,
        set_up: impl AsyncFnOnce(&mut Self) -> Result<()>,
    ) -> Result<(), HostError> {
        let failed = |error| Failure::setup("host", error);
        if tokio::runtime::Handle::try_current().is_ok() {
            let error = anyhow::anyhow!("a runtime is already running here; use `run().await`");
            return Err(failed(error).into());
        }
        self.init_logging();
        // With a single worker, one blocked service would keep all the others from stopping.
        let workers = std::thread::available_parallelism().map_or(2, |cores| cores.get().max(2));
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .worker_threads(workers)
            .enable_all()
            .build()
            .context("cannot start a runtime")
            .map_err(failed)?;
        let lifetime = self.lifetime();
        let result = runtime.block_on(async move {
            if let Err(error) = set_up(&mut self).await {
                queue::flush().await;
                return Err(failed(error).into());
            }
            self.run().await
        });
        runtime.shutdown_timeout((lifetime.stop_deadline() - Instant::now()).max(GRACE));
        result
    }

    /// Runs until `stop` completes, a stop request or a failure, and then shuts down.
    ///
    /// It is for tests and embedding: it installs no signal handler or subscriber, and never exits
    /// the process. `stop` is polled from the beginning of start-up.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the host.
    pub async fn run_until(self, stop: impl Future) -> Result<(), HostError> {
        let lifetime = self.lifetime();
        // Polled in the caller's task, so that blocked workers cannot make it miss its deadlines.
        let life = async {
            match self.driver {
                Some(_) => lifetime.stopped().await,
                None => lifecycle::begin(self.registry.clone()).await,
            }
        };
        let request = async {
            stop.await;
            lifetime.stop();
            std::future::pending().await
        };
        tokio::select! {
            biased;
            () = life => {}
            () = request => {}
        }
        // Lets tasks that await `stopped` run before the program exits.
        tokio::task::yield_now().await;
        self.outcome()
    }

    /// Starts every service, and leaves the host running in the background.
    ///
    /// If start-up fails, or is ended by a stop request, it returns after the roll-back. Like
    /// [`run_until`](Self::run_until), it leaves signals, logging and the process alone.
    ///
    /// # Cancel safety
    ///
    /// Start-up goes on if the future is dropped. Calling again waits for the same start-up.
    pub async fn start(&mut self) -> Result<(), HostError> {
        if self.driver.is_none() {
            let life = lifecycle::begin(self.registry.clone());
            self.driver = Some(AbortOnDropHandle::new(tokio::spawn(life)));
        }
        if self.registry.lifetime.started().await {
            return Ok(());
        }
        self.registry.lifetime.stopped().await;
        self.reported = true;
        self.outcome()
    }

    /// Shuts down and waits for the end. It returns every failure that `start` has not.
    ///
    /// It may be called without `start`, more than once, or twice at once. A host that has stopped
    /// does not start again.
    ///
    /// # Cancel safety
    ///
    /// Shutdown goes on if the future is dropped.
    pub async fn stop(&self) -> Result<(), HostError> {
        let lifetime = &self.registry.lifetime;
        match self.driver {
            Some(_) => lifetime.stop(),
            None => self.registry.announce_stopped(),
        }
        lifetime.stopped().await;
        if self.reported {
            Ok(())
        } else {
            self.outcome()
        }
    }

    fn outcome(&self) -> Result<(), HostError> {
        HostError::check(self.registry.failures.to_vec())
    }
}

impl Default for Host {
    fn default() -> Self {
        Self::new()
    }
}

impl Drop for Host {
    fn drop(&mut self) {
        self.driver.take();
        self.registry.tear_down();
    }
}

impl fmt::Debug for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Host")
            .field("lifetime", &self.registry.lifetime)
            .finish_non_exhaustive()
    }
}
