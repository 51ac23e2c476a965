//! A fresh database for each sample.

use std::process::Command;
use std::{env, fs, process};

use tokio::runtime::Runtime;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../scripts/postgres");

struct Server(String);

impl Drop for Server {
    fn drop(&mut self) {
        _ = Command::new(SCRIPT).args(["stop", &self.0]).status();
    }
}

pub fn on_postgres<T>(work: impl AsyncFnOnce(&str) -> T) -> T {
    let started = Command::new(SCRIPT).arg("start").output().unwrap();
    let problem = String::from_utf8_lossy(&started.stderr);
    assert!(started.status.success(), "{problem}");
    let server = Server(String::from_utf8_lossy(&started.stdout).trim().into());
    let url = fs::read_to_string(format!("{}/url", server.0)).unwrap();
    Runtime::new().unwrap().block_on(work(url.trim()))
}

pub fn on_sqlite<T>(work: impl AsyncFnOnce(&str) -> T) -> T {
    let folder = env::temp_dir().join(format!("hostling-bench-{}", process::id()));
    fs::create_dir(&folder).unwrap();
    let url = format!("sqlite:{}/jobs.db", folder.display());
    let figures = Runtime::new().unwrap().block_on(work(&url));
    fs::remove_dir_all(folder).unwrap();
    figures
}
