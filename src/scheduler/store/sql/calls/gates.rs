//! Gates in the database. A hold lasts until it is released or its node is gone.

use std::sync::Arc;
use std::time::Duration;

use jiff::Timestamp;

use crate::clock::wall::later;
use crate::scheduler::executor::gate::{Hold, Passage, Rule};
use crate::scheduler::model::Result;
use crate::scheduler::store::sql::db::link::failure;
use crate::scheduler::store::sql::db::pool::{Pool, Tx};
use crate::scheduler::store::sql::db::statement::sql;
use crate::scheduler::store::sql::local::releases::Place;
use crate::scheduler::store::sql::local::shared::Shared;

/// How late a node may be for the turn that is kept for it.
const LEEWAY: Duration = Duration::from_millis(100);

pub(crate) async fn try_gate(
    shared: &Shared,
    gate: &str,
    rule: Rule,
    retry_in: Duration,
) -> Result<Passage> {
    let Some(me) = shared.lease.current() else {
        return Ok(Passage::Wait(retry_in));
    };
    let mut tx = shared.pool.write().await?;
    let lock = sql("INSERT INTO hostling_gate (name) VALUES ($1)
        ON CONFLICT (name) DO UPDATE SET token = hostling_gate.token
        RETURNING token, full_at, next_node, kept_until");
    let state: Option<(i64, u64, Option<i64>, Option<Timestamp>)> = tx.one(lock.bind(gate)).await?;
    let (token, full_at, next_node, kept_until) =
        state.ok_or_else(|| failure("the gate could not be locked"))?;
    let token = token + 1;
    tx.read_clock().await?;
    if next_node.is_some_and(|node| node != me.node) && Some(tx.now) < kept_until {
        return Ok(Passage::Wait(retry_in));
    }

    let now = u64::try_from(tx.now.as_nanosecond()).unwrap_or_default();
    // What was used under a slower rate is owed only up to this one's burst.
    let full_at = rule
        .rate
        .map_or(full_at, |rate| rate.take_over(rate, full_at, now));
    let ready_at = rule.rate.map_or(0, |rate| rate.ready_at(full_at, 1));
    let wait = match Duration::from_nanos(ready_at.saturating_sub(now)) {
        Duration::ZERO => (!has_room(&mut tx, gate, rule).await?).then_some(retry_in),
        wait => Some(wait.min(retry_in)),
    };
    if let Some(wait) = wait {
        // Or a busy node would take each place again as soon as it had given it up.
        let keep = sql(
            "UPDATE hostling_gate SET next_node = $2, kept_until = $3, full_at = $4
            WHERE name = $1",
        );
        let until = later(tx.now, wait + LEEWAY);
        let keep = keep.bind(gate).bind(me.node).bind(until);
        tx.run(keep.bind(full_at as i64)).await?;
        tx.commit().await?;
        return Ok(Passage::Wait(wait));
    }

    let full_at = rule.rate.map_or(0, |rate| rate.charge(full_at, 1, now));
    let pass = sql(
        "UPDATE hostling_gate SET token = $2, full_at = $3, next_node = NULL
        WHERE name = $1",
    );
    tx.run(pass.bind(gate).bind(token).bind(full_at as i64))
        .await?;
    let guard = rule.limit.map(|_| shared.releases.guard(gate, me.node));
    if let Some(Place { node, number, .. }) = guard.as_ref().map(|guard| &guard.place) {
        let hold = sql("INSERT INTO hostling_hold (gate, node_id, number) VALUES ($1, $2, $3)");
        tx.run(hold.bind(gate).bind(*node).bind(*number)).await?;
    }
    tx.commit().await?;
    if me.lost.is_cancelled() || !shared.lease.is_held_as(me.node) {
        return Ok(Passage::Wait(retry_in));
    }
    Ok(Passage::Through(Hold {
        token: token.unsigned_abs(),
        lost: if guard.is_some() {
            me.lost
        } else {
            Default::default()
        },
        notice: shared.lease.notice(),
        _place: Some(Box::new(guard)),
    }))
}

async fn has_room(tx: &mut Tx, gate: &str, rule: Rule) -> Result<bool> {
    let Some(limit) = rule.limit else {
        return Ok(true);
    };
    let count = sql("SELECT count(*) FROM hostling_hold
        WHERE gate = $1 AND node_id IN (SELECT id FROM hostling_node)");
    Ok(tx.one(count.bind(gate)).await? < Some(limit))
}

/// Deletes the holds that this node has given up.
pub(crate) async fn release(shared: &Shared, pool: &Arc<Pool>) -> Result {
    let mut places = shared.releases.pending();
    if places.is_empty() {
        return Ok(());
    }
    places.sort_by(|a, b| (&a.gate, a.node).cmp(&(&b.gate, b.node)));
    let mut tx = pool.write().await?;
    for places in places.chunk_by(|a, b| (&a.gate, a.node) == (&b.gate, b.node)) {
        let Place { gate, node, .. } = &places[0];
        // Waits for a hold that is still being committed.
        let for_update = tx.dialect().for_update;
        let lock = sql(format!(
            "SELECT token FROM hostling_gate WHERE name = $1 {for_update}"
        ));
        tx.run(lock.bind(gate.as_str())).await?;
        let delete =
            sql("DELETE FROM hostling_hold WHERE gate = $1 AND node_id = $2 AND number IN $3");
        let numbers = places.iter().map(|place| place.number);
        tx.run(delete.bind(gate.as_str()).bind(*node).list(numbers))
            .await?;
    }
    tx.commit().await?;
    shared.releases.mark_deleted(places.len());
    Ok(())
}
