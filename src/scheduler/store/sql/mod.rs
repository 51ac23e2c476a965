//! One store over SQLite and PostgreSQL.
//!
//! Imports run one way: `node` (what a started host does in the background), `calls` (the
//! scheduler's API), `local` (what this process holds), `tables` (rows).
//!
//! The rules that keep the store correct with any number of processes:
//!
//! 1. Whatever changes a job, its triggers or its existing runs first locks the job's row.
//!    A transaction takes those locks at once and in order, so there are no deadlocks. A user's
//!    transaction takes none, so it holds up no run while it is open.
//! 2. A trigger is read again under that lock, and is advanced in the transaction that inserts its
//!    run. So each tick has one run.
//! 3. A claimed run records its node. An ending counts only while the run still names that node, or
//!    is unchanged since it was found lost. A node that lost its lease gets a new id, so it cannot
//!    finish a run that another node has claimed.
//! 4. A node takes one step at a time, and claims nothing until the endings that it has collected are
//!    committed. So a step whose commit was interrupted can safely be repeated.

mod calls;
mod local;
mod node;
mod store;
mod tables;
