//! Short-lived tasks that are asked to stop, and awaited, at shutdown.

use std::fmt;
use std::panic::{AssertUnwindSafe, Location};
use std::sync::Arc;

use async_trait::async_trait;
use futures_util::FutureExt;
use parking_lot::Mutex;
use tokio::runtime::Handle;
use tokio_util::sync::{CancellationToken, DropGuard};
use tokio_util::task::TaskTracker;
use tracing::Instrument;

use super::context::HostContext;
use super::error::{Cancelled, panic_message};
use super::service::HostedService;
use crate::Result;

/// Tasks that outlive the code that spawned them, such as a request's handler, but not the host.
///
/// Add one clone to the host, after what the tasks use and before what spawns them. At its turn in
/// the shutdown it refuses new tasks, fires the tokens of the others and waits for them. Those
/// still running at the deadline are aborted, as they are when the host is dropped.
///
/// A task's error or panic is logged with the place that spawned it, and does not stop the host.
///
/// ```
/// use hostling::{Host, Result, Tasks};
///
/// # #[tokio::main(flavor = "current_thread")]
/// # async fn main() -> Result<()> {
/// let mut host = Host::new();
/// let tasks = Tasks::bounded(1000);
/// host.add_hosted_service(tasks.clone());
/// host.start().await?;
///
/// tasks.spawn(|token| async move {
///     token.cancelled().await;
///     Ok(())
/// })?;
/// host.stop().await?;
/// assert!(tasks.is_empty());
/// # Ok(())
/// # }
/// ```
pub struct Tasks {
    shared: Arc<SharedTasks>,
    /// Held by the clone that is in a host. Dropping that clone aborts the tasks.
    abort_on_drop: Option<DropGuard>,
}

struct SharedTasks {
    bound: usize,
    tracker: TaskTracker,
    /// The lock also makes checking the bound and taking a slot atomic.
    state: Mutex<TasksState>,
}

/// Made afresh when the service restarts.
struct TasksState {
    abort: CancellationToken,
    /// A child of `abort`, and the parent of each task's token.
    stop: CancellationToken,
    /// Whether a clone has the guard for `abort`.
    is_guarded: bool,
    /// The host's runtime, so that any thread can spawn.
    runtime: Option<Handle>,
}

/// Why [`Tasks::spawn`] refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum SpawnError {
    /// As many tasks are running as the bound allows.
    #[error("as many tasks are running as the bound allows")]
    Full,
    /// The service has been told to stop.
    #[error("the tasks have been told to stop")]
    Stopped,
    /// The service has not started, and the caller is outside a tokio runtime.
    #[error("the tasks have not been started, and there is no runtime here")]
    NoRuntime,
}

impl TasksState {
    fn new() -> Self {
        let abort = CancellationToken::new();
        Self {
            stop: abort.child_token(),
            abort,
            is_guarded: false,
            runtime: None,
        }
    }

    /// Only the first clone gets the guard, so dropping a duplicate that a host refused aborts nothing.
    fn take_guard(&mut self) -> Option<DropGuard> {
        let is_first = !std::mem::replace(&mut self.is_guarded, true);
        is_first.then(|| self.abort.clone().drop_guard())
    }
}

impl Tasks {
    /// Takes any number of tasks.
    pub fn new() -> Self {
        Self::bounded(usize::MAX)
    }

    /// Refuses a task while `bound` are running.
    pub fn bounded(bound: usize) -> Self {
        let shared = SharedTasks {
            bound,
            tracker: TaskTracker::new(),
            state: Mutex::new(TasksState::new()),
        };
        Self {
            shared: Arc::new(shared),
            abort_on_drop: None,
        }
    }

    /// Runs a task at once, in the caller's span. Its token means "please stop", and
    /// [`Cancelled`] is no failure after it has fired.
    ///
    /// # Errors
    ///
    /// Refuses, without calling `task`, if the bound is reached or this service has begun to stop.
    #[track_caller]
    pub fn spawn<F>(&self, task: impl FnOnce(CancellationToken) -> F) -> Result<(), SpawnError>
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        let spawned_at = Location::caller();
        let state = self.shared.state.lock();
        if state.stop.is_cancelled() {
            return Err(SpawnError::Stopped);
        }
        if self.len() >= self.shared.bound {
            return Err(SpawnError::Full);
        }
        let runtime = (state.runtime.clone()).or_else(|| Handle::try_current().ok());
        let runtime = runtime.ok_or(SpawnError::NoRuntime)?;
        let (token, abort) = (state.stop.child_token(), state.abort.clone());
        let slot = self.shared.tracker.token();
        drop(state);

        let task = AssertUnwindSafe(task(token.clone())).catch_unwind();
        let task = async move {
            let _slot = slot;
            match abort.run_until_cancelled(task).await {
                None | Some(Ok(Ok(()))) => {}
                Some(Ok(Err(error))) if token.is_cancelled() && Cancelled::caused(&error) => {}
                Some(Ok(Err(error))) => {
                    tracing::error!(%spawned_at, error = format!("{error:#}"), "task failed");
                }
                Some(Err(panic)) => {
                    tracing::error!(%spawned_at, error = panic_message(&*panic), "task panicked");
                }
            }
        };
        runtime.spawn(task.in_current_span());
        Ok(())
    }

    /// How many tasks are running.
    pub fn len(&self) -> usize {
        self.shared.tracker.len()
    }

    /// Whether no task is running.
    pub fn is_empty(&self) -> bool {
        self.shared.tracker.is_empty()
    }
}

#[async_trait]
impl HostedService for Tasks {
    fn attach(&mut self, _: &HostContext) {
        let guard = self.shared.state.lock().take_guard();
        self.abort_on_drop = self.abort_on_drop.take().or(guard);
    }

    async fn start(&mut self, _: CancellationToken) -> Result<()> {
        let mut state = self.shared.state.lock();
        if state.stop.is_cancelled() {
            *state = TasksState::new();
            self.abort_on_drop = state.take_guard();
        }
        state.runtime = Some(Handle::current());
        Ok(())
    }

    async fn stop(&mut self, time_is_up: CancellationToken) -> Result<()> {
        let abort = {
            let state = self.shared.state.lock();
            state.stop.cancel();
            state.abort.clone()
        };
        let tracker = &self.shared.tracker;
        // Closing only lets `wait` end. It is the token that refuses new tasks.
        tracker.close();
        let ended = time_is_up.run_until_cancelled(tracker.wait()).await;
        if ended.is_none() && !tracker.is_empty() {
            tracing::warn!(count = tracker.len(), "aborting tasks");
            abort.cancel();
            tracker.wait().await;
        }
        Ok(())
    }
}

impl Clone for Tasks {
    fn clone(&self) -> Self {
        Self {
            shared: self.shared.clone(),
            abort_on_drop: None,
        }
    }
}

impl Default for Tasks {
    fn default() -> Self {
        Self::new()
    }
}

impl fmt::Debug for Tasks {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tasks")
            .field("running", &self.len())
            .finish_non_exhaustive()
    }
}
