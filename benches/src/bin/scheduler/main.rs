//! The scheduler beside a task for each schedule, and beside tokio-cron-scheduler.

mod by_hand;
mod library;
mod ours;
mod probe;

use hostling_benches::{Bench, Row};

use probe::{Herd, Work};

const SCHEDULES: usize = 100_000;
const BY_HAND: &str = "task per schedule";
const LIBRARY: &str = "tokio-cron-scheduler";

fn main() {
    let bench = Bench::from_args();
    let daily = |count| {
        move || {
            (0..count)
                .map(|n| format!("0 {} {} * * *", n % 60, n / 60 % 24))
                .collect::<Vec<_>>()
        }
    };
    let usual = daily(SCHEDULES);
    bench
        .rows([
            Row::lower("register", "ms").against(LIBRARY),
            Row::lower("schedule-bytes", "B"),
        ])
        .ours(|| run(ours::register(usual())))
        .peer(LIBRARY, || run(library::register(usual())))
        .peer(BY_HAND, || run(by_hand::register(usual())))
        .run();
    bench
        .row(Row::lower("single-p99", "ms"))
        .ours(|| run(ours::single()))
        .peer(BY_HAND, || run(by_hand::single()))
        .run();

    let herd = |count, work| move || Herd::new(count, work);
    for (rows, herd) in [
        (["herd-p99", "herd-cpu"], herd(SCHEDULES, Work::None)),
        (
            ["herd-sleep-p99", "herd-sleep-cpu"],
            herd(SCHEDULES, Work::Sleep),
        ),
        (
            ["small-herd-p99", "small-herd-cpu"],
            herd(1_000, Work::None),
        ),
    ] {
        bench
            .rows([Row::lower(rows[0], "ms"), Row::lower(rows[1], "µs")])
            .ours(|| run(ours::herd(herd())))
            .peer(BY_HAND, || run(by_hand::herd(herd())))
            .run();
    }

    // Every second of the day: hardly any two schedules can share anything.
    let distinct = || {
        (0..SCHEDULES)
            .map(|n| format!("{} {} {} * * *", n % 60, n / 60 % 60, n / 3600 % 24))
            .collect()
    };
    bench
        .rows([
            Row::lower("distinct-register", "ms"),
            Row::lower("distinct-bytes", "B"),
        ])
        .ours(|| run(ours::register(distinct())))
        .peer(BY_HAND, || run(by_hand::register(distinct())))
        .run();
    let million = daily(10 * SCHEDULES);
    bench
        .rows([
            Row::lower("million-register", "ms"),
            Row::lower("million-bytes", "B"),
        ])
        .ours(|| run(ours::register(million())))
        .peer(BY_HAND, || run(by_hand::register(million())))
        .run();

    bench
        .row(Row::lower("idle-cpu", "%"))
        .ours(|| run(ours::idle(10 * SCHEDULES)))
        .run();
    bench
        .row(Row::lower("drift", "ms"))
        .ours(|| run(ours::drift()))
        .run();
    bench
        .row(Row::lower("simulated-year", "ms"))
        .ours(ours::simulated_year)
        .run();
    for (rows, jobs) in [
        (
            ["list-page", "list-search", "list-all", "history"],
            SCHEDULES,
        ),
        (
            [
                "million-page",
                "million-search",
                "million-all",
                "million-history",
            ],
            10 * SCHEDULES,
        ),
    ] {
        bench
            .rows(rows.map(|row| Row::lower(row, "ms")))
            .ours(|| run(ours::look_up(jobs)))
            .run();
    }
}

/// Leaves the runtime as it is, since tearing down a herd is not what is measured.
fn run<T>(work: impl Future<Output = T>) -> T {
    let runtime = Box::leak(Box::new(tokio::runtime::Runtime::new().unwrap()));
    runtime.block_on(work)
}
