//! PostgreSQL at a distance, under an old snapshot and with many nodes, beside other durable queues.
//!
//! Each sample gets a fresh server from `scripts/postgres`. A far one is behind a proxy that adds a
//! round trip of 2 ms, or of `BENCH_RTT_MS`. `BENCH_PINNED_RUNS` sets how many runs pass through
//! under the old snapshot.
//!
//! For graphile-worker, run `npm install` in `benches/peers/queue` first. It asks for Node.js 22.

mod apalis_peer;
mod contest;
mod no_peer;
mod ours;
mod pool;
mod programs;
mod related;
mod river;
mod snapshot;

use contest::{Busy, Idle, Pinned, Place, Steady, compare};
use hostling::sqlx::{Connection, PgConnection};
use hostling::throttle::{Limits, Rate};
use hostling_benches::database::on_sqlite;
use hostling_benches::jobs::millis;
use hostling_benches::queue::{Route, far, near, steady};
use hostling_benches::{Bench, Row, percentile};
use ours::Ours;

const fn rate(name: &'static str) -> Row {
    Row::higher(name, "/s")
}

const fn time(name: &'static str) -> Row {
    Row::lower(name, "ms")
}

fn main() {
    let bench = Bench::from_args();
    against_peers(&bench);
    without_peers(&bench);
    related_runs(&bench);
    under_an_old_snapshot(&bench);
}

fn against_peers(bench: &Bench) {
    compare::<_, Steady>(bench.row(rate("far-steady")), Place::Far);
    compare::<_, Steady>(bench.row(rate("near-steady")), Place::Near);
    compare::<_, Idle>(
        bench.rows([time("far-start"), time("far-enqueue")]),
        Place::Far,
    );
    compare::<_, Busy>(bench.row(Row::higher("far-busy", "")), Place::Far);
    let rows = [
        rate("pinned-drain"),
        time("pinned-start"),
        time("unpinned-start"),
    ];
    compare::<_, Pinned>(bench.rows(rows), Place::Near);
}

/// Where one of these has a peer, it is hostling in easier circumstances.
fn without_peers(bench: &Bench) {
    bench
        .row(rate("sqlite-steady"))
        .ours(|| on_sqlite(async |url| steady::<Ours>(&Route::without_proxy(url)).await))
        .run();
    bench
        .row(time("ten-nodes"))
        .ours(|| far(async |route| no_peer::burst(route, 10).await))
        .peer("one node", || {
            far(async |route| no_peer::burst(route, 1).await)
        })
        .run();
    bench
        .row(time("one-node"))
        .ours(|| far(async |route| no_peer::burst(route, 1).await))
        .run();
    bench
        .row(rate("limited-job"))
        .ours(|| far(no_peer::limited_job))
        .run();
    for (name, limits) in [
        (
            "throttle-rate",
            Limits::new().rate(Rate::per_second(1_000_000)),
        ),
        ("throttle-places", Limits::new().max_concurrency(100)),
    ] {
        let starts = async |route: &Route| no_peer::throttle_starts(route, limits).await;
        bench.row(rate(name)).ours(|| far(starts)).run();
    }
    bench
        .row(Row::lower("idle-statements", "/s"))
        .ours(|| far(no_peer::idle_statements))
        .run();
    bench
        .row(rate("beside-others"))
        .ours(|| far(no_peer::beside_other_jobs))
        .peer("alone", || far(steady::<Ours>))
        .run();
    bench
        .rows([
            time("runs-page-1m"),
            time("jobs-page-1m"),
            time("overview-1m"),
        ])
        .ours(|| far(no_peer::pages))
        .run();
    bench
        .rows([time("await-jobs"), time("await-jobs-lag")])
        .ours(|| far(no_peer::await_many_jobs))
        .run();
    bench
        .row(time("round-trip"))
        .ours(|| far(measured_round_trip))
        .run();
}

fn related_runs(bench: &Bench) {
    let backlog =
        |partitions| far(async |route| related::partitioned_backlog(route, partitions).await);
    bench
        .row(rate("partitions"))
        .ours(|| backlog(Some(100_000)))
        .peer("no partitions", || backlog(None))
        .run();
    let quiet = |backlog| far(async |route| related::quiet_partition(route, backlog).await);
    bench
        .row(time("quiet-partition"))
        .ours(|| quiet(1_000_000))
        .peer("idle", || quiet(0))
        .run();
    let fan_in = |runs| far(async |route| related::fan_in(route, runs).await);
    bench
        .row(Row::lower("fan-in", "µs"))
        .ours(|| fan_in(100_000))
        .peer("a tenth", || fan_in(10_000))
        .run();
    bench
        .row(rate("debounce"))
        .ours(|| far(related::debounce))
        .run();
    bench
        .row(rate("three-steps"))
        .ours(|| far(related::three_steps))
        .run();
}

fn under_an_old_snapshot(bench: &Bench) {
    fn compare(bench: &Bench, names: [&'static str; 2], work: impl AsyncFn(&Route) -> [f64; 2]) {
        bench.rows(names.map(time)).ours(|| near(work)).run();
    }
    compare(bench, ["pinned-retry", "unpinned-retry"], snapshot::old_run);
    compare(
        bench,
        ["pinned-partition", "unpinned-partition"],
        snapshot::partition,
    );
    compare(
        bench,
        ["pinned-after", "unpinned-after"],
        snapshot::dependency,
    );
    compare(
        bench,
        ["pinned-throttle", "unpinned-throttle"],
        snapshot::throttle,
    );
    compare(
        bench,
        ["pinned-ordered", "unpinned-ordered"],
        snapshot::ordered_partition,
    );
    compare(
        bench,
        ["pinned-unique", "unpinned-unique"],
        snapshot::unique_key,
    );
    compare(bench, ["pinned-ticks", "unpinned-ticks"], snapshot::ticks);
    compare(bench, ["pinned-job", "unpinned-job"], snapshot::job);
    compare(
        bench,
        ["pinned-overview", "unpinned-overview"],
        snapshot::overview,
    );
    compare(
        bench,
        ["pinned-urgent", "unpinned-urgent"],
        snapshot::priorities,
    );
    compare(
        bench,
        ["pinned-saved", "unpinned-saved"],
        snapshot::saved_data,
    );
    compare(bench, ["pinned-join", "unpinned-join"], snapshot::new_node);
    compare(bench, ["pinned-idle", "unpinned-idle"], snapshot::idle_node);
}

/// A check of the proxy: the median milliseconds of an exchange in which the server does nothing.
async fn measured_round_trip(route: &Route) -> f64 {
    let mut connection = PgConnection::connect(&route.url).await.unwrap();
    let mut times = Vec::new();
    for _ in 0..100 {
        times.push(millis(async { connection.ping().await.unwrap() }).await);
    }
    percentile(&mut times, 50.0)
}
