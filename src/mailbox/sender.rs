//! Which services wait for room in which others' mailboxes.

use std::sync::Arc;

use parking_lot::Mutex;

/// A mailbox's service, as one that sends to other mailboxes.
#[derive(Default)]
pub(super) struct Sender {
    waits_for: Mutex<Vec<Arc<Sender>>>,
}

/// Counts as a wait until it is dropped.
pub(super) struct Wait {
    sender: Arc<Sender>,
    receiver: Arc<Sender>,
}

impl Sender {
    /// `None` if `receiver` is itself waiting for this service, directly or through others, and so
    /// would never make room.
    pub(super) fn wait_for(self: Arc<Self>, receiver: &Arc<Self>) -> Option<Wait> {
        // Noted first, so that of two that close a circle at once, at least one sees it.
        self.waits_for.lock().push(receiver.clone());
        let wait = Wait {
            sender: self,
            receiver: receiver.clone(),
        };
        let (mut reached, mut next) = (vec![receiver.clone()], 0);
        while let Some(service) = reached.get(next) {
            if Arc::ptr_eq(service, &wait.sender) {
                return None;
            }
            let others = service.waits_for.lock().clone();
            for other in others {
                if !reached.iter().any(|it| Arc::ptr_eq(it, &other)) {
                    reached.push(other);
                }
            }
            next += 1;
        }
        Some(wait)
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
