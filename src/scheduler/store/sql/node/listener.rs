//! Being notified of other processes' changes at once.

use std::sync::Arc;

use crate::scheduler::store::sql::local::shared::SharedStore;
use crate::scheduler::store::sql::local::signals::WakeReason;

/// Polling finds whatever is missed here, so after a failure this just listens again.
pub(crate) async fn listen(shared: Arc<SharedStore>) {
    let SharedStore { lease, signals, .. } = &*shared;
    loop {
        let heard = shared.database.listen(|log| {
            signals.tell(log);
            signals.raise(WakeReason::Read);
        });
        _ = heard.await;
        tokio::time::sleep(lease.heartbeat()).await;
    }
}
