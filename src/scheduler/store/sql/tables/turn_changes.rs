//! How changes to runs affect their partitions' turns.

use std::collections::BTreeSet;
use std::time::Duration;

use jiff::Timestamp;

use super::run::RunRow;
use super::turn::{self, LimitRelease, TurnRow};
use crate::scheduler::model::{Effect, PartitionKey, Result};
use crate::scheduler::rules::fetch::Rank;
use crate::scheduler::rules::partition::PartitionPolicy;
use crate::scheduler::store::db::pool::Tx;

#[derive(Default)]
pub(super) struct TurnChanges {
    /// The partitions that may have been waiting for one of the changed runs.
    touched: BTreeSet<(i64, PartitionKey)>,
    added: Vec<TurnRow>,
    /// New turns whose time is set to the transaction's `now` when they are written.
    added_now: Vec<TurnRow>,
    releases: Vec<((i64, PartitionKey), LimitRelease)>,
}

impl TurnChanges {
    /// Call for a run that a rule has changed, before its claim is cleared from `row`.
    pub(super) fn note(&mut self, row: &RunRow, effect: &Effect) {
        let Some(key) = &row.run.partition else {
            return;
        };
        let partition = (row.job, key.clone());
        let turn = || TurnRow::of(row.job, &row.run, Timestamp::UNIX_EPOCH);
        match effect {
            Effect::Queue => {
                let end_hold = || (partition.clone(), LimitRelease::EndHold);
                self.releases.extend(row.run.is_forced.then(end_hold));
                self.added_now.extend(turn());
            }
            // The next run may outrank the partition's turn or be exempt from a pause: add a forced turn.
            Effect::End(_) | Effect::Delete if row.claim.is_none() => {
                self.added_now.extend(turn().map(|mut turn| {
                    turn.position.rank = Rank::Forced;
                    turn.position.starts.clear();
                    turn
                }));
            }
            _ => {}
        }
        self.touched.insert(partition);
    }

    pub(super) fn hold(&mut self, row: &RunRow, wait: Duration, now: Timestamp) {
        if let Some(mut turn) = TurnRow::of(row.job, &row.run, now) {
            turn.position.starts.clear();
            turn.position.load.hold(wait, now);
            turn.position.at = turn.position.load.matters_until(now).unwrap_or(now);
            self.added.push(turn);
        }
    }

    /// For a run that was claimed but never began: refunds its rate-limit charge and restores its turn.
    pub(super) fn give_back(&mut self, row: &RunRow, policy: PartitionPolicy, now: Timestamp) {
        let first_due = row.run.scheduled_at.min(now).max(Timestamp::UNIX_EPOCH);
        if let Some(turn) = TurnRow::of(row.job, &row.run, first_due) {
            let refund = row.claim.and_then(|claim| policy.refund(claim.since, now));
            (self.releases)
                .extend(refund.map(|it| ((row.job, turn.key.clone()), LimitRelease::Refund(it))));
            self.added.push(turn);
        }
    }

    pub(super) async fn write(mut self, tx: &mut Tx) -> Result {
        for (partition, release) in &self.releases {
            turn::release(tx, partition, release).await?;
        }
        (self.added_now.iter_mut()).for_each(|turn| turn.position.at = tx.now);
        self.added.append(&mut self.added_now);
        (self.added.iter()).for_each(|turn| turn.announce(&mut tx.log));
        turn::add(&mut **tx, self.added).await?;
        turn::wake(tx, self.touched).await
    }
}
