//! The workloads of the area `queue`, and what they ask of a contender.
//!
//! They are in the library because a peer with an older sqlx has to be a package of its own.

mod job;
mod route;
mod workloads;

pub use job::{RUN_TIME, job};
pub use route::{Route, far, near, round_trip};
pub use workloads::{PLACES, busy, busy_share, finish, idle, pinned, pinned_runs, steady};

/// How many connections a peer's callers share.
pub const CALLER_CONNECTIONS: u32 = 32;

/// Holds a snapshot as `pg_dump` does, until the connection is closed.
pub const TAKE_SNAPSHOT: &str = "BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1";

/// What is about to be asked of a queue, so that a peer can be tuned for it.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Load {
    /// Many callers enqueue one run at a time.
    Steady,
    /// One run now and then.
    Idle,
    /// A backlog of runs that take time. At most [`PLACES`] may run at once.
    Busy,
    /// Large batches, and then one run now and then.
    Batches,
}

/// A worker that runs [`job`], and a client that shares nothing with it but the database.
pub trait Queue: Sized + Send + Sync + 'static {
    /// Creates the tables and starts the worker.
    fn start(route: &Route, load: Load) -> impl Future<Output = Self>;

    /// Enqueues one run, with its number as data, and returns once that is committed.
    fn enqueue(&self, number: usize) -> impl Future<Output = ()> + Send;

    /// Enqueues that many in the fastest way.
    fn enqueue_many(&self, runs: usize) -> impl Future<Output = ()>;

    /// Zero once every run's ending is committed. It asks over [`Route::direct`].
    fn unfinished(&self) -> impl Future<Output = i64>;
}
