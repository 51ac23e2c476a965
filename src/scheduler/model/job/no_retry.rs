//! How a job says that it is not to be tried again.

/// A failure that trying again would not mend, so the job's retries are not used.
///
/// ```
/// use hostling::scheduler::{JobSpec, NoRetry};
///
/// let job = JobSpec::new("charge", |ctx| async move {
///     let amount: u64 = ctx.data().require("amount").map_err(NoRetry::new)?;
///     Ok(())
/// });
/// ```
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct NoRetry(anyhow::Error);

impl NoRetry {
    /// Marks `error` as not worth a retry.
    pub fn new(error: impl Into<anyhow::Error>) -> Self {
        Self(error.into())
    }
}
