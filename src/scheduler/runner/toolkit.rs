//! The code and throttles that jobs refer to by name, and the veto hook.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Context;
use futures_util::future::BoxFuture;
use parking_lot::RwLock;

use crate::scheduler::error::{Result, SchedulerError};
use crate::scheduler::job::context::JobContext;
use crate::scheduler::job::handler::Handler;
use crate::scheduler::name::check_name;
use crate::scheduler::run::live::Run;
use crate::scheduler::store::gate::Hold;
use crate::throttle::error::ThrottleError;
use crate::throttle::handle::Throttle;
use crate::throttle::permit::Permit;
use crate::throttle::priority::Priority;

pub(crate) type Veto = Arc<dyn Fn(&JobContext) -> bool + Send + Sync>;

/// A run's places under its throttle: in this process, and in the cluster.
pub(super) type Pass = (Permit, Option<Hold>);

pub(crate) type Gate =
    Arc<dyn Fn(Priority) -> BoxFuture<'static, Result<Hold, ThrottleError>> + Send + Sync>;

#[derive(Default)]
pub(crate) struct Toolkit {
    pub(crate) handlers: Named<Handler>,
    pub(crate) throttles: Named<Throttle>,
    /// What the throttles that are cluster-wide have to pass as well.
    pub(crate) gates: Named<Gate>,
    vetoes: RwLock<Vec<Veto>>,
    /// Spares the firing path the lock.
    has_veto: AtomicBool,
}

impl Toolkit {
    pub(crate) fn add_veto(&self, veto: Veto) {
        self.vetoes.write().push(veto);
        self.has_veto.store(true, Ordering::Release);
    }

    pub(super) fn vetoes(&self, context: &JobContext) -> bool {
        if !self.has_veto.load(Ordering::Acquire) {
            return false;
        }
        let vetoes = self.vetoes.read().clone();
        vetoes.iter().any(|veto| veto(context))
    }

    /// Waits for the throttle that the run's job names.
    pub(super) async fn permit(&self, run: &Run) -> anyhow::Result<Pass> {
        let name = run.job().settings.throttle.as_deref().unwrap_or_default();
        let throttle = self
            .throttles
            .require("throttle", name)
            .map_err(anyhow::Error::msg)?;
        let permit = throttle.acquire_with(run.ticket.priority).await;
        let permit = permit.with_context(|| format!("throttle {name:?} refused the run"))?;
        match self.gates.get(name) {
            Some(gate) => Ok((permit, Some(gate(run.ticket.priority).await?))),
            None => Ok((permit, None)),
        }
    }

    /// Drops users' closures, which may hold a handle to the scheduler that holds them.
    pub(crate) fn clear(&self) {
        let _handlers = std::mem::take(&mut *self.handlers.0.write());
        let _vetoes = std::mem::take(&mut *self.vetoes.write());
    }
}

pub(crate) struct Named<T>(RwLock<BTreeMap<String, T>>);

impl<T: Clone> Named<T> {
    pub(crate) fn add(&self, what: &str, name: String, item: T) -> Result {
        check_name(&format!("{what} name"), &name).map_err(SchedulerError::InvalidSetup)?;
        match self.0.write().entry(name) {
            Entry::Vacant(entry) => _ = entry.insert(item),
            Entry::Occupied(entry) => {
                let problem = format!("a {what} {:?} is registered already", entry.key());
                return Err(SchedulerError::InvalidSetup(problem));
            }
        }
        Ok(())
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
