//! The database stores, beside other durable queues.
//!
//! Each PostgreSQL sample gets a fresh server from `scripts/postgres`, with its default settings, so
//! `fsync` is on. For graphile-worker, run `npm install` in `benches/peers/store` first.

mod apalis_peer;
mod graphile;
mod ours;
mod river;

use hostling_benches::database::{on_postgres, on_sqlite};
use hostling_benches::{Bench, Row};
use ours::Crowd;

/// Each carries its number as data.
const RUNS: usize = 50_000;

fn main() {
    let bench = Bench::from_args();
    let [drain, enqueue] = ["pg-drain", "pg-enqueue"].map(|name| Row::higher(name, "/s"));
    bench
        .rows([drain, enqueue])
        .ours(|| on_postgres(ours::throughput))
        .peer("apalis", || on_postgres(apalis_peer::throughput))
        .peer("riverqueue", || on_postgres(river::on_postgres))
        .peer_if(graphile::is_ready(), "graphile-worker", || {
            on_postgres(async |url| graphile::run(url, "throughput"))
        })
        .run();
    bench
        .row(Row::lower("pg-latency-p99", "ms"))
        .ours(|| on_postgres(ours::latency))
        .peer("apalis", || on_postgres(apalis_peer::latency))
        .peer_if(graphile::is_ready(), "graphile-worker", || {
            on_postgres(async |url| graphile::run::<1>(url, "latency"))
        })
        .run();
    bench
        .row(Row::higher("sqlite-drain", "/s"))
        .ours(|| on_sqlite(ours::throughput)[0])
        .peer("riverqueue", || on_sqlite(river::on_sqlite)[0])
        .run();

    // The rest have no peer. They show what size does to the store.
    let (rate, time) = (
        |name| Row::higher(name, "/s"),
        |name| Row::lower(name, "ms"),
    );
    bench
        .rows([
            rate("pg-drain-1m"),
            time("pg-overview-1m"),
            time("pg-page-1m"),
        ])
        .ours(|| on_postgres(ours::long_queue))
        .run();
    bench
        .rows([
            rate("sqlite-drain-1m"),
            time("sqlite-overview-1m"),
            time("sqlite-page-1m"),
        ])
        .ours(|| on_sqlite(ours::long_queue))
        .run();
    bench
        .rows([
            rate("pg-drain-100k"),
            time("pg-declare"),
            time("pg-redeclare"),
            time("pg-search"),
        ])
        .ours(|| on_postgres(ours::many_jobs))
        .run();
    bench
        .rows([
            rate("sqlite-drain-100k"),
            time("sqlite-declare"),
            time("sqlite-redeclare"),
            time("sqlite-search"),
        ])
        .ours(|| on_sqlite(ours::many_jobs))
        .run();
    for (name, crowd) in [
        ("pg-drain-3-nodes", Crowd::Nodes),
        ("pg-drain-1000-jobs", Crowd::Jobs),
        ("pg-ticks", Crowd::Ticks),
        ("pg-enqueue-singly", Crowd::Callers),
    ] {
        let row = bench.row(Row::higher(name, "/s"));
        row.ours(|| on_postgres(async |url| ours::crowded(url, crowd).await))
            .run();
    }
}
