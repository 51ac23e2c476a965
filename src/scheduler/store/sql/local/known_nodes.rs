//! The cluster's nodes as this node last saw them, and when each may be considered dead.
//!
//! The deadlines use this process's monotonic clock, so a wall-clock step cannot make a live node
//! look dead.

use std::time::Duration;

use foldhash::HashMap;
use jiff::Timestamp;
use tokio::time::Instant;

/// A node's id, and its lease's `renewed_at` and `expires_at`.
pub(crate) type NodeRow = (i64, Timestamp, Timestamp);

#[derive(Default)]
pub(crate) struct KnownNodes {
    /// For each other node: its last renewal, and when it counts as dead unless it renews again.
    others: HashMap<i64, (Timestamp, Instant)>,
    /// Changes whenever a node has gone, or a declaration may have lost its last node.
    pub(crate) departures: Option<i64>,
}

impl KnownNodes {
    /// `now` is the database's time.
    pub(crate) fn update(&mut self, others: Vec<NodeRow>, now: Timestamp, seen: Instant) {
        let until =
            |from: Timestamp, to| Duration::try_from(from.duration_until(to)).unwrap_or_default();
        let judge = |(id, renewed_at, expires_at): NodeRow| {
            let lease = until(renewed_at, expires_at);
            let dead_at = match self.others.get(&id) {
                Some(&(before, dead_at)) if before == renewed_at => dead_at,
                Some(_) => seen + lease,
                // For a node first seen now, only the wall clock can say how long it has been silent.
                // In case that clock is wrong, the node still gets three heartbeats in which to renew.
                None => seen + until(now, expires_at).clamp(lease * 3 / 10, lease),
            };
            (id, (renewed_at, dead_at))
        };
        self.others = others.into_iter().map(judge).collect();
    }

    pub(crate) fn nodes(&self) -> usize {
        self.others.len() + 1
    }

    pub(crate) fn first_death(&self) -> Option<Instant> {
        self.others.values().map(|&(_, dead_at)| dead_at).min()
    }

    /// Removes and returns the dead nodes' ids, each with the last renewal that was seen.
    pub(crate) fn take_dead(&mut self, now: Instant) -> Vec<(i64, Timestamp)> {
        let dead = self.others.extract_if(|_, (_, dead_at)| *dead_at <= now);
        dead.map(|(id, (renewed_at, _))| (id, renewed_at)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_node_is_dead_a_lease_after_it_was_seen_to_renew_whatever_the_wall_clock_says() {
        // One sighting a second: the node's last renewal, and the database's time.
        for (sightings, dead_at) in [
            (&[(100, 101)][..], 9),
            (&[(100, 5000)], 3),
            (&[(100, 0)], 10),
            (&[(100, 101), (100, 5000)], 9),
            (&[(100, 101), (101, 5000), (101, 5001)], 11),
            (&[(100, 101), (50, 0)], 11),
        ] {
            let (mut known_nodes, start) = (KnownNodes::default(), Instant::now());
            let at = |second| Timestamp::constant(second, 0);
            for (second, &(renewed, now)) in (0..).zip(sightings) {
                let seen = start + Duration::from_secs(second);
                known_nodes.update(vec![(7, at(renewed), at(renewed + 10))], at(now), seen);
            }
            assert_eq!(
                known_nodes.first_death(),
                Some(start + Duration::from_secs(dead_at))
            );
        }
    }
}
