//! Writing down what became of claimed runs. Every run leaves a node's lane through here, so none
//! can leave its trigger blocked.

use std::collections::BTreeMap;
use std::time::Duration;

use foldhash::{HashMap, HashSet};
use jiff::Timestamp;
use tokio::time::Instant;

use super::holdings::{Ended, Fate, unseen_ending};
use crate::scheduler::data::map::JobData;
use crate::scheduler::error::Result;
use crate::scheduler::run::record::Outcome;
use crate::scheduler::run::verdict::Verdict;
use crate::scheduler::store::sql::db::database::Hint;
use crate::scheduler::store::sql::db::pool::Tx;
use crate::scheduler::store::sql::db::statement::sql;
use crate::scheduler::store::sql::shared::Shared;
use crate::scheduler::store::sql::tables::codec::{decode, encode};
use crate::scheduler::store::sql::tables::history::{Additions, Attempt};
use crate::scheduler::store::sql::tables::job::{self, Jobs};
use crate::scheduler::store::sql::tables::lane;
use crate::scheduler::store::sql::tables::run::{self, RunRow, Wait};
use crate::scheduler::store::sql::tables::trigger::{self, Timings};

/// A run that this many nodes have died with may be what kills them.
const MAX_CRASHES: u32 = 10;

/// What becomes of a run, and its outcome if that is the end. `at_most_once` says what the job asks
/// for, or is `None` if the job is gone.
fn judge(
    fate: &Fate,
    run: &RunRow,
    at_most_once: impl Fn() -> Option<bool>,
    lease: Duration,
) -> (Verdict, Outcome) {
    if let Fate::Ran(ending) = fate
        && ending.outcome != Outcome::Cancelled
    {
        let is_wanted = !run.is_replaced && at_most_once().is_some();
        let verdict = Verdict::after(run.attempt, ending, is_wanted);
        return (verdict, ending.outcome.clone());
    }
    let attempt = run.attempt;
    let again = |delay| (Verdict::Again { attempt, delay }, Outcome::Cancelled);
    let failure = |why: String| (Verdict::Fails, Outcome::Failed(why));
    match (fate, at_most_once()) {
        (_, None) => (Verdict::Ends, Outcome::Cancelled),
        _ if run.is_replaced => (Verdict::Ends, Outcome::Interrupted),
        (Fate::Ran(_), Some(true)) => (Verdict::Fails, Outcome::Cancelled),
        (Fate::Lost, Some(true)) => failure("its node died, and it runs at most once".into()),
        (Fate::Lost, _) if run.crashes + 1 >= MAX_CRASHES => {
            failure(format!("its node died {MAX_CRASHES} times while it had it"))
        }
        // Scattering runs that died together parts the innocent from the one that kills.
        (Fate::Lost, _) if run.crashes > 0 => again(lease.mul_f64(0.3 * fastrand::f64())),
        _ => again(Duration::ZERO),
    }
}

/// Settles the runs that are still in the lanes that they were claimed into, and commits. Gives
/// when the first of their retries or fixed delays is due.
pub(super) async fn settle(
    shared: &Shared,
    mut tx: Tx,
    ended: &[Ended],
) -> Result<Option<Instant>> {
    let jobs = job::lock(&mut tx, ended.iter().map(|it| it.job)).await?;
    let rows = take_out(&mut tx, ended).await?;
    let mut policies = HashMap::default();
    let verdicts = Vec::from_iter(ended.iter().filter_map(|ended| {
        let run = rows.get(&(ended.node, ended.id))?;
        let policy: &std::cell::OnceCell<_> = policies.entry(ended.job).or_default();
        let read_policy = || {
            let definition = jobs.get(&ended.job)?.definition();
            Some(definition.is_ok_and(|job| job.settings.at_most_once))
        };
        let at_most_once = || *policy.get_or_init(read_policy);
        let (verdict, outcome) = judge(&ended.fate, run, at_most_once, shared.lease.length);
        let is_given_up = matches!(ended.fate, Fate::Lost) && verdict == Verdict::Fails;
        let loss = is_given_up.then(|| unseen_ending(outcome.clone(), tx.now));
        Some((run, &ended.fate, (verdict, outcome), loss))
    }));

    let mut outcomes = Vec::with_capacity(verdicts.len());
    let mut history = Additions::default();
    let mut saved = BTreeMap::<i64, JobData>::new();
    let (mut requeued, mut freed_triggers) = (Vec::new(), Vec::new());
    for (run, fate, (verdict, outcome), loss) in &verdicts {
        let ending = match fate {
            Fate::Ran(ending) => Some(ending),
            _ => loss.as_ref(),
        };
        if let Some(ending) = ending.filter(|_| jobs.contains_key(&run.job)) {
            history.attempt(Attempt { run, ending });
            if *verdict == Verdict::Fails {
                history.failed_run(Attempt { run, ending });
            }
            if !ending.saved.is_empty() {
                saved.entry(run.job).or_default().overlay(&ending.saved);
            }
        }
        match verdict {
            Verdict::Ends | Verdict::Fails => {
                outcomes.push((run.id, outcome.clone()));
                freed_triggers.extend(run.trigger_id);
            }
            &Verdict::Again { attempt, delay } => requeued.push(RunRow {
                attempt,
                crashes: run.crashes + u32::from(matches!(fate, Fate::Lost)),
                wait: Wait::delay(tx.now, delay),
                ..RunRow::clone(run)
            }),
        }
    }

    run::add(&mut *tx, &requeued).await?;
    run::note_outcomes(&mut tx, &outcomes).await?;
    save_data(&mut tx, &jobs, saved).await?;
    let next_tick = move_on(&mut tx, freed_triggers).await?;
    history
        .save(&mut tx, shared.lease.node().unwrap_or_default())
        .await?;
    if requeued.iter().any(|run| run.wait == Wait::Nothing) {
        tx.hint(Hint::Runs).await?;
    }
    let retries = requeued.iter().filter_map(|run| run.wait.until());
    let due = retries.chain(next_tick).min().map(|time| tx.instant(time));
    tx.commit().await?;

    shared.outcomes.announce(&outcomes);
    for (run, ending) in verdicts
        .iter()
        .filter_map(|it| Some((it.0, it.3.as_ref()?)))
    {
        let job = jobs.get(&run.job).map(|job| job.key.as_str());
        tracing::error!(job, id = run.id, "{}", ending.outcome);
    }
    Ok(due)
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
        let mut deleted = tx.rows(delete.bind(lane::CLAIMED + node).list(ids)).await?;
        rows.extend(
            deleted
                .iter_mut()
                .map(RunRow::read)
                .map(|run| ((node, run.id), run)),
        );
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
