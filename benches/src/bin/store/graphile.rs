//! graphile-worker, which runs under Node.js.

use std::process::Command;

use hostling_benches::external::{figures, folder, has_node_modules};

pub fn is_ready() -> bool {
    has_node_modules("store")
}

pub fn run<const N: usize>(url: &str, workload: &str) -> [f64; N] {
    figures(
        Command::new("node")
            .args(["graphile.js", workload])
            .env("DATABASE_URL", url)
            .current_dir(folder("store")),
    )
}
