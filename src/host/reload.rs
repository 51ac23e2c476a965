//! Configuration that changes while the host runs.

use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use tokio::sync::watch;

use super::error::panic_message;
use crate::Result;
use crate::config::layered::Config;

/// Reads a new configuration for one watcher, and returns the step that puts it in force.
type Prepare = Box<dyn Fn(&Config, &Config) -> Result<Commit> + Send + Sync>;
type Commit = Box<dyn FnOnce()>;

/// Watches and reloads a host's configuration.
///
/// A reload is all or nothing: if the files cannot be read, or any watcher refuses them, every old
/// value stays in force and the reason is logged. Once anything has been watched, SIGHUP reloads a
/// host that is in [`run`](crate::Host::run). `[host]` and `[log]` are read only once.
///
/// ```
/// use hostling::{Host, Result};
///
/// #[derive(serde::Deserialize)]
/// struct Limits {
///     batch: usize,
/// }
///
/// async fn follow(host: &Host) -> Result<()> {
///     let mut limits = host.reloader().watch::<Limits>("limits")?;
///     println!("batch is {}", limits.get().batch);
///     loop {
///         println!("batch is now {}", limits.changed().await.batch);
///     }
/// }
/// ```
#[derive(Clone)]
pub struct Reloader {
    shared: Arc<SharedConfig>,
}

struct SharedConfig {
    config: Mutex<Config>,
    /// Held for the whole of a reload, so that no watcher misses one.
    watchers: Mutex<Vec<Watcher>>,
    demand: Mutex<Demand>,
    observer: OnceLock<Box<dyn Fn(ReloadEvent) + Send + Sync>>,
}

/// Whether the program has asked for reloads.
#[derive(Default)]
struct Demand {
    is_wanted: bool,
    /// Run by the first `watch` before it returns, so that no later SIGHUP can end the process.
    when_wanted: Option<fn()>,
}

#[derive(Clone, Copy)]
pub(super) enum ReloadEvent {
    Began,
    /// The reload is over, whether it was accepted or refused.
    Ended,
}

struct Watcher {
    prepare: Prepare,
    is_dropped: Box<dyn Fn() -> bool + Send + Sync>,
}

impl Reloader {
    pub(super) fn new(config: Config) -> Self {
        let shared = SharedConfig {
            config: Mutex::new(config),
            watchers: Mutex::default(),
            demand: Mutex::default(),
            observer: OnceLock::new(),
        };
        Self {
            shared: Arc::new(shared),
        }
    }

    /// Reads a section now and at each reload. A reload that leaves it as it was is not announced.
    pub fn watch<T>(&self, section: &str) -> Result<Watched<T>>
    where
        T: DeserializeOwned + Send + Sync + 'static,
    {
        let (typed, untyped) = (section.to_owned(), section.to_owned());
        self.add_watcher(
            move |config| Ok(config.section(&typed)?),
            move |old, new| {
                let raw = |config: &Config| config.section::<serde_json::Value>(&untyped).ok();
                raw(old).is_some_and(|old| Some(old) == raw(new))
            },
        )
    }

