//! Gates in the database. A permit is a row of `hostling_hold`, and lasts until it is released
//! or its node is gone.

use std::sync::Arc;
use std::time::Duration;

use crate::clock::wall::later;
use crate::scheduler::executor::gate::{GateAnswer, GateLimits, GatePermit};
use crate::scheduler::model::Result;
use crate::scheduler::rules::limits::job_room;
use crate::scheduler::store::db::pool::Pool;
use crate::scheduler::store::db::statement::{insert, sql};
use crate::scheduler::store::sql::local::releases::PermitKey;
use crate::scheduler::store::sql::local::shared::Shared;

/// A refused node keeps its position in the queue until its next try is this late.
const LEEWAY: Duration = Duration::from_millis(100);

pub(crate) async fn try_gate(
    shared: &Shared,
    gate: &str,
    limits: GateLimits,
    callers: usize,
    retry_in: Duration,
) -> Result<GateAnswer<Vec<GatePermit>>> {
    let Some(me) = shared.lease.current() else {
        return Ok(GateAnswer::Wait(retry_in));
    };
    let mut tx = shared.pool.quick().await?;
    tx.write().await?;
    let lock = sql("INSERT INTO hostling_gate (name) VALUES ($1)
        ON CONFLICT (name) DO UPDATE SET token = hostling_gate.token
        RETURNING token, full_at, next_node, kept_until");
    let count = sql("SELECT count(*) FROM hostling_hold
        WHERE gate = $1 AND node_id IN (SELECT id FROM hostling_node)");
    let state = tx.queue(lock.bind(gate)).await?;
    let held = tx.queue(count.bind(limits.limit.map(|_| gate))).await?;
    tx.read_clock().await?;
    let (token, full_at, next_node, kept_until): (u64, u64, Option<i64>, _) = state.row()?;
    if next_node.is_some_and(|node| node != me.node) && Some(tx.now) < kept_until {
        return Ok(GateAnswer::Wait(retry_in));
    }

    let now = u64::try_from(tx.now.as_nanosecond()).unwrap_or_default();
    // What was used under a slower rate is owed only up to this one's burst.
    let full_at = limits
        .rate
        .map_or(full_at, |rate| rate.take_over(rate, full_at, now));
    let room = callers.min(job_room(limits.limit, held.row()?));
    let ready_at = |count| limits.rate.map_or(0, |rate| rate.ready_at(full_at, count));
    let passing = (1..=room as u64)
        .take_while(|&count| ready_at(count) <= now)
        .count() as u64;
    if passing == 0 {
        let wait = match Duration::from_nanos(ready_at(1).saturating_sub(now)) {
            Duration::ZERO => retry_in,
            wait => wait.min(retry_in),
        };
        // Or a busy node would take each permit again as soon as it had given it up.
        let keep = sql(
            "UPDATE hostling_gate SET next_node = $2, kept_until = $3, full_at = $4
            WHERE name = $1",
        );
        let until = later(tx.now, wait + LEEWAY);
        let keep = keep.bind(gate).bind(me.node).bind(until);
        tx.queue(keep.bind(full_at as i64)).await?;
        tx.commit().await?;
        return Ok(GateAnswer::Wait(wait));
    }

    let full_at = limits
        .rate
        .map_or(0, |rate| rate.charge(full_at, passing, now));
    let pass = sql(
        "UPDATE hostling_gate SET token = $2, full_at = $3, next_node = NULL
        WHERE name = $1",
    );
    let pass = pass.bind(gate).bind((token + passing) as i64);
    tx.queue(pass.bind(full_at as i64)).await?;
    let guard = |_| limits.limit.map(|_| shared.releases.guard(gate, me.node));
    let guards = Vec::from_iter((0..passing).map(guard));
    let keys = Vec::from_iter(guards.iter().flatten().map(|guard| &guard.key));
    let rows = insert("hostling_hold", &keys)
        .column("gate", |_| gate)
        .column("node_id", |key| key.node)
        .column("number", |key| key.number);
    tx.queue_batch(rows.plain()).await?;
    tx.commit().await?;
    if me.lost.is_cancelled() || !shared.lease.is_held_as(me.node) {
        return Ok(GateAnswer::Wait(retry_in));
    }
    let permit = |(token, guard): (u64, Option<_>)| GatePermit {
        token,
        lost: guard.as_ref().map(|_| me.lost.clone()).unwrap_or_default(),
        notice: shared.lease.notice(),
        _guard: Some(Box::new(guard)),
    };
    Ok(GateAnswer::Admitted(
        (token + 1..).zip(guards).map(permit).collect(),
    ))
}

/// Deletes the permits that this node has given up.
pub(crate) async fn release(shared: &Shared, pool: &Arc<Pool>) -> Result {
    let mut keys = shared.releases.pending();
    if keys.is_empty() {
        return Ok(());
    }
    keys.sort_by(|a, b| (&a.gate, a.node).cmp(&(&b.gate, b.node)));
    let mut tx = pool.quick().await?;
    tx.write().await?;
    for keys in keys.chunk_by(|a, b| (&a.gate, a.node) == (&b.gate, b.node)) {
        let PermitKey { gate, node, .. } = &keys[0];
        // Waits for a permit that is still being committed.
        let for_update = tx.dialect().for_update;
        let lock = sql(format!(
            "SELECT token FROM hostling_gate WHERE name = $1 {for_update}"
        ));
        tx.queue(lock.bind(gate.as_str())).await?;
        let delete =
            sql("DELETE FROM hostling_hold WHERE gate = $1 AND node_id = $2 AND number IN $3");
        let numbers = keys.iter().map(|key| key.number);
        tx.queue(delete.bind(gate.as_str()).bind(*node).list(numbers))
            .await?;
    }
    tx.commit().await?;
    shared.releases.mark_deleted(keys.len());
    Ok(())
}
