//! The requests of one call.

use crate::scheduler::model::RunRequest;

/// Requests that are enqueued all or none.
pub(super) struct EnqueueCall {
    pub(super) requests: Vec<RunRequest>,
    /// Roughly how many bytes the requests take in a statement.
    pub(super) size: usize,
}

impl EnqueueCall {
    /// The most bytes of calls to combine in one statement.
    pub(super) const MAX_SHARED: usize = 256 << 10;

    pub(super) fn new(requests: Vec<RunRequest>) -> Self {
        let size = requests.iter().map(|request| {
            100 + 32 * request.after.len() + request.encoded_input.as_deref().map_or(0, str::len)
        });
        Self {
            size: size.sum(),
            requests,
        }
    }

    /// Whether no request has a unique key or a dependency, so that no other run affects the result.
    pub(super) fn is_independent(&self) -> bool {
        (self.requests.iter()).all(|it| it.unique.is_none() && it.after.is_empty())
    }
}
