//! Jobs whose arguments and results have types.

use serde::Serialize;
use serde::de::DeserializeOwned;

/// The arguments of a typed job. They name the job, and the type of its result.
///
/// They are stored as the run's [data](crate::scheduler::JobData), so a field that is added later
/// needs `#[serde(default)]` while older runs wait.
///
/// ```
/// use hostling::scheduler::{JobArgs, JobSpec, RunRequest};
/// use serde::{Deserialize, Serialize};
///
/// #[derive(Serialize, Deserialize)]
/// struct Add {
///     terms: Vec<u32>,
/// }
///
/// impl JobArgs for Add {
///     const JOB: &'static str = "add";
///     type Output = u32;
/// }
///
/// # #[tokio::main] async fn main() -> hostling::Result {
/// let mut host = hostling::Host::new();
/// let scheduler = host.scheduler();
/// let job = JobSpec::typed(|args: Add, _| async move { Ok(args.terms.iter().sum()) });
/// scheduler.add_job(job).await?;
/// host.start().await?;
///
/// let run = scheduler.enqueue(RunRequest::of(&Add { terms: vec![1, 2] })).await?;
/// assert_eq!(scheduler.result::<Add>(run.id()).await?, 3);
/// # Ok(()) }
/// ```
#[diagnostic::on_unimplemented(
    message = "`{Self}` does not name a job",
    note = "write `impl JobArgs for {Self} {{ const JOB: &'static str = \"name\"; type Output = (); }}`"
)]
pub trait JobArgs: Serialize + DeserializeOwned {
    /// The job's key.
    const JOB: &'static str;
    /// What a run that succeeds gives. It may take 1 MiB as JSON.
    type Output: Serialize + DeserializeOwned;
}
