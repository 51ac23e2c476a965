//! Rows of `hostling_gate`, which are only locked, and of `hostling_gate_state`.
//!
//! Each write increments the state's version. So the latest version is quick to find, even while an old
//! snapshot keeps every dead one.

use std::collections::BTreeMap;

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::codec::{decode, encode};
use crate::scheduler::model::Result;
use crate::scheduler::store::db::error::failure;
use crate::scheduler::store::db::pool::Tx;
use crate::scheduler::store::db::statement::sql;

#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct GateState {
    #[serde(skip)]
    version: i64,
    /// The token of the last permit that was granted.
    pub(crate) token: u64,
    /// When the rate limit's bucket will be full again, in nanoseconds.
    pub(crate) full_at: u64,
    /// A node that was refused, and the time until which the next permit is reserved for it.
    pub(crate) kept_for: Option<(i64, Timestamp)>,
    /// How many permits each node has.
    pub(crate) permits: BTreeMap<i64, usize>,
}

/// Locks the gate, then reads the clock and the gate's state. Drops the permits of removed nodes.
pub(crate) async fn lock(tx: &mut Tx, gate: &str) -> Result<GateState> {
    tx.write().await?;
    // An update that changes no row still locks it.
    let lock = sql("INSERT INTO hostling_gate VALUES ($1)
        ON CONFLICT (name) DO UPDATE SET name = excluded.name WHERE false");
    tx.queue(lock.bind(gate)).await?;
    let last = sql(
        "SELECT version, state FROM hostling_gate_state WHERE name = $1 ORDER BY version DESC LIMIT 1",
    );
    let last = tx.queue(last.bind(gate)).await?;
    let nodes = tx.queue(sql("SELECT id FROM hostling_node")).await?;
    tx.read_clock().await?;
    let Some((version, state)) = last.rows::<(i64, String)>()?.pop() else {
        return Ok(GateState::default());
    };
    let unreadable = |error| failure(format!("the state of {gate:?} cannot be read: {error}"));
    let mut state: GateState = decode(&state).map_err(unreadable)?;
    let nodes = nodes.rows::<i64>()?;
    state.permits.retain(|node, _| nodes.contains(node));
    Ok(GateState { version, ..state })
}

/// Queues the statement that stores the state of a gate that is locked.
pub(crate) async fn save(tx: &mut Tx, gate: &str, state: &GateState) -> Result {
    let save = sql(
        "INSERT INTO hostling_gate_state VALUES ($1, $2, $3) ON CONFLICT (name, version)
        DO UPDATE SET version = excluded.version + 1, state = excluded.state",
    );
    let save = save.bind(gate).bind(state.version).bind(encode(state));
    tx.queue(save).await.map(drop)
}
