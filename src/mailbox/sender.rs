//! Which services wait for which others: for room in their mailboxes, or for their replies.

use std::sync::Arc;

use parking_lot::Mutex;
use tokio::sync::Notify;

/// A mailbox's service, as a node in the graph of which services wait for which.
#[derive(Default)]
pub(super) struct Sender {
    waits_for: Mutex<Vec<Arc<Sender>>>,
    /// Notified when a new wait may have completed a cycle through this service.
    recheck: Notify,
}

/// Records that `sender` waits for `receiver`, until it is dropped.
pub(super) struct Wait {
    sender: Arc<Sender>,
    receiver: Arc<Sender>,
}

impl Sender {
    pub(super) fn wait_for(self: Arc<Self>, receiver: &Arc<Self>) -> Wait {
        // Recorded first, so that if two waits complete a cycle at once, at least one sees it.
        self.waits_for.lock().push(receiver.clone());
        Wait {
            sender: self,
            receiver: receiver.clone(),
        }
    }
}

impl Wait {
    /// Ends once the receiver is itself waiting for the sender, directly or through others.
    pub(super) async fn becomes_circle(&self) {
        loop {
            let recheck = self.sender.recheck.notified();
            if self.circle().is_some() {
                return;
            }
            recheck.await;
        }
    }

    /// For a wait that cannot be given up. If it completes a cycle, the other waits in it check again.
    pub(super) fn announce(&self) {
        let others = self.circle().into_iter().flatten();
        others.for_each(|it| it.recheck.notify_waiters());
    }

    /// The receiver and every service that it waits for, transitively, if the sender is among them.
    fn circle(&self) -> Option<Vec<Arc<Sender>>> {
        let has = |all: &[Arc<Sender>], one| all.iter().any(|it| Arc::as_ptr(it) == one);
        let (mut reached, mut next) = (vec![self.receiver.clone()], 0);
        while let Some(service) = reached.get(next) {
            let others = service.waits_for.lock().clone();
            for other in others {
                if !has(&reached, Arc::as_ptr(&other)) {
                    reached.push(other);
                }
            }
            next += 1;
        }
        has(&reached, Arc::as_ptr(&self.sender)).then_some(reached)
    }
}

impl Drop for Wait {
    fn drop(&mut self) {
        let mut waits = self.sender.waits_for.lock();
        if let Some(own) = waits.iter().position(|it| Arc::ptr_eq(it, &self.receiver)) {
            waits.swap_remove(own);
        }
    }
}
