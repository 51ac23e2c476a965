//! The throttle beside tokio's Semaphore with governor, leaky-bucket, bottleneck and p-queue.

mod limiters;
mod node;
mod workloads;

use hostling::throttle::Throttle;
use hostling_benches::{Bench, Row};
use tokio::sync::Semaphore;

use limiters::{Governed, Leaky, Unlimited};
use workloads::{backlog, contended, uncontended, waiter_bytes};

const GOVERNED: &str = "Semaphore + governor";

fn main() {
    let bench = Bench::from_args();
    let has_node = node::is_ready();

    bench
        .row(Row::lower("uncontended", "ns"))
        .ours(uncontended::<Throttle>)
        .peer(GOVERNED, uncontended::<Governed>)
        .run();

    bench
        .row(Row::higher("contended", "M/s").against(GOVERNED))
        .ours(contended::<Throttle>)
        .peer(GOVERNED, contended::<Governed>)
        .peer("floor: Semaphore alone", contended::<Semaphore>)
        .peer("floor: no limiter", contended::<Unlimited>)
        .peer_if(has_node, "p-queue", || node::run("p-queue", "contended"))
        .peer_if(has_node, "bottleneck", || {
            node::run("bottleneck", "contended")
        })
        .run();

    bench
        .rows([
            Row::lower("backlog-cpu", "ms").against(GOVERNED),
            Row::higher("backlog-rate", "%"),
            Row::higher("backlog-in-order", "%"),
        ])
        .ours(backlog::<Throttle>)
        .peer(GOVERNED, backlog::<Governed>)
        .peer("leaky-bucket", backlog::<Leaky>)
        .run();

    bench
        .row(Row::lower("waiter-bytes", "B"))
        .ours(waiter_bytes)
        .peer_if(has_node, "p-queue", || node::run("p-queue", "waiter-bytes"))
        .peer_if(has_node, "bottleneck", || {
            node::run("bottleneck", "waiter-bytes")
        })
        .run();
}
