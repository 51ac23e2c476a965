//! Gates in the database. A permit lasts until it is released or its node is gone.

use std::sync::Arc;
use std::time::Duration;

use crate::clock::wall::later;
use crate::scheduler::executor::gate::{GateAnswer, GateLimits, GatePermit};
use crate::scheduler::model::Result;
use crate::scheduler::rules::limits::job_room;
use crate::scheduler::store::db::pool::Pool;
use crate::scheduler::store::sql::local::shared::SharedStore;
use crate::scheduler::store::sql::tables::gate;

/// A refused node keeps its place in line until its next try is overdue by this much.
const LEEWAY: Duration = Duration::from_millis(100);

pub(crate) async fn try_gate(
    shared: &SharedStore,
    name: &str,
    limits: GateLimits,
    callers: usize,
    retry_in: Duration,
) -> Result<GateAnswer<Vec<GatePermit>>> {
    let Some(me) = shared.lease.current() else {
        return Ok(GateAnswer::Wait(retry_in));
    };
    let mut tx = shared.pool.quick().await?;
    let mut state = gate::lock(&mut tx, name).await?;
    if (state.kept_for).is_some_and(|(node, until)| node != me.node && tx.now < until) {
        return Ok(GateAnswer::Wait(retry_in));
    }

    let now = u64::try_from(tx.now.as_nanosecond()).unwrap_or_default();
    // Usage that was charged under a slower rate counts only up to the current rate's burst.
    let full_at = (limits.rate).map_or(state.full_at, |rate| {
        rate.take_over(rate, state.full_at, now)
    });
    let holder = (name.to_owned(), me.node);
    state.permits.insert(me.node, shared.permits.held(&holder));
    let room = callers.min(job_room(limits.limit, state.permits.values().sum()));
    let ready_at = |count| limits.rate.map_or(0, |rate| rate.ready_at(full_at, count));
    let passing = (1..=room as u64)
        .take_while(|&count| ready_at(count) <= now)
        .count() as u64;
    if passing == 0 {
        let wait = match Duration::from_nanos(ready_at(1).saturating_sub(now)) {
            Duration::ZERO => retry_in,
            wait => wait.min(retry_in),
        };
        // Reserve the gate for this node, or a busy node would retake each permit as soon as it
        // released it.
        state.kept_for = Some((me.node, later(tx.now, wait + LEEWAY)));
        state.full_at = full_at;
        gate::save(&mut tx, name, &state).await?;
        tx.commit().await?;
        return Ok(GateAnswer::Wait(wait));
    }

    let guard = |_| limits.limit.map(|_| shared.permits.guard(&holder));
    let (first_token, guards) = (state.token + 1, Vec::from_iter((0..passing).map(guard)));
    state.permits.insert(me.node, shared.permits.held(&holder));
    (state.token, state.kept_for) = (state.token + passing, None);
    state.full_at = (limits.rate).map_or(0, |rate| rate.charge(full_at, passing, now));
    gate::save(&mut tx, name, &state).await?;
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
        (first_token..).zip(guards).map(permit).collect(),
    ))
}

/// Tells the database of the permits that this node has given up.
pub(crate) async fn release(shared: &SharedStore, pool: &Arc<Pool>) -> Result {
    for (holder, released) in shared.permits.unwritten() {
        let (mut tx, (name, node)) = (pool.quick().await?, &holder);
        let mut state = gate::lock(&mut tx, name).await?;
        state.permits.insert(*node, shared.permits.held(&holder));
        gate::save(&mut tx, name, &state).await?;
        tx.commit().await?;
        shared.permits.mark_written(holder, released);
    }
    Ok(())
}
