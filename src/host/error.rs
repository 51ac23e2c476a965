//! What went wrong, in which service and when.

use std::any::Any;
use std::fmt;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

/// Says that a call ended early because its token fired.
///
/// Returning it after the token has fired is not a failure. Returning it before then is.
///
/// ```
/// use hostling::{CancellationToken, Cancelled, Result};
///
/// async fn next_order(token: &CancellationToken) -> Result<u32> {
///     let order = token.run_until_cancelled(async { 7 }).await.ok_or(Cancelled)?;
///     Ok(order)
/// }
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, thiserror::Error)]
#[error("cancelled")]
pub struct Cancelled;

impl Cancelled {
    /// Whether `error` is a cancellation, under any amount of context, or has one as its context.
    pub(crate) fn caused(error: &anyhow::Error) -> bool {
        error.is::<Self>() || error.chain().any(|cause| cause.is::<Self>())
    }
}

/// The text that a caught panic carried.
pub(crate) fn panic_message(payload: &(dyn Any + Send)) -> &str {
    (payload.downcast_ref::<&str>().copied())
        .or_else(|| payload.downcast_ref::<String>().map(String::as_str))
        .unwrap_or("(no message)")
}

/// Drops `value`, and catches any panic, which the panic hook has reported. A service or a job may
/// panic when it is dropped, especially after an earlier panic.
pub(crate) fn drop_contained<T>(value: T) {
    let _ = catch_unwind(AssertUnwindSafe(|| drop(value)));
}

/// A step in a service's life. All but the first are named for the method that is called.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Phase {
    /// Checking the settings, before any service starts.
    Setup,
    /// The `starting` hook.
    Starting,
    /// `start`, and the wait for a [`ReadySignal`](crate::ReadySignal).
    Start,
    /// The `started` hook.
    Started,
    /// `execute`.
    Execute,
    /// The `stopping` hook.
    Stopping,
    /// `stop`, and the wait for `execute` to return.
    Stop,
    /// The `stopped` hook.
    Stopped,
}

impl fmt::Display for Phase {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Setup => "setup",
            Self::Starting => "starting",
            Self::Start => "start",
            Self::Started => "started",
            Self::Execute => "execute",
            Self::Stopping => "stopping",
            Self::Stop => "stop",
            Self::Stopped => "stopped",
        })
    }
}

/// How a call went wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum FailureKind {
    /// It returned an error.
    Error,
    /// It panicked.
    Panic,
    /// It missed its deadline, and returned once its token fired.
    Timeout,
    /// It missed its deadline, ignored its token and was aborted.
    Aborted,
}

/// One thing that went wrong.
#[derive(Clone)]
pub struct Failure {
    service: Arc<str>,
    phase: Phase,
    kind: FailureKind,
    error: Arc<anyhow::Error>,
    /// Why a restart policy gave up on this failure.
    escalation: Option<Arc<str>>,
}

impl Failure {
    pub(super) fn new(
        service: &str,
        phase: Phase,
        kind: FailureKind,
        error: anyhow::Error,
    ) -> Self {
        Self {
            service: service.into(),
            phase,
            kind,
            error: Arc::new(error),
            escalation: None,
        }
    }

    pub(super) fn setup(service: &str, error: anyhow::Error) -> Self {
        Self::new(service, Phase::Setup, FailureKind::Error, error)
    }

    pub(super) fn mark_aborted(&mut self) {
        self.kind = FailureKind::Aborted;
    }

    pub(super) fn mark_escalated(&mut self, reason: String) {
        self.escalation = Some(reason.into());
    }

    /// The service's name, or `host` for a fault in the host's own set-up.
    pub fn service(&self) -> &str {
        &self.service
    }

    /// What the service was doing.
    pub fn phase(&self) -> Phase {
        self.phase
    }

    /// How it went wrong.
    pub fn kind(&self) -> FailureKind {
        self.kind
    }

    /// The error that the service returned, which can be downcast, or one that describes the
    /// panic or the timeout.
    pub fn error(&self) -> &anyhow::Error {
        &self.error
    }

    /// The failure's text without the service's name.
    pub(super) fn summary(&self) -> String {
        let Self { phase, error, .. } = self;
        let what = match self.kind {
            FailureKind::Error => format!("failed in {phase}: {error:#}"),
            FailureKind::Panic => format!("panicked in {phase}: {error:#}"),
            FailureKind::Timeout => format!("timed out in {phase}: {error:#}"),
            FailureKind::Aborted => format!("timed out in {phase} and was aborted: {error:#}"),
        };
        match &self.escalation {
            Some(reason) => format!("{what} ({reason})"),
            None => what,
        }
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        // Indent later lines, so that a service's text cannot pass for another failure or log line.
        for character in format!("{} {}", self.service, self.summary()).chars() {
            match character {
                '\n' => f.write_str("\n      ")?,
                control if control.is_control() => write!(f, "{}", control.escape_debug())?,
                plain => write!(f, "{plain}")?,
            }
        }
        Ok(())
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// Everything that went wrong while a host ran, the first cause first.
///
/// `Debug` prints what `Display` does, so that it reads well when `main` returns it.
#[derive(Clone)]
pub struct HostError {
    failures: Vec<Failure>,
}

impl HostError {
    pub(super) fn check(failures: Vec<Failure>) -> Result<(), Self> {
        if failures.is_empty() {
            Ok(())
        } else {
            Err(Self { failures })
        }
    }

    /// The failures in the order they happened. There is at least one.
    pub fn failures(&self) -> &[Failure] {
        &self.failures
    }
}

impl From<Failure> for HostError {
    fn from(failure: Failure) -> Self {
        Self {
            failures: vec![failure],
        }
    }
}

impl fmt::Display for HostError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if let [only] = &self.failures[..] {
            return only.fmt(f);
        }
        write!(
            f,
            "{} failures, the first cause first:",
            self.failures.len()
        )?;
        for (number, failure) in (1..).zip(&self.failures) {
            write!(f, "\n  {number}. {failure}")?;
        }
        Ok(())
    }
}

impl fmt::Debug for HostError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for HostError {}
