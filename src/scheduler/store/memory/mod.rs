//! The store of a process's own jobs: all of them, unless the host is given a database.
//!
//! `Book` is the whole state, as plain data and functions of a `Now`. `MemoryLedger` puts it
//! behind a lock for the runner, and `MemoryStore` adds the timer task and the scheduler's calls.

mod book;
mod failed;
mod history;
mod ledger;
mod listing;
mod roster;
mod runs;
pub(crate) mod shell;
mod slots;
mod ticks;
mod time;
mod timetable;
mod waiting;
