//! The two traits that services implement.

use async_trait::async_trait;
use tokio_util::sync::CancellationToken;

use super::context::HostContext;
use crate::Result;

/// Something that the host starts and later stops, such as a pool or a listener.
///
/// Each of the six calls is made on every service before the next is made on any: `starting`,
/// `start` and `started` in the order added, then `stopping`, `stop` and `stopped` in reverse.
/// A call that outlasts its deadline is dropped at an `await`, and the service with it.
///
/// Put `#[async_trait]` on the `impl`. Without it the compiler gives error E0195, "lifetime
/// parameters or bounds on method `start` do not match the trait declaration".
///
/// ```
/// use hostling::{CancellationToken, HostedService, Result, async_trait};
///
/// struct Journal(Option<std::fs::File>);
///
/// #[async_trait]
/// impl HostedService for Journal {
///     async fn start(&mut self, _: CancellationToken) -> Result<()> {
///         self.0 = Some(std::fs::File::create("journal")?);
///         Ok(())
///     }
///
///     async fn stop(&mut self, _: CancellationToken) -> Result<()> {
///         Ok(self.0.take().map_or(Ok(()), |file| file.sync_all())?)
///     }
/// }
/// ```
#[doc(alias = "E0195")]
#[async_trait]
#[doc(alias = "IHostedService")]
pub trait HostedService: Send + 'static {
    /// Gets ready. The services after this one wait for it. The token means "give up starting".
    async fn start(&mut self, token: CancellationToken) -> Result<()>;

    /// Cleans up, once for each `start` that succeeded. The token means "time is up".
    async fn stop(&mut self, token: CancellationToken) -> Result<()>;

    /// The name in logs, errors and health. By default, the type's.
    fn name(&self) -> String {
        short_type_name::<Self>()
    }

    /// Receives the host's handles, when the service is added.
    fn attach(&mut self, _context: &HostContext) {}

    /// Runs before any service's `start`. The token means "give up starting".
    async fn starting(&mut self, _token: CancellationToken) -> Result<()> {
        Ok(())
    }

    /// Runs after every service's `start`. The token means "give up starting".
    async fn started(&mut self, _token: CancellationToken) -> Result<()> {
        Ok(())
    }

    /// Runs before any service's `stop`, if `start` succeeded. The token means "time is up".
    async fn stopping(&mut self, _token: CancellationToken) -> Result<()> {
        Ok(())
    }

    /// Runs after every service's `stop`, if `start` succeeded. The token means "time is up".
    async fn stopped(&mut self, _token: CancellationToken) -> Result<()> {
        Ok(())
    }
}

/// Work that runs in a task of its own for as long as the host does.
///
/// ```
/// use hostling::{BackgroundService, CancellationToken, Cancelled, Result, async_trait};
/// use std::time::Duration;
///
/// struct Poller;
///
/// #[async_trait]
/// impl BackgroundService for Poller {
///     async fn execute(&mut self, token: CancellationToken) -> Result<()> {
///         let mut ticks = tokio::time::interval(Duration::from_secs(5));
///         loop {
///             token.run_until_cancelled(ticks.tick()).await.ok_or(Cancelled)?;
///             println!("polling");
///         }
///     }
/// }
/// ```
///
/// Put `#[async_trait]` on the `impl`. Without it the compiler gives error E0195, "lifetime
/// parameters or bounds on method `execute` do not match the trait declaration":
///
/// ```compile_fail,E0195
/// # use hostling::{BackgroundService, CancellationToken, Result};
/// # struct Poller;
/// impl BackgroundService for Poller {
///     async fn execute(&mut self, _: CancellationToken) -> Result<()> {
///         Ok(())
///     }
/// }
/// ```
#[doc(alias = "E0195")]
#[async_trait]
pub trait BackgroundService: Send + 'static {
    /// Does the work. The token means "please stop", and fires at this service's turn in the
    /// shutdown. By default an error or a panic stops the host, and `Ok` does not.
    async fn execute(&mut self, token: CancellationToken) -> Result<()>;

    /// The name in logs, errors and health. By default, the type's.
    fn name(&self) -> String {
        short_type_name::<Self>()
    }

    /// Receives the host's handles, when the service is added.
    fn attach(&mut self, _context: &HostContext) {}

    /// Runs before `execute`. The services after this one wait for it. The token means "give up
    /// starting".
    async fn start(&mut self, _token: CancellationToken) -> Result<()> {
        Ok(())
    }

    /// Runs after `execute` has returned, once for each `start` that succeeded. The token means
    /// "time is up".
    async fn stop(&mut self, _token: CancellationToken) -> Result<()> {
        Ok(())
    }

    /// Say `true` if `execute` uses up something that the service was given, such as a channel's
    /// receiver. The host then refuses to restart the same value, instead of calling it again.
    fn runs_once(&self) -> bool {
        false
    }
}

#[async_trait]
impl<S: HostedService + ?Sized> HostedService for Box<S> {
    async fn start(&mut self, token: CancellationToken) -> Result<()> {
        S::start(self, token).await
    }

    async fn stop(&mut self, token: CancellationToken) -> Result<()> {
        S::stop(self, token).await
    }

    fn name(&self) -> String {
        S::name(self)
    }

    fn attach(&mut self, context: &HostContext) {
        S::attach(self, context);
    }

    async fn starting(&mut self, token: CancellationToken) -> Result<()> {
        S::starting(self, token).await
    }

    async fn started(&mut self, token: CancellationToken) -> Result<()> {
        S::started(self, token).await
    }

    async fn stopping(&mut self, token: CancellationToken) -> Result<()> {
        S::stopping(self, token).await
    }

    async fn stopped(&mut self, token: CancellationToken) -> Result<()> {
        S::stopped(self, token).await
    }
}

#[async_trait]
impl<S: BackgroundService + ?Sized> BackgroundService for Box<S> {
    async fn execute(&mut self, token: CancellationToken) -> Result<()> {
        S::execute(self, token).await
    }

    fn name(&self) -> String {
        S::name(self)
    }

    fn attach(&mut self, context: &HostContext) {
        S::attach(self, context);
    }

    async fn start(&mut self, token: CancellationToken) -> Result<()> {
        S::start(self, token).await
    }

    async fn stop(&mut self, token: CancellationToken) -> Result<()> {
        S::stop(self, token).await
    }

    fn runs_once(&self) -> bool {
        S::runs_once(self)
    }
}

/// A type's name without its paths: `Pool<Postgres>` for `app::Pool<sqlx::Postgres>`.
pub(crate) fn short_type_name<T: ?Sized>() -> String {
    let ends_path = |c| matches!(c, '<' | '>' | '(' | ')' | '[' | ']' | ',' | ';' | '&' | ' ');
    let paths = std::any::type_name::<T>().split_inclusive(ends_path);
    paths.filter_map(|path| path.rsplit(':').next()).collect()
}
