//! The harness that every area's benchmark uses.
//!
//! ```no_run
//! use hostling_benches::{Bench, Row};
//!
//! # fn our_herd() -> [f64; 2] { [9.0, 0.2] }
//! # fn task_herd() -> [f64; 2] { [127.0, 1.9] }
//! let bench = Bench::from_args();
//! bench
//!     .rows([Row::lower("herd-p99", "ms"), Row::lower("herd-cpu", "µs")])
//!     .ours(our_herd)
//!     .peer("task per schedule", task_herd)
//!     .skipped("Quartz")
//!     .run();
//! bench.row(Row::higher("insert", "M/s")).ours(|| 12.0).run();
//! ```
//!
//! Every sample is taken in a fresh copy of the process, so that no contender inherits another's
//! heap, threads or timers. That copy runs `main` again: keep all set-up inside the closures.
//!
//! The arguments are `[--json] [--runs N] [--quick] [ROW...]`. `--quick` takes one sample of ours
//! and leaves out the peers. To profile one contender, take a single sample
//! in the foreground with `BENCH_SAMPLE=ROW/CONTENDER`, as in `BENCH_SAMPLE=herd-p99/ours`.

mod bench;
pub mod database;
pub mod external;
pub mod jobs;
mod measure;
pub mod proxy;
pub mod queue;
mod report;

pub use bench::{Bench, Contest, Figures};
pub use measure::{
    bytes_per_item, cpu_time, installed, nanos_per_call, percentile, resident_bytes,
    resident_bytes_of,
};
pub use report::Row;