    /// Derives a value from the whole configuration, now and at each reload. An error refuses the
    /// reload. `read` should only read: another watcher may yet refuse, and it must not use this
    /// reloader.
    pub fn watch_with<T: Send + Sync + 'static>(
        &self,
        read: impl Fn(&Config) -> Result<T> + Send + Sync + 'static,
    ) -> Result<Watched<T>> {
        self.add_watcher(read, |_, _| false)
    }

    /// Reads the configuration's sources again, and puts them in force if every watcher accepts.
    ///
    /// # Cancel safety
    ///
    /// Once polled, the reload goes ahead even if the future is dropped.
    pub async fn reload(&self) -> Result<()> {
        let shared = self.shared.clone();
        tokio::task::spawn_blocking(move || shared.reload()).await?
    }

    fn add_watcher<T: Send + Sync + 'static>(
        &self,
        read: impl Fn(&Config) -> Result<T> + Send + Sync + 'static,
        is_unchanged: impl Fn(&Config, &Config) -> bool + Send + Sync + 'static,
    ) -> Result<Watched<T>> {
        let mut watchers = self.shared.watchers.lock();
        let (sender, receiver) = watch::channel(Arc::new(read(&self.config())?));
        let probe = sender.clone();
        watchers.retain(|watcher| !(watcher.is_dropped)());
        watchers.push(Watcher {
            is_dropped: Box::new(move || probe.is_closed()),
            prepare: Box::new(move |old, new| {
                let value = Arc::new(read(new)?);
                if is_unchanged(old, new) {
                    return Ok(Box::new(|| ()));
                }
                let sender = sender.clone();
                Ok(Box::new(move || drop(sender.send_replace(value))))
            }),
        });
        let hook = {
            let mut demand = self.shared.demand.lock();
            demand.is_wanted = true;
            demand.when_wanted.take()
        };
        hook.inspect(|hook| hook());
        Ok(Watched { receiver })
    }

    pub(super) fn config(&self) -> Config {
        self.shared.config.lock().clone()
    }

    /// Whether the program has watched anything.
    pub(super) fn is_wanted(&self) -> bool {
        self.shared.demand.lock().is_wanted
    }

    /// Runs `hook` when the program first watches something, or now if it already has.
    pub(super) fn when_wanted(&self, hook: fn()) {
        let mut demand = self.shared.demand.lock();
        if demand.is_wanted {
            drop(demand);
            hook();
        } else {
            demand.when_wanted = Some(hook);
        }
    }

    #[cfg(all(unix, feature = "systemd"))]
    pub(super) fn observe(&self, observer: impl Fn(ReloadEvent) + Send + Sync + 'static) {
        self.shared.observer.get_or_init(|| Box::new(observer));
    }

    /// Called when the host is dropped, to break the cycle if a watcher holds a clone of this handle.
    pub(super) fn clear_watchers(&self) {
        let _watchers = std::mem::take(&mut *self.shared.watchers.lock());
    }
}

impl SharedConfig {
    fn reload(&self) -> Result<()> {
        let mut watchers = self.watchers.lock();
        watchers.retain(|watcher| !(watcher.is_dropped)());
        let announce = |event| self.observer.get().map(|observer| observer(event));
        announce(ReloadEvent::Began);
        let result =
            catch_unwind(AssertUnwindSafe(|| self.apply(&watchers))).unwrap_or_else(|panic| {
                Err(anyhow::anyhow!(
                    "a provider or a watcher panicked: {}",
                    panic_message(&*panic)
                ))
            });
        match &result {
            Ok(()) => tracing::info!("configuration reloaded"),
            Err(error) => tracing::error!(
                error = format!("{error:#}"),
                "configuration not reloaded; the old values stay in force"
            ),
        }
        announce(ReloadEvent::Ended);
        result
    }

    fn apply(&self, watchers: &[Watcher]) -> Result<()> {
        let old = self.config.lock().clone();
        let new = old.reload()?;
        new.log_files();
        let commits = watchers.iter().map(|watcher| (watcher.prepare)(&old, &new));
        let commits = commits.collect::<Result<Vec<_>>>()?;
        *self.config.lock() = new;
        commits.into_iter().for_each(|commit| commit());
        Ok(())
    }
}

impl fmt::Debug for Reloader {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Reloader").finish_non_exhaustive()
    }
}

/// A value that follows the configuration. Once its last clone is dropped, it can no longer refuse a
/// reload.
#[derive(Debug)]
#[must_use = "once dropped, it has no say in reloads"]
pub struct Watched<T> {
    receiver: watch::Receiver<Arc<T>>,
}

impl<T> Watched<T> {
    /// The value in force.
    pub fn get(&self) -> Arc<T> {
        self.receiver.borrow().clone()
    }

    /// Waits for a value that this method has not yet returned, and returns the latest. With the
    /// host gone, it waits for ever.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses no change.
    pub async fn changed(&mut self) -> Arc<T> {
        if self.receiver.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
        self.receiver.borrow_and_update().clone()
    }
}

impl<T> Clone for Watched<T> {
    fn clone(&self) -> Self {
        Self {
            receiver: self.receiver.clone(),
        }
    }
}
