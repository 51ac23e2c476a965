//! Steps and checkpoints: what a run keeps from one attempt to the next.

use anyhow::anyhow;
use serde::Serialize;
use serde::de::DeserializeOwned;

use crate::scheduler::executor::attempt::AttemptPhase;
use crate::scheduler::executor::context::JobContext;
use crate::scheduler::executor::steps::StepLog;
use crate::scheduler::model::{NoRetry, SchedulerError, ValueKey, Values, encode_value};
use crate::sync::Mutex;

/// What the run keeps from one attempt to the next, through retries, snoozes and crashes.
///
/// A value is committed before its call returns, and the call waits out a database outage. Each value
/// may take 1 MiB as JSON, and a run may have 10,000 steps and 16 MiB. Beyond those limits, or if a
/// stored value cannot be read as its type, the error is a [`NoRetry`]. If another node has taken
/// the run over, it is [`SchedulerError::ShutDown`].
impl JobContext {
    /// Runs `body` and keeps its value, or gives the value that an earlier attempt kept.
    ///
    /// The body runs at least once: a crash just before the commit repeats it. One that fails keeps
    /// nothing. Using the name of a step that this attempt has completed is an error.
    ///
    /// ```
    /// use hostling::scheduler::JobSpec;
    /// # async fn charge() -> hostling::Result<String> { Ok("ch_1".into()) }
    /// # async fn ship(_: &str) -> hostling::Result { Ok(()) }
    ///
    /// let job = JobSpec::new("order", |ctx| async move {
    ///     let charge_id = ctx.step("charge", charge()).await?;
    ///     ship(&charge_id).await // If this fails, a retry does not charge again.
    /// });
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops `body`. If that had completed, its value may still be kept.
    #[doc(alias("workflow", "durable execution"))]
    pub async fn step<T: Serialize + DeserializeOwned>(
        &self,
        name: impl Into<String>,
        body: impl Future<Output = anyhow::Result<T>>,
    ) -> anyhow::Result<T> {
        let (name, log) = (name.into(), self.step_log().await);
        let value_key = ValueKey::Step(name.clone());
        (log.lock().begin(&name)).map_err(|problem| refusal(&value_key, &problem))?;
        let known = log.lock().get(&value_key);
        if let Some(json) = known {
            return decode(&value_key, &json);
        }
        let mut under_way = UnderWay(log, Some(&name));
        let json = encode(&value_key, &body.await?)?;
        under_way.1 = None;
        self.keep(&value_key, &json).await?;
        // Decoded from the JSON, so that this attempt sees the same value as a later attempt would.
        decode(&value_key, &json)
    }

    /// Keeps the run's one checkpoint, in place of the last.
    ///
    /// ```
    /// use hostling::scheduler::JobSpec;
    /// # async fn encode_frame(_: u32) -> hostling::Result { Ok(()) }
    ///
    /// let job = JobSpec::new("video", |ctx| async move {
    ///     for frame in ctx.last_checkpoint().await?.unwrap_or(0)..1000 {
    ///         encode_frame(frame).await?;
    ///         ctx.checkpoint(frame + 1).await?;
    ///     }
    ///     Ok(())
    /// });
    /// ```
    ///
    /// # Cancel safety
    ///
    /// If the future is dropped, the checkpoint may still be kept.
    pub async fn checkpoint(&self, value: impl Serialize) -> anyhow::Result<()> {
        let json = encode(&ValueKey::Checkpoint, &value)?;
        self.keep(&ValueKey::Checkpoint, &json).await
    }

    /// The last [checkpoint](Self::checkpoint) of this run, if it has one.
    ///
    /// # Cancel safety
    ///
    /// It changes nothing.
    pub async fn last_checkpoint<T: DeserializeOwned>(&self) -> anyhow::Result<Option<T>> {
        let json = self.step_log().await.lock().get(&ValueKey::Checkpoint);
        (json.map(|json| decode(&ValueKey::Checkpoint, &json))).transpose()
    }

    async fn step_log(&self) -> &Mutex<StepLog> {
        let load = async || {
            let (engine, run) = (self.scheduler().engine, &self.attempt.run);
            Mutex::new(StepLog::new(match run.has_begun {
                true => engine.store_of_run(run.id).values(run.id).await,
                false => Values::new(),
            }))
        };
        self.attempt.steps().get_or_init(load).await
    }

    async fn keep(&self, value_key: &ValueKey, json: &str) -> anyhow::Result<()> {
        let log = self.step_log().await;
        (log.lock().put(value_key.clone(), json.into()))
            .map_err(|problem| refusal(value_key, &problem))?;
        anyhow::ensure!(
            !self.attempt.has(AttemptPhase::Ended),
            SchedulerError::ShutDown
        );
        let engine = self.scheduler().engine;
        let store = engine.store_of_run(self.run_id());
        Ok(store
            .keep(&self.attempt, value_key.clone(), json.into())
            .await?)
    }
}

/// Frees the name of a step whose body does not complete.
struct UnderWay<'a>(&'a Mutex<StepLog>, Option<&'a str>);

impl Drop for UnderWay<'_> {
    fn drop(&mut self) {
        self.1.inspect(|name| self.0.lock().abandon(name));
    }
}

fn encode(value_key: &ValueKey, value: &impl Serialize) -> anyhow::Result<String> {
    encode_value(value).map_err(|error| refusal(value_key, error.problem()))
}

fn decode<T: DeserializeOwned>(value_key: &ValueKey, json: &str) -> anyhow::Result<T> {
    let unreadable = |error| refusal(value_key, &format!("its value cannot be read: {error}"));
    serde_json::from_str(json).map_err(unreadable)
}

/// A `NoRetry` error, since another attempt would fail in the same way.
fn refusal(value_key: &ValueKey, problem: &str) -> anyhow::Error {
    NoRetry::new(match value_key {
        ValueKey::Step(name) => anyhow!("step {name:?}: {problem}"),
        _ => anyhow!("checkpoint: {problem}"),
    })
    .into()
}
