//! Instruments: time, CPU, memory and percentiles.

use std::hint::black_box;
use std::time::{Duration, Instant};
use std::{env, fs, process};

use rustix::time::{ClockId, clock_gettime};

/// The nearest-rank percentile (0 to 100) of `values`, which are reordered.
pub fn percentile(values: &mut [f64], percent: f64) -> f64 {
    assert!(!values.is_empty(), "a percentile needs at least one value");
    let rank = (percent / 100.0 * values.len() as f64).ceil() as usize;
    *values
        .select_nth_unstable_by(rank.clamp(1, values.len()) - 1, f64::total_cmp)
        .1
}

/// The CPU time, user and system, that all threads of this process have used so far.
pub fn cpu_time() -> Duration {
    clock_gettime(ClockId::ProcessCPUTime)
        .try_into()
        .expect("CPU time is not negative")
}

/// The mean time of `call(0)` to `call(calls - 1)`, after a tenth as many calls to warm up.
pub fn nanos_per_call<T>(calls: usize, mut call: impl FnMut(usize) -> T) -> f64 {
    let mut time = |calls| {
        let start = Instant::now();
        for index in 0..calls {
            black_box(call(black_box(index)));
        }
        start.elapsed()
    };
    time(calls / 10);
    time(calls).as_nanos() as f64 / calls as f64
}

/// This process's resident memory. Linux only.
pub fn resident_bytes() -> usize {
    resident_bytes_of(process::id())
}

/// Any process's resident memory. Linux only.
pub fn resident_bytes_of(pid: u32) -> usize {
    let statm =
        fs::read_to_string(format!("/proc/{pid}/statm")).expect("memory is measured through /proc");
    let pages = statm
        .split(' ')
        .nth(1)
        .and_then(|pages| pages.parse::<usize>().ok());
    pages.expect("statm's second field counts resident pages") * rustix::param::page_size()
}

/// How far resident memory has grown since it was `before`, for each of `items`.
///
/// This counts the allocator's overhead too. It is sound because each sample has a fresh process.
pub fn bytes_per_item(before: usize, items: usize) -> f64 {
    resident_bytes().saturating_sub(before) as f64 / items as f64
}

/// Whether `program` is on the `PATH`.
pub fn installed(program: &str) -> bool {
    let path = env::var_os("PATH").unwrap_or_default();
    env::split_paths(&path).any(|folder| folder.join(program).is_file())
}
