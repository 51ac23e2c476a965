//! The requests of one call.

use crate::scheduler::model::RunRequest;

/// Requests that are enqueued all or none.
pub(super) struct Call {
    pub(super) requests: Vec<RunRequest>,
    /// Encoded beforehand, since a transaction must not sit idle while a million are.
    pub(super) data: Vec<Option<String>>,
    /// Roughly its bytes in a statement.
    pub(super) size: usize,
}

impl Call {
    /// The size of what is worth one statement.
    pub(super) const MAX_SHARED: usize = 256 << 10;

    pub(super) fn new(requests: Vec<RunRequest>) -> Self {
        let data = Vec::from_iter(requests.iter().map(|it| it.input.encode()));
        let size = (requests.iter().zip(&data)).map(|(request, data)| {
            100 + 32 * request.after.len() + data.as_ref().map_or(0, String::len)
        });
        Self {
            size: size.sum(),
            requests,
            data,
        }
    }

    /// Whether what becomes of it depends on no other run.
    pub(super) fn is_independent(&self) -> bool {
        (self.requests.iter()).all(|it| it.unique.is_none() && it.after.is_empty())
    }
}
