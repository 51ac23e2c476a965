//! The code and throttles that jobs refer to by name, and users' hooks.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use futures_util::future::BoxFuture;
use parking_lot::RwLock;

use super::context::{Handler, JobContext};
use super::gate::GateAnswer;
use super::middleware::Middleware;
use crate::scheduler::model::{Result, RunRequest, SchedulerError, check_name};
use crate::throttle::handle::Throttle;

type EnqueueHook = Arc<dyn Fn(RunRequest) -> RunRequest + Send + Sync>;

type Veto = Arc<dyn Fn(&JobContext) -> bool + Send + Sync>;

/// Asks the cluster's gate once for a permit. The argument is the number of the try, counted from 1.
pub(crate) type AskCluster = Arc<dyn Fn(u32) -> BoxFuture<'static, GateAnswer> + Send + Sync>;

#[derive(Default)]
pub(crate) struct Registrations {
    pub(crate) handlers: Named<Handler>,
    pub(crate) throttles: Named<Throttle>,
    /// The gate of each cluster-wide throttle. A run needs its permit as well as the local throttle's.
    pub(crate) gates: Named<AskCluster>,
    pub(crate) vetoes: Hooks<Veto>,
    pub(crate) middleware: Hooks<Middleware>,
    pub(crate) on_enqueue: Hooks<EnqueueHook>,
}

impl Registrations {
    /// Drops users' closures, which may hold a handle to the scheduler that holds them.
    pub(crate) fn clear(&self) {
        let _handlers = std::mem::take(&mut *self.handlers.0.write());
        self.vetoes.clear();
        self.middleware.clear();
        self.on_enqueue.clear();
    }
}

pub(crate) struct Hooks<T> {
    items: RwLock<Vec<T>>,
    /// Lets the firing path skip the lock when there are no hooks.
    has_any: AtomicBool,
}

impl<T: Clone> Hooks<T> {
    pub(crate) fn add(&self, hook: T) {
        self.items.write().push(hook);
        self.has_any.store(true, Ordering::Release);
    }

    /// In the order that they were added.
    pub(crate) fn all(&self) -> Vec<T> {
        match self.has_any.load(Ordering::Acquire) {
            true => self.items.read().clone(),
            false => Vec::new(),
        }
    }

    fn clear(&self) {
        let _dropped_after_unlock = std::mem::take(&mut *self.items.write());
    }
}

impl<T> Default for Hooks<T> {
    fn default() -> Self {
        Self {
            items: RwLock::default(),
            has_any: AtomicBool::new(false),
        }
    }
}

pub(crate) struct Named<T>(RwLock<BTreeMap<String, T>>);

impl<T: Clone> Named<T> {
    pub(crate) fn add(&self, what: &str, name: String, item: T) -> Result {
        check_name(&format!("{what} name"), &name).map_err(SchedulerError::InvalidSetup)?;
        // A refused item is dropped only after the lock is released.
        let mut items = self.0.write();
        match items.entry(name) {
            Entry::Vacant(entry) => _ = entry.insert(item),
            Entry::Occupied(entry) => {
                let problem = format!("a {what} {:?} is registered already", entry.key());
                return Err(SchedulerError::InvalidSetup(problem));
            }
        }
        Ok(())
    }

    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(crate) fn has(&self, name: &str) -> bool {
        self.0.read().contains_key(name)
    }

    pub(crate) fn get(&self, name: &str) -> Option<T> {
        self.0.read().get(name).cloned()
    }

    pub(crate) fn require(&self, what: &str, name: &str) -> std::result::Result<T, String> {
        self.get(name).ok_or_else(|| {
            let known: Vec<_> = self.0.read().keys().take(20).cloned().collect();
            format!("no {what} {name:?} is registered; the {what}s are {known:?}")
        })
    }

    pub(crate) fn all(&self) -> BTreeMap<String, T> {
        self.0.read().clone()
    }
}

impl<T> Default for Named<T> {
    fn default() -> Self {
        Self(RwLock::default())
    }
}
