//! Says in the log which services a slow start or stop is waiting for.

use std::time::Duration;

use super::error::Phase;
use super::graph::Graph;

const INTERVAL: Duration = Duration::from_secs(5);
const MOST_NAMES: usize = 10;

/// Awaits `calls`, and meanwhile logs those that are in flight.
pub(super) async fn log_while<T>(graph: &Graph, phase: Phase, calls: impl Future<Output = T>) -> T {
    let reminders = async {
        for waited in (1..).map(|round| INTERVAL * round) {
            tokio::time::sleep(INTERVAL).await;
            let mut slow = graph.items().filter(|node| node.is_awaited(phase));
            let names = Vec::from_iter(slow.by_ref().take(MOST_NAMES).map(|node| node.name()));
            let services = match slow.count() {
                0 => names.join(", "),
                more => format!("{} and {more} more", names.join(", ")),
            };
            if !names.is_empty() {
                tracing::warn!(parent: None, services, %phase, ?waited, "still waiting");
            }
        }
        std::future::pending().await
    };
    tokio::select! {
        biased;
        result = calls => result,
        // Only if warnings are logged: a needless timer would make paused time jump in a user's test.
        never = reminders, if tracing::enabled!(tracing::Level::WARN) => never,
    }
}
