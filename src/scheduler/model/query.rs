//! Which part of the registry a call is about.

use serde::Serialize;

use super::error::{Result, SchedulerError};
use super::job::key::JobKey;
use super::run::id::RunId;
use super::run::record::Outcome;
use super::run::state::RunState;
use super::search::Search;

/// Narrows a listing. The default lists everything.
///
/// ```
/// use hostling::scheduler::{Query, RunState};
///
/// let second_page = Query::all().group("reports").after("reports/daily").limit(50);
/// let failed_mail = Query::all().job("mail").state(RunState::Failed);
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Query {
    pub(crate) job: Option<JobKey>,
    pub(crate) state: Option<RunState>,
    pub(crate) partition: Option<String>,
    pub(crate) group: Option<String>,
    pub(crate) search: Option<Search>,
    /// The [`Outcome::signature`] of the failed runs that it finds.
    pub(crate) failure: Option<String>,
    up_to: Option<RunId>,
    pub(crate) after: Option<String>,
    pub(crate) limit: Option<usize>,
}

impl Query {
    /// Everything.
    pub fn all() -> Self {
        Self::default()
    }

    /// Only this job, or its runs.
    pub fn job(mut self, job: impl Into<JobKey>) -> Self {
        self.job = Some(job.into());
        self
    }

    /// Only runs in this state. It does not narrow a list of jobs or triggers.
    pub fn state(mut self, state: RunState) -> Self {
        self.state = Some(state);
        self
    }

    /// Only this partition, or its runs. It does not narrow a list of jobs or triggers.
    pub fn partition(mut self, key: impl ToString) -> Self {
        self.partition = Some(key.to_string());
        self
    }

    /// Only jobs of this group, or their runs.
    pub fn group(mut self, group: impl Into<String>) -> Self {
        self.group = Some(group.into());
        self
    }

    /// Only items whose job key (for triggers: name) has this text in it, in any letter case.
    pub fn search(mut self, text: impl AsRef<str>) -> Self {
        self.search = Search::new(text.as_ref());
        self
    }

    /// Only runs that failed for good in this way: the runs of a
    /// [`FailureGroup`](crate::scheduler::FailureGroup).
    pub fn failed_with(mut self, outcome: &Outcome) -> Self {
        self.failure = Some(outcome.signature());
        self
    }

    /// Only this run and those with lower ids. Use it after counting runs, so that a bulk change does
    /// not reach runs that have been requested since.
    pub fn up_to(mut self, newest: RunId) -> Self {
        self.up_to = Some(newest);
        self
    }

    /// Only what is listed after this job key, trigger name or run id: the last of the page before.
    pub fn after(mut self, last: impl ToString) -> Self {
        self.after = Some(last.to_string());
        self
    }

    /// At most this many items.
    pub fn limit(mut self, limit: usize) -> Self {
        self.limit = Some(limit);
        self
    }

    pub(crate) fn after_run(&self) -> Result<Option<RunId>> {
        let problem = |id| SchedulerError::InvalidSetup(format!("{id:?} is not a run id"));
        (self
            .after
            .as_deref()
            .map(|id| id.parse().map_err(|_| problem(id))))
        .transpose()
    }

    /// The exclusive upper bound on the ids of the runs that the query finds.
    pub(crate) fn before_run(&self) -> Result<Option<RunId>> {
        let beyond = self.up_to.map(RunId::next);
        Ok(self.after_run()?.into_iter().chain(beyond).min())
    }

    pub(crate) fn max_items(&self) -> usize {
        self.limit.unwrap_or(usize::MAX)
    }

    pub(crate) fn finds(&self, name: &str) -> bool {
        self.search.as_ref().is_none_or(|text| text.finds(name))
    }

    /// Whether a run passes the `failed_with` filter. `outcome` is `None` unless the run has finished.
    pub(crate) fn finds_outcome(&self, outcome: Option<&Outcome>) -> bool {
        (self.failure.as_ref()).is_none_or(|wanted| {
            outcome.is_some_and(|it| it.is_failure() && it.signature() == *wanted)
        })
    }

    pub(crate) fn finds_job(&self, key: &JobKey) -> bool {
        self.job.as_ref().is_none_or(|job| job == key)
            && (self.group.is_none() || key.group() == self.group.as_deref())
            && self.finds(key.as_str())
    }

    pub(crate) fn finds_partition(&self, key: Option<&str>) -> bool {
        self.partition.is_none() || self.partition.as_deref() == key
    }

    /// This query narrowed to `state`, or `None` if it already asks for a different state.
    pub(crate) fn within(self, state: RunState) -> Option<Self> {
        (self.state.is_none_or(|asked| asked == state)).then(|| self.state(state))
    }
}

/// What to pause or resume. A job's key converts into one, and so does a key and a trigger's name.
///
/// Each scope is paused and resumed separately, and a trigger fires or a run starts only while no scope
/// that covers it is paused. So a job added to a paused group starts out paused, and resuming everything
/// does not resume a job that was paused by name.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Scope {
    /// Every job.
    All,
    /// Every job in the group.
    Group(String),
    /// One job.
    Job(JobKey),
    /// One trigger of a job.
    Trigger(JobKey, String),
}

impl Scope {
    /// Every job in the group.
    pub fn group(name: impl Into<String>) -> Self {
        Self::Group(name.into())
    }

    /// The paused scopes that cover the job, widest first.
    pub(crate) fn holding(job: &JobKey, all: bool, group: bool, by_name: bool) -> Vec<Self> {
        let group = job.group().filter(|_| group).map(Self::group);
        let own = by_name.then(|| Self::Job(job.clone()));
        Vec::from_iter([all.then_some(Self::All), group, own].into_iter().flatten())
    }

    #[cfg(any(feature = "sqlite", feature = "postgres"))]
    pub(crate) fn holds_runs_of(&self, job: &JobKey) -> bool {
        match self {
            Self::All => true,
            Self::Group(group) => job.group() == Some(group),
            Self::Job(key) => key == job,
            Self::Trigger(..) => false,
        }
    }
}

impl<K: Into<JobKey>> From<K> for Scope {
    fn from(job: K) -> Self {
        Self::Job(job.into())
    }
}

impl<K: Into<JobKey>, N: Into<String>> From<(K, N)> for Scope {
    fn from((job, trigger): (K, N)) -> Self {
        Self::Trigger(job.into(), trigger.into())
    }
}
