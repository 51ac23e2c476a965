//! The runs and trigger updates that result from firing due triggers in one transaction.

use jiff::Timestamp;

use crate::scheduler::executor::report::Reporter;
use crate::scheduler::model::{
    Cancellation, Cursor, JobKey, JobSettings, Result, RunId, Timing, TriggerSettings,
};
use crate::scheduler::rules::fire::{self, DueTrigger, Fired};
use crate::scheduler::rules::ticks::{self, AfterTick};
use crate::scheduler::store::db::connection::Counter;
use crate::scheduler::store::db::pool::Tx;
use crate::scheduler::store::sql::tables::changes::Changes;
use crate::scheduler::store::sql::tables::history::Additions;
use crate::scheduler::store::sql::tables::job::{JobRow, Jobs};
use crate::scheduler::store::sql::tables::new_run::{self, NewRun};
use crate::scheduler::store::sql::tables::run::{self, RunRow};
use crate::scheduler::store::sql::tables::trigger::{self, TriggerRow};

/// Keeps the transaction short when triggers each catch up on many missed ticks.
const MAX_RUNS: usize = 5000;

#[derive(Default)]
pub(super) struct TickBatch {
    runs: Vec<NewRun>,
    /// The triggers whose earlier runs are to be cancelled in favour of the new tick.
    replacing: Vec<i64>,
    continuing: Vec<TriggerRow>,
    ended: Vec<i64>,
    /// Skips and misfires with their jobs and triggers, to report after the commit.
    events: Vec<(i64, JobKey, String, Fired)>,
}

/// The decoded settings and timing of a due trigger, and how many of its runs are unfinished.
pub(super) struct Parts<'a> {
    pub(super) job: JobSettings,
    pub(super) timing: &'a Timing,
    pub(super) settings: TriggerSettings,
    pub(super) unfinished: usize,
}

impl TickBatch {
    pub(super) fn is_full(&self) -> bool {
        self.runs.len() >= MAX_RUNS
    }

    /// The earliest time at which one of the batch's triggers ticks again or a delayed run is due.
    pub(super) fn next(&self, now: Timestamp) -> Option<Timestamp> {
        let ticks = self.continuing.iter().filter_map(|row| row.next);
        ticks
            .chain(
                self.runs
                    .iter()
                    .filter_map(|new| run::due_at(&new.effect, now)),
            )
            .min()
    }

    pub(super) fn add(
        &mut self,
        mut row: TriggerRow,
        job: &JobRow,
        parts: &Parts<'_>,
        now: Timestamp,
    ) {
        if row.system_zone.is_none() {
            row.use_own_zone(parts.timing);
        }
        if row.provisional.is_some() {
            row.arm(parts.timing, row.armed_at);
        }
        let then = match row.rechecked(parts.timing, now) {
            Some(next) if next <= now => self.fire(&mut row, job, parts, next, now),
            later => later.into(),
        };
        row.next = match then {
            AfterTick::TicksAt(next) => Some(next),
            AfterTick::WaitsForRun => None,
            AfterTick::Ends => return self.ended.push(row.id),
        };
        self.continuing.push(row);
    }

    fn fire(
        &mut self,
        row: &mut TriggerRow,
        job: &JobRow,
        parts: &Parts<'_>,
        next: Timestamp,
        now: Timestamp,
    ) -> AfterTick {
        let (anchor, resumed_at) = (row.anchor, row.pause.max(job.pause).resumed_at());
        let cursor = Cursor { anchor, next };
        let ticks = ticks::due(parts.timing, cursor, parts.job.misfire, resumed_at, now);
        let trigger = DueTrigger {
            id: row.id.unsigned_abs(),
            timing: parts.timing,
            settings: &parts.settings,
            overlap: parts.job.overlap,
            unfinished: parts.unfinished,
        };
        fire::fire(&trigger, &mut row.progress, &ticks, |fired| match fired {
            Fired::Run(run, effect) => {
                let data = parts.settings.data.encode().map(Into::into);
                self.runs.push(NewRun::new(run, job.id, effect, data));
            }
            Fired::ReplaceEarlier => self.replacing.push(row.id),
            event => (self.events).push((job.id, job.key.clone(), row.name.clone(), event)),
        })
    }

    /// Writes the new runs and the triggers. Returns the changes to earlier runs, for the caller to write.
    pub(super) async fn save(&mut self, tx: &mut Tx, jobs: &Jobs) -> Result<Changes> {
        let mut changes = Changes::default();
        if !self.replacing.is_empty() {
            let earlier =
                run::select(&trigger::in_series(tx.dialect())).list(self.replacing.iter().copied());
            let earlier: Vec<RunRow> = tx.all(earlier).await?;
            changes.cancel(earlier, Cancellation::NextTick, jobs);
        }
        let ids = tx.new_ids(Counter::Runs, self.runs.len()).await?;
        let now = tx.now;
        for row in &mut self.continuing {
            row.first_run = row.first_run.or(ids.first().copied());
        }
        for (new, id) in self.runs.iter_mut().zip(ids) {
            new.run.id = RunId::stored(id.unsigned_abs());
            new.announce(&mut tx.log, now);
        }
        new_run::add(&mut **tx, &self.runs, now).await?;
        trigger::save(&mut **tx, &self.continuing, &self.ended).await?;
        let mut history = Additions::default();
        for (job, ..) in (self.events.iter()).filter(|it| matches!(it.3, Fired::Skipped { .. })) {
            history.skip(*job);
        }
        history.save_counts(tx).await?;
        Ok(changes)
    }

    pub(super) fn tell(self, reporter: &Reporter) {
        for (_, job, trigger, event) in self.events {
            match event {
                Fired::Misfired { since, runs } => reporter.misfired(&job, &trigger, since, runs),
                Fired::Skipped { tick, is_first } => {
                    reporter.skipped(&job, &trigger, tick, is_first)
                }
                Fired::Run(..) | Fired::ReplaceEarlier => {}
            }
        }
    }
}
