//! Peers that are programs of their own.

use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use crate::installed;

/// The folder `peers/NAME`.
pub fn folder(name: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR"))
        .join("peers")
        .join(name)
}

/// Whether Node.js is here, and `npm install` has been run in `peers/NAME`.
pub fn has_node_modules(name: &str) -> bool {
    installed("node") && folder(name).join("node_modules").is_dir()
}

/// Runs a program that prints its figures as a JSON list.
pub fn figures<const N: usize>(program: &mut Command) -> [f64; N] {
    let output = program
        .stderr(Stdio::inherit())
        .output()
        .expect("the peer starts");
    let figures: Vec<f64> = serde_json::from_slice(&output.stdout).expect("a list of figures");
    figures.try_into().expect("one figure a row")
}
