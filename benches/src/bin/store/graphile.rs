//! graphile-worker, which runs under Node.js.

use std::path::Path;
use std::process::{Command, Stdio};

use hostling_benches::installed;

const FOLDER: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/peers/store");

pub fn is_ready() -> bool {
    installed("node") && Path::new(FOLDER).join("node_modules").is_dir()
}

pub fn run<const N: usize>(url: &str, workload: &str) -> [f64; N] {
    let output = Command::new("node")
        .args(["graphile.js", workload])
        .env("DATABASE_URL", url)
        .current_dir(FOLDER)
        .stderr(Stdio::inherit())
        .output()
        .expect("node starts");
    let figures: Vec<f64> = serde_json::from_slice(&output.stdout).expect("a list of figures");
    figures.try_into().expect("one figure a row")
}
