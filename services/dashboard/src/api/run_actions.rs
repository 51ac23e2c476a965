//! Changing the runs that are listed, or all that a filter finds.

use axum::Json;
use axum::extract::State;
use hostling::scheduler::{Query, RunId, RunState, Scheduler, SchedulerError};
use jiff::Timestamp;
use serde::Deserialize;
use serde_json::{Value, json};
use tracing::info;

use super::filter::Filter;
use super::input::Body;
use super::paging::MAX_LIMIT;
use crate::problem::{Problem, Result, in_time};
use crate::site::SiteState;

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(crate) struct Change {
    action: ActionName,
    at: Option<Timestamp>,
    runs: Option<Vec<RunId>>,
    filter: Option<Filter>,
    #[serde(default)]
    dry_run: bool,
}

#[derive(Clone, Copy, Deserialize)]
#[serde(rename_all = "kebab-case")]
enum ActionName {
    Cancel,
    Reschedule,
    Force,
    Retry,
    Discard,
}

#[derive(Clone, Copy, Debug)]
enum Action {
    Cancel,
    Reschedule(Timestamp),
    Force,
    Retry,
    Discard,
}

pub(crate) async fn change(
    State(site): SiteState,
    Body(change): Body<Change>,
) -> Result<Json<Value>> {
    let (action, scheduler) = (Action::new(change.action, change.at)?, &site.scheduler);
    let answer = match (change.runs, change.filter, change.dry_run) {
        (Some(runs), None, false) => change_listed(scheduler, action, runs).await?,
        (None, Some(filter), false) => change_found(scheduler, action, filter).await?,
        (None, Some(filter), true) => in_time(count(scheduler, action, &filter)).await?,
        (Some(_), None, true) => return Err(Problem::bad_request("`dry_run` needs a `filter`")),
        _ => return Err(Problem::bad_request("give either `runs` or `filter`")),
    };
    Ok(Json(answer))
}

async fn change_listed(
    scheduler: &Scheduler,
    action: Action,
    mut runs: Vec<RunId>,
) -> Result<Value> {
    if runs.len() > MAX_LIMIT {
        let why = format!("list at most {MAX_LIMIT} runs, or give a `filter`");
        return Err(Problem::bad_request(why));
    }
    // Runs start in the order that they are queued. Cancelling the newest first makes no room for
    // one that is still to be cancelled.
    runs.sort();
    runs.dedup();
    if matches!(action, Action::Cancel | Action::Discard) {
        runs.reverse();
    }
    let mut refused = Vec::new();
    for &run in &runs {
        match in_time(action.apply(scheduler, run)).await? {
            None => info!(?action, %run, "an operator changed a run"),
            Some(error) => refused.push(json!({ "run": run, "error": error })),
        }
    }
    Ok(json!({ "changed": runs.len() - refused.len(), "refused": refused }))
}

/// A million runs take longer than any timeout here or at a proxy, so it has none, and it goes on if
/// its client leaves.
async fn change_found(scheduler: &Scheduler, action: Action, filter: Filter) -> Result<Value> {
    let (scheduler, query) = (scheduler.clone(), filter.whole()?);
    let work = tokio::spawn(async move {
        let changed = action.apply_to_all(&scheduler, query).await;
        let (job, runs) = (filter.job, changed.as_ref().ok());
        info!(
            ?action,
            job, runs, "an operator changed all that a filter found"
        );
        changed
    });
    let changed = work.await.map_err(|_| SchedulerError::ShutDown)??;
    Ok(json!({ "changed": changed, "refused": [] }))
}

/// How many runs the action would change, and the newest of them.
async fn count(scheduler: &Scheduler, action: Action, filter: &Filter) -> Result<Value> {
    let (mut count, mut up_to) = (0, None);
    for &state in action.states() {
        if filter.state.is_some_and(|wanted| wanted != state) {
            continue;
        }
        let query = filter.whole()?.state(state);
        if let Some(newest) = scheduler.runs(query.clone().limit(1)).await?.pop() {
            count += scheduler.count_runs(query.up_to(newest.id)).await?;
            up_to = up_to.max(Some(newest.id));
        }
    }
    // Passed on in a filter, `null` would be no bound at all.
    let up_to = up_to.map_or(json!("0"), |newest| json!(newest));
    Ok(json!({ "count": count, "up_to": up_to }))
}

impl Action {
    fn new(name: ActionName, at: Option<Timestamp>) -> Result<Self> {
        match (name, at) {
            (ActionName::Reschedule, Some(at)) => Ok(Self::Reschedule(at)),
            (ActionName::Reschedule, None) | (_, Some(_)) => Err(Problem::bad_request(
                "give `at` with the action `reschedule`, and with no other",
            )),
            (ActionName::Cancel, None) => Ok(Self::Cancel),
            (ActionName::Force, None) => Ok(Self::Force),
            (ActionName::Retry, None) => Ok(Self::Retry),
            (ActionName::Discard, None) => Ok(Self::Discard),
        }
    }

    fn states(self) -> &'static [RunState] {
        use RunState::{Blocked, Failed, Ready, Running, Scheduled};
        match self {
            Self::Cancel => &[Scheduled, Blocked, Ready, Running],
            Self::Reschedule(_) | Self::Force => &[Scheduled, Ready],
            Self::Retry | Self::Discard => &[Failed],
        }
    }

    /// Says why not, if the run does not allow it.
    async fn apply(self, scheduler: &Scheduler, run: RunId) -> Result<Option<String>> {
        use SchedulerError::{KeyInUse, NotMovable, UnknownRun};
        let result = match self {
            Self::Cancel => scheduler.cancel(run).await,
            Self::Reschedule(at) => scheduler.reschedule(run, at).await.map(|()| true),
            Self::Force => scheduler.force(run).await.map(|()| true),
            Self::Retry => scheduler.retry_failed(run).await.map(|_| true),
            Self::Discard => scheduler.discard_failed(run).await.map(|()| true),
        };
        match (result, self) {
            (Ok(true), _) => Ok(None),
            (Ok(false), _) => Ok(Some(format!("run {run} has finished already"))),
            (Err(UnknownRun(_)), Self::Retry | Self::Discard) => {
                Ok(Some(format!("run {run} is not among the failed runs")))
            }
            (Err(error @ (UnknownRun(_) | NotMovable(..) | KeyInUse(..))), _) => {
                Ok(Some(error.to_string()))
            }
            (Err(error), _) => Err(error.into()),
        }
    }

    async fn apply_to_all(self, scheduler: &Scheduler, query: Query) -> Result<usize> {
        Ok(match self {
            Self::Cancel => scheduler.cancel_all(query).await?,
            Self::Reschedule(at) => scheduler.reschedule_all(query, at).await?,
            Self::Force => scheduler.force_all(query).await?,
            Self::Retry => scheduler.retry_all(query).await?,
            Self::Discard => scheduler.discard_all(query).await?,
        })
    }
}
