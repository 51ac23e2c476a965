//! Writing down what became of claimed runs. Every run leaves a node's lane through here, so none
//! can leave its trigger blocked.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;
use tokio::time::Instant;

use super::holdings::{Ended, Fate};
use super::suspects::{self, MAX_CRASHES};
use crate::scheduler::data::map::JobData;
use crate::scheduler::error::Result;
use crate::scheduler::event::EventKind;
use crate::scheduler::report::Reporter;
use crate::scheduler::run::live::Ending;
use crate::scheduler::run::record::Outcome;
use crate::scheduler::run::verdict::Verdict;
use crate::scheduler::store::sql::db::database::Hint;
use crate::scheduler::store::sql::db::pool::Tx;
use crate::scheduler::store::sql::db::statement::sql;
use crate::scheduler::store::sql::shared::Shared;
use crate::scheduler::store::sql::tables::codec::{decode, encode};
use crate::scheduler::store::sql::tables::history::{Additions, Attempt};
use crate::scheduler::store::sql::tables::job::{self, JobRow, Jobs};
use crate::scheduler::store::sql::tables::lane;
use crate::scheduler::store::sql::tables::run::{self, RunRow, Wait};
use crate::scheduler::store::sql::tables::trigger::{self, Timings};

/// What is to be written of a run.
struct Ruling<'a> {
    run: RunRow,
    fate: &'a Fate,
    verdict: Verdict,
    /// The run's outcome, unless it is queued again.
    outcome: Outcome,
    /// What history says of a run that fails though its code was not seen to.
    unseen: Option<Ending>,
}

impl<'a> Ruling<'a> {
    /// `at_most_once` says what the job asks for, or is `None` if the job is gone.
    fn new(run: RunRow, fate: &'a Fate, at_most_once: Option<bool>, now: Timestamp) -> Self {
        let (verdict, outcome) = judge(&run, fate, at_most_once);
        let is_unseen = verdict == Verdict::Fails && !matches!(fate, Fate::Ran(_));
        let unseen = is_unseen.then(|| Ending {
            outcome: outcome.clone(),
            started_at: now,
            duration: Duration::ZERO,
            retry_in: None,
            saved: JobData::new(),
            output: String::new(),
        });
        Self {
            run,
            fate,
            verdict,
            outcome,
            unseen,
        }
    }

    fn attempt(&self) -> Option<Attempt<'_>> {
        let ending = match self.fate {
            Fate::Ran(ending) => ending,
            _ => self.unseen.as_ref()?,
        };
        let run = &self.run;
        Some(Attempt { run, ending })
    }

    fn requeued(&self, now: Timestamp) -> Option<RunRow> {
        let Verdict::Again { attempt, delay } = self.verdict else {
            return None;
        };
        let crashes = match self.fate {
            _ if attempt != self.run.attempt => 0,
            Fate::Lost => self.run.crashes + 1,
            _ => self.run.crashes,
        };
        Some(RunRow {
            attempt,
            crashes,
            wait: Wait::delay(now, delay),
            ..self.run.clone()
        })
    }

    fn is_given_up(&self) -> bool {
        matches!(self.fate, Fate::Lost) && self.run.crashes + 1 >= MAX_CRASHES
    }

    /// The runner has told of every other ending.
    fn tell_if_unseen(&self, jobs: &Jobs, reporter: &Reporter) {
        let (run, job) = (&self.run, jobs.get(&self.run.job));
        let (Some(ending), Some(job)) = (&self.unseen, job) else {
            return;
        };
        let error = self.outcome.to_string();
        tracing::error!(job = job.key.as_str(), id = run.id, error, "gave up a run");
        let failed = || EventKind::Failed {
            record: Attempt { run, ending }.as_shown(&job.key),
            retry_in: None,
        };
        (reporter.listeners).emit(&job.key, run.trigger_name.as_deref(), failed);
    }
}

