//! One store over SQLite and PostgreSQL.
//!
//! `db` hides how the two differ, `tables` reads and writes rows, `calls` serves the scheduler's
//! API, and `node` is what a started host does in the background.
//!
//! The rules that keep any number of processes right:
//!
//! 1. Whatever changes a job, its triggers, or runs that it has already, first locks the job's row.
//!    A transaction takes those locks at once and in order, so there are no deadlocks. Enqueueing
//!    takes none, so a user's open transaction holds up nobody.
//! 2. A trigger is read again under that lock, and moves on in the transaction that inserts its
//!    run. So a tick has one run.
//! 3. A claimed run is in its node's lane, and is acknowledged by deleting it from there. A node
//!    that lost its lease gets a new id, so it cannot acknowledge what was taken over.
//! 4. A node takes one step at a time, and claims nothing until the endings it has taken up are
//!    committed. So a step whose commit was cut off can safely be repeated.

mod calls;
pub(crate) mod db;
mod node;
mod shared;
mod store;
mod tables;
