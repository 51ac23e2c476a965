//! The npm peers. They are skipped until `npm install` has been run in `benches/peers/throttle`.

use std::path::Path;
use std::process::{Command, Stdio};

use hostling_benches::installed;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/peers/throttle");

pub fn is_ready() -> bool {
    installed("node") && Path::new(FOLDER).join("node_modules").is_dir()
}

pub fn run(limiter: &str, workload: &str) -> f64 {
    let output = Command::new("node")
        .args(["--expose-gc", "peers.js", limiter, workload])
        .current_dir(FOLDER)
        .stderr(Stdio::inherit())
        .output()
        .expect("node starts");
    let figure = String::from_utf8_lossy(&output.stdout).trim().parse();
    figure.expect("the peer prints one figure")
}