fn judge(run: &RunRow, fate: &Fate, at_most_once: Option<bool>) -> (Verdict, Outcome) {
    if let Fate::Ran(ending) = fate
        && ending.outcome != Outcome::Cancelled
    {
        let is_wanted = !run.is_replaced && at_most_once.is_some();
        let verdict = Verdict::after(run.attempt, ending, is_wanted);
        return (verdict, ending.outcome.clone());
    }
    let failure = |why: String| (Verdict::Fails, Outcome::Failed(why));
    match (fate, at_most_once) {
        (_, None) => (Verdict::Ends, Outcome::Cancelled),
        _ if run.is_replaced => (Verdict::Ends, Outcome::Interrupted),
        (Fate::Unreadable(error), _) => failure(format!("its data cannot be read: {error}")),
        (Fate::Ran(_), Some(true)) => (Verdict::Fails, Outcome::Cancelled),
        (Fate::Lost, Some(true)) => failure("its node died, and it runs at most once".into()),
        (Fate::Lost, _) if run.crashes + 1 >= MAX_CRASHES => {
            failure(format!("its node died {MAX_CRASHES} times while it had it"))
        }
        _ => {
            let (attempt, delay) = (run.attempt, Duration::ZERO);
            (Verdict::Again { attempt, delay }, Outcome::Cancelled)
        }
    }
}

/// Settles the runs that are still in the lanes that they were claimed into, and commits. Gives
/// when the first of their retries or fixed delays is due.
pub(super) async fn settle(
    shared: &Shared,
    mut tx: Tx,
    ended: &[Ended],
) -> Result<Option<Instant>> {
    let mut jobs = Vec::from_iter(ended.iter().map(|it| it.job));
    if ended.iter().any(|it| matches!(it.fate, Fate::Lost)) {
        jobs.append(&mut suspects::jobs_to_pardon(&mut tx).await?);
    }
    let jobs = job::lock(&mut tx, jobs).await?;
    let rulings = rule(&mut tx, &jobs, ended).await?;

    let mut outcomes = Vec::with_capacity(rulings.len());
    let mut history = Additions::default();
    let mut saved = BTreeMap::<i64, JobData>::new();
    let (mut requeued, mut freed_triggers) = (Vec::new(), Vec::new());
    for ruling in &rulings {
        let run = &ruling.run;
        if let Some(attempt) = ruling.attempt().filter(|_| jobs.contains_key(&run.job)) {
            history.attempt(attempt);
            if ruling.verdict == Verdict::Fails {
                history.failed_run(attempt);
            }
            if !attempt.ending.saved.is_empty() {
                saved
                    .entry(run.job)
                    .or_default()
                    .overlay(&attempt.ending.saved);
            }
        }
        match ruling.requeued(tx.now) {
            Some(again) => requeued.push(again),
            None => {
                outcomes.push((run.id, ruling.outcome.clone()));
                freed_triggers.extend(run.trigger_id);
            }
        }
    }

    run::add(&mut *tx, &requeued).await?;
    if rulings.iter().any(Ruling::is_given_up) {
        suspects::pardon(&mut tx, &jobs).await?;
    }
    run::note_outcomes(&mut tx, &outcomes).await?;
    save_data(&mut tx, &jobs, saved).await?;
    let next_tick = move_on(&mut tx, freed_triggers).await?;
    let node = shared.lease.node().unwrap_or_default();
    history.save(&mut tx, node).await?;
    if requeued.iter().any(|run| run.wait == Wait::Nothing) {
        tx.hint(Hint::Runs);
    }
    let retries = requeued.iter().filter_map(|run| run.wait.until());
    let due = retries.chain(next_tick).min().map(|time| tx.instant(time));
    tx.commit().await?;

    for ruling in &rulings {
        ruling.tell_if_unseen(&jobs, &shared.runner.reporter);
    }
    shared.outcomes.announce(&outcomes);
    Ok(due)
}

