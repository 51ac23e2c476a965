//! The store of a process's own jobs: all of them, unless the host is given a database.
//!
//! `MemoryState` is plain data, which the other modules change at a `Now` that is passed in.
//! `MemoryStore` puts it behind a lock, and adds the timer task.

mod allocation_pool;
mod by_name;
mod dependencies;
mod enqueue;
mod entry;
mod finished;
mod history;
mod jobs;
mod listing;
mod partition_turns;
mod partitions;
mod registry;
mod relations;
mod runs;
mod series;
mod sets;
mod state;
pub(crate) mod store;
mod ticks;
mod time;
mod timetable;
mod unfinished;
