//! The peers that are programs of their own. Each takes a workload's name and the route's two URLs.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use hostling_benches::external::{figures, folder, has_node_modules};
use hostling_benches::queue::Route;

pub fn has_graphile() -> bool {
    has_node_modules("queue")
}

pub fn graphile<const N: usize>(workload: &str, route: &Route) -> [f64; N] {
    let mut node = Command::new("node");
    node.arg(folder("queue").join("graphile.js"));
    run(node, workload, route)
}

/// `benches/run` builds it into the same folder as this program.
fn awa_path() -> PathBuf {
    env::current_exe().unwrap().with_file_name("awa-peer")
}

pub fn has_awa() -> bool {
    awa_path().is_file()
}

pub fn awa<const N: usize>(workload: &str, route: &Route) -> [f64; N] {
    run(Command::new(awa_path()), workload, route)
}

fn run<const N: usize>(mut program: Command, workload: &str, route: &Route) -> [f64; N] {
    program.arg(workload).env("DATABASE_URL", &route.url);
    figures(program.env("DIRECT_URL", &route.direct))
}
