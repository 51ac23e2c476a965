//! Replays the lifecycle scenarios recorded from .NET, each in a process of its own.
//!
//! Every trace is held to the lifecycle rules. A case marked `same` must also match .NET's trace,
//! and any other must bear out what its `hostling` field says. Time is paused unless the case sends
//! a signal or blocks a thread.
#![cfg(unix)]

#[path = "lifecycle_corpus/case.rs"]
mod case;
#[path = "lifecycle_corpus/judge.rs"]
mod judge;
#[path = "lifecycle_corpus/player.rs"]
mod player;

use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use case::{Case, Replay};

const CASE_TO_PLAY: &str = "LIFECYCLE_CASE_TO_PLAY";

fn cases() -> Vec<Case> {
    let bundled = PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/data/lifecycle");
    let folder = std::env::var_os("CORPUS_DIR").map_or(bundled, PathBuf::from);
    let text = std::fs::read_to_string(folder.join("lifecycle.json")).expect("lifecycle.json");
    serde_json::from_str(&text).expect("a list of scenarios")
}

fn replay_in_child(position: usize) -> Replay {
    // Under `nohup` a child would inherit an ignored signal. One that is handled here is reset.
    signal_hook::flag::register(
        signal_hook::consts::SIGHUP,
        Arc::new(AtomicBool::new(false)),
    )
    .unwrap();
    let output = Command::new(std::env::current_exe().unwrap())
        .args(["--exact", "every_scenario_replays", "--nocapture"])
        .env(CASE_TO_PLAY, position.to_string())
        .output()
        .unwrap();
    let by_signal = output.status.signal().map(|signal| 128 + signal);
    let exit_code = output.status.code().or(by_signal).unwrap();
    Replay::parse(&String::from_utf8_lossy(&output.stdout), exit_code)
}

#[test]
fn every_scenario_replays() {
    let cases = cases();
    if let Ok(position) = std::env::var(CASE_TO_PLAY) {
        player::play(&cases[position.parse::<usize>().unwrap()]);
    }
    assert!(!cases.is_empty());
    let mut wrong = Vec::new();
    for (position, case) in cases.iter().enumerate() {
        let replay = replay_in_child(position);
        if let Err(why) = judge::judge(case, &replay) {
            wrong.push(format!("{}: {why}\n{replay}", case.name));
        }
    }
    let (right, all) = (cases.len() - wrong.len(), cases.len());
    println!("{right} of {all} scenarios replay right");
    assert!(wrong.is_empty(), "{}", wrong.join("\n\n"));
}
