//! One store over SQLite and PostgreSQL.
//!
//! Imports run one way: `node` (what a started host does in the background), `calls` (the
//! scheduler's API), `local` (what this process holds), `tables` (rows).
//!
//! What keeps any number of processes right:
//!
//! 1. Whatever changes a job, its triggers, or runs that it has already, first locks the job's row.
//!    A transaction takes those locks at once and in order, so there are no deadlocks. A user's
//!    transaction takes none, so it holds up no run while it is open.
//! 2. A trigger is read again under that lock, and moves on in the transaction that inserts its
//!    run. So a tick has one run.
//! 3. A claimed run names its node, and an ending counts only while it does, or while the run is
//!    as its loss left it. A node that lost its lease gets a new id, so it cannot finish what another
//!    has claimed.
//! 4. A node takes one step at a time, and claims nothing until the endings it has taken up are
//!    committed. So a step whose commit was cut off can safely be repeated.

mod calls;
mod local;
mod node;
mod store;
mod tables;