async fn rule<'a>(tx: &mut Tx, jobs: &Jobs, ended: &'a [Ended]) -> Result<Vec<Ruling<'a>>> {
    let mut rows = take_out(tx, ended).await?;
    let policy = |job: &JobRow| job.settings().is_ok_and(|it| it.at_most_once);
    let policies = HashMap::from_iter(jobs.values().map(|job| (job.id, policy(job))));
    let rule = |ended: &'a Ended| {
        // A node that has joined again may both find a run lost and see it end. The first counts.
        let run = rows.remove(&(ended.node, ended.id))?;
        let at_most_once = policies.get(&ended.job).copied();
        Some(Ruling::new(run, &ended.fate, at_most_once, tx.now))
    };
    Ok(ended.iter().filter_map(rule).collect())
}

/// Deletes the runs from their nodes' lanes. One that is not there has been taken over, and what
/// this node has to say of it no longer counts.
async fn take_out(tx: &mut Tx, ended: &[Ended]) -> Result<HashMap<(i64, i64), RunRow>> {
    let mut by_node = BTreeMap::<i64, Vec<i64>>::new();
    for ended in ended {
        by_node.entry(ended.node).or_default().push(ended.id);
    }
    let mut rows = HashMap::default();
    rows.reserve(ended.len());
    for (node, ids) in by_node {
        let delete = sql(format!(
            "DELETE FROM hostling_run WHERE lane = $1 AND id IN $2 RETURNING {}",
            RunRow::COLUMNS
        ));
        for mut row in tx.rows(delete.bind(lane::CLAIMED + node).list(ids)).await? {
            let run = RunRow::read(&mut row);
            rows.insert((node, run.id), run);
        }
    }
    Ok(rows)
}

async fn save_data(tx: &mut Tx, jobs: &Jobs, saved: BTreeMap<i64, JobData>) -> Result {
    for (id, newly_saved) in saved {
        let mut data: JobData = decode(&jobs[&id].saved).unwrap_or_default();
        data.overlay(&newly_saved);
        let save = sql("UPDATE hostling_job SET saved = $2 WHERE id = $1");
        tx.run(save.bind(id).bind(encode(&data))).await?;
    }
    Ok(())
}

/// For triggers whose current run has ended: lets the next run go, or else sets a fixed delay
/// going. Gives the first tick that it has set.
async fn move_on(tx: &mut Tx, mut triggers: Vec<i64>) -> Result<Option<Timestamp>> {
    if triggers.is_empty() {
        return Ok(None);
    }
    let release = sql(format!(
        "UPDATE hostling_run SET {} WHERE trigger_id IN $1 AND id = (
            SELECT first.id FROM hostling_run AS first
            WHERE first.trigger_id = hostling_run.trigger_id ORDER BY first.id LIMIT 1
        ) RETURNING trigger_id",
        lane::MAKE_READY
    ));
    let release = release.list(triggers.iter().copied());
    let busy: HashSet<_> = tx.read(release, |row| row.int()).await?;
    triggers.retain(|id| !busy.contains(id));

    // The sum keeps the planner from reading every waiting trigger by the index on `next_at`.
    let waiting = trigger::select("id IN $1 AND next_at + 0 IS NULL").list(triggers);
    let mut rows = trigger::load(&mut **tx, waiting).await?;
    let mut timings = Timings::default();
    for row in &mut rows {
        // One that cannot be read here is made due, which leaves it to a node that can.
        let timing = timings.read(row);
        row.next = timing.map_or(Some(tx.now), |timing| timing.tick_after_run(tx.now));
    }
    let ended = Vec::from_iter(
        rows.extract_if(.., |row| row.next.is_none())
            .map(|row| row.id),
    );
    trigger::save(&mut **tx, &rows, &ended).await?;
    Ok(rows.iter().filter_map(|row| row.next).min())
}
