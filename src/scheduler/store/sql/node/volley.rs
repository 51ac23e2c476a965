//! What the due triggers of one transaction do.

use jiff::Timestamp;

use crate::scheduler::error::Result;
use crate::scheduler::job::definition::JobDefinition;
use crate::scheduler::job::key::JobKey;
use crate::scheduler::report::Reporter;
use crate::scheduler::store::sql::db::database::Hint;
use crate::scheduler::store::sql::db::link::Counter;
use crate::scheduler::store::sql::db::pool::Tx;
use crate::scheduler::store::sql::db::statement::sql;
use crate::scheduler::store::sql::tables::codec::encode_data;
use crate::scheduler::store::sql::tables::history::Additions;
use crate::scheduler::store::sql::tables::lane;
use crate::scheduler::store::sql::tables::run::{self, REPLACED, RunRow, Wait};
use crate::scheduler::store::sql::tables::trigger::{self, TriggerRow};
use crate::scheduler::trigger::firing::{self, Backlog, Placement, Then};
use crate::scheduler::trigger::settings::TriggerSettings;
use crate::scheduler::trigger::timing::{Cursor, Timing};

/// Triggers that make up for many ticks each must not make a transaction long.
const MAX_RUNS: usize = 5000;

#[derive(Default)]
pub(super) struct Volley {
    runs: Vec<RunRow>,
    /// The triggers whose unfinished runs give way.
    replacing: Vec<i64>,
    going_on: Vec<TriggerRow>,
    ended: Vec<i64>,
    skips: Vec<i64>,
    news: Vec<(JobKey, String, News)>,
}

/// What to tell listeners once the transaction has committed.
enum News {
    Misfired { since: Timestamp, runs: usize },
    Skipped { tick: Timestamp, is_first: bool },
}

/// All that decides what a due trigger does, besides its row.
pub(super) struct DueTrigger<'a> {
    pub(super) job: &'a JobDefinition,
    pub(super) timing: &'a Timing,
    pub(super) settings: &'a TriggerSettings,
    pub(super) unfinished: Unfinished,
}

/// A trigger's unfinished runs.
#[derive(Clone, Copy, Default)]
pub(super) struct Unfinished {
    pub(super) count: usize,
    pub(super) is_claimed: bool,
}

impl Volley {
    pub(super) fn is_full(&self) -> bool {
        self.runs.len() >= MAX_RUNS
    }

    pub(super) fn has_replaced(&self) -> bool {
        !self.replacing.is_empty()
    }

    /// The first of its triggers' next ticks and its runs' delays.
    pub(super) fn next(&self) -> Option<Timestamp> {
        let ticks = self.going_on.iter().filter_map(|row| row.next);
        let delays = self.runs.iter().filter_map(|run| run.wait.until());
        ticks.chain(delays).min()
    }

    pub(super) fn add(&mut self, mut row: TriggerRow, trigger: &DueTrigger<'_>, now: Timestamp) {
        let cursor = Cursor {
            anchor: row.anchor,
            next: row.next.unwrap_or(now),
        };
        let due = firing::due(trigger.timing, cursor, trigger.job.settings.misfire, now);
        if let Some(since) = due.missed_since {
            let runs = due.ticks.len();
            self.note(trigger, &row, News::Misfired { since, runs });
        }
        let backlog = Backlog {
            overlap: trigger.job.settings.overlap,
            unfinished: trigger.unfinished.count,
            remaining: (trigger.settings.times).map(|times| times.saturating_sub(row.fired)),
        };
        let then = due.place(trigger.timing, backlog, |tick, placement| {
            self.add_tick(&mut row, trigger, tick, placement, now);
        });
        row.next = match then {
            Then::TicksAt(next) => Some(next),
            Then::WaitsForRun => None,
            Then::Ends => return self.ended.push(row.id),
        };
        self.going_on.push(row);
    }

    fn add_tick(
        &mut self,
        row: &mut TriggerRow,
        trigger: &DueTrigger<'_>,
        tick: Timestamp,
        placement: Placement,
        now: Timestamp,
    ) {
        let was_skipping = std::mem::replace(&mut row.is_skipping, placement == Placement::Skipped);
        let wait = match placement {
            Placement::Skipped => {
                let is_first = !was_skipping;
                self.note(trigger, row, News::Skipped { tick, is_first });
                return self.skips.push(row.job);
            }
            Placement::First | Placement::Beside => {
                Wait::delay(now, trigger.settings.draw_jitter())
            }
            Placement::Behind => Wait::EarlierRun,
            Placement::Instead => {
                self.replacing.push(row.id);
                match trigger.unfinished.is_claimed {
                    true => Wait::EarlierRun,
                    false => Wait::Nothing,
                }
            }
        };
        row.fired = row.fired.saturating_add(1);
        row.previous = Some(tick);
        self.runs.push(RunRow {
            job: row.job,
            priority: trigger.settings.priority.into(),
            scheduled_at: tick,
            attempt: 1,
            trigger_id: (placement != Placement::Beside).then_some(row.id),
            trigger_name: Some(row.name.clone()),
            recurs: !trigger.timing.is_one_shot(),
            data: encode_data(&trigger.settings.data),
            wait,
            ..RunRow::default()
        });
    }

    fn note(&mut self, trigger: &DueTrigger<'_>, row: &TriggerRow, news: News) {
        (self.news).push((trigger.job.key.clone(), row.name.clone(), news));
    }

    pub(super) async fn save(&mut self, tx: &mut Tx, node: i64) -> Result {
        if !self.replacing.is_empty() {
            // The sum keeps the planner to the index on `trigger_id`.
            let drop = sql("DELETE FROM hostling_run WHERE trigger_id IN $1 AND lane + 0 < $2");
            let stop = sql("UPDATE hostling_run SET interrupted = $2 WHERE trigger_id IN $1");
            let triggers = || self.replacing.iter().copied();
            tx.run(drop.list(triggers()).bind(lane::CLAIMED)).await?;
            tx.run(stop.list(triggers()).bind(REPLACED)).await?;
            tx.hint(Hint::Anything);
        }
        let ids = tx.new_ids(Counter::Runs, self.runs.len()).await?;
        (self.runs.iter_mut().zip(ids)).for_each(|(run, id)| run.id = id);
        run::add(&mut **tx, &self.runs).await?;
        trigger::save(&mut **tx, &self.going_on, &self.ended).await?;
        let mut history = Additions::default();
        self.skips.iter().for_each(|&job| history.skip(job));
        history.save(tx, node).await
    }

    pub(super) fn tell(self, reporter: &Reporter) {
        for (job, trigger, news) in self.news {
            match news {
                News::Misfired { since, runs } => reporter.misfired(&job, &trigger, since, runs),
                News::Skipped { tick, is_first } => {
                    reporter.skipped(&job, &trigger, tick, is_first)
                }
            }
        }
    }
}
