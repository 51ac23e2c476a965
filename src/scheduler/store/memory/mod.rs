//! The store of a process's own jobs: all of them, unless the host is given a database.
//!
//! `Book` is the whole state, as plain data and functions of a `Now`. `MemoryStore` puts it
//! behind a lock and a timer task.

mod book;
mod history;
mod listing;
mod roster;
mod runs;
pub(crate) mod shell;
mod slots;
mod ticks;
mod time;
mod timetable;
mod waiting;
