//! A job's code. The scheduler takes it as a closure, and the items here wrap other forms in closures.

use std::sync::Arc;

use async_trait::async_trait;

use super::executor::context::{JobContext, JobFuture};
use super::executor::lending::Current;
use crate::throttle::holder;

/// The code of a job: a closure or function that takes a [`JobContext`], and gives a future.
#[diagnostic::on_unimplemented(
    message = "`{Self}` is not the code of a job",
    label = "expected `|ctx| async move {{ Ok(()) }}`, or an `async fn(JobContext) -> hostling::Result`",
    note = "for a type that implements `Job`, write `value.into_handler()`",
    note = "for a job with typed arguments, write `JobSpec::typed(|args: Args, ctx| async move {{ .. }})`"
)]
pub trait JobFn<Fut>: Fn(JobContext) -> Fut {}

#[diagnostic::do_not_recommend]
impl<F: Fn(JobContext) -> Fut, Fut> JobFn<Fut> for F {}

/// A job as a type, for code that has outgrown a closure. One value serves every run.
///
/// ```
/// use hostling::scheduler::{Job, JobContext, JobSpec};
/// use hostling::{Result, async_trait};
///
/// struct Greet {
///     greeting: String,
/// }
///
/// #[async_trait]
/// impl Job for Greet {
///     async fn run(&self, ctx: JobContext) -> Result {
///         println!("{}, {}", self.greeting, ctx.data().require::<String>("name")?);
///         Ok(())
///     }
/// }
///
/// let job = JobSpec::new("greet", Greet { greeting: "Hello".into() }.into_handler());
/// ```
#[async_trait]
pub trait Job: Send + Sync + 'static {
    /// Does the work of one run.
    ///
    /// # Cancel safety
    ///
    /// The future is dropped if it is still pending at [`JobContext::deadline`].
    async fn run(&self, context: JobContext) -> anyhow::Result<()>;

    /// The closure that runs this job.
    fn into_handler(self) -> impl Fn(JobContext) -> JobFuture + Send + Sync + 'static
    where
        Self: Sized,
    {
        with_state(Arc::new(self), |job, context| -> JobFuture {
            Box::pin(async move { job.run(context).await })
        })
    }
}

/// A job that is handed a clone of `state` on each run.
///
/// ```
/// use hostling::scheduler::{JobSpec, with_state};
/// # let pool = std::sync::Arc::new(());
///
/// let job = JobSpec::new("purge", with_state(pool, |pool, ctx| async move { Ok(()) }));
/// ```
pub fn with_state<S, F, Fut>(
    state: S,
    handler: F,
) -> impl Fn(JobContext) -> Fut + Send + Sync + 'static
where
    S: Clone + Send + Sync + 'static,
    F: Fn(S, JobContext) -> Fut + Send + Sync + 'static,
    Fut: Future<Output = anyhow::Result<()>> + Send + 'static,
{
    move |context| handler(state.clone(), context)
}

/// A job that blocks or computes, and so runs on tokio's blocking threads.
///
/// A thread cannot be stopped from outside, so long work should look at
/// `ctx.token().is_cancelled()`. After a timeout or an interrupt, the run keeps its slot under
/// overlap and concurrency limits until it returns.
///
/// ```
/// use hostling::scheduler::{JobSpec, blocking};
///
/// let job = JobSpec::new("tidy", blocking(|_| Ok(std::fs::remove_file("report.tmp")?)));
/// ```
pub fn blocking<F>(handler: F) -> impl Fn(JobContext) -> JobFuture + Send + Sync + 'static
where
    F: Fn(JobContext) -> anyhow::Result<()> + Send + Sync + 'static,
{
    with_state(Arc::new(handler), |handler, context| -> JobFuture {
        Box::pin(async move {
            context.attempt.mark_blocking();
            let (span, current) = (tracing::Span::current(), Current::get());
            let work = holder::carry_over(move || span.in_scope(|| handler(context)));
            let thread = tokio::task::spawn_blocking(|| match current {
                Some(current) => current.carry_over(work),
                None => work(),
            });
            match thread.await {
                Ok(result) => result,
                Err(error) if error.is_panic() => std::panic::resume_unwind(error.into_panic()),
                Err(error) => Err(error.into()),
            }
        })
    })
}
