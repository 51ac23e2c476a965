use std::process::Stdio;
use std::time::Duration;

use jiff::Timestamp;
use rustix::process::{Pid, Signal, kill_process};
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::Command;

#[tokio::test]
async fn the_example_ticks_ten_seconds_apart_and_stops_on_ctrl_c() {
    // cargo replaces itself with the example, so the signal reaches it.
    let mut example = Command::new(env!("CARGO"))
        .args([
            "run",
            "--quiet",
            "--package",
            "hostling",
            "--example",
            "send_after",
        ])
        .env("RUST_LOG", "off")
        .stdout(Stdio::piped())
        .kill_on_drop(true)
        .spawn()
        .unwrap();
    let mut lines = BufReader::new(example.stdout.take().unwrap()).lines();
    let mut next_line = async || lines.next_line().await.unwrap().expect("another line");
    let time_in = |line: String, prefix| {
        line.strip_prefix(prefix)
            .unwrap()
            .parse::<Timestamp>()
            .unwrap()
    };

    let first = time_in(next_line().await, "tick 1 at ");
    let second = time_in(next_line().await, "tick 2 at ");
    // The times are of the wall clock, which may be slewed a little.
    assert!(
        second >= first + Duration::from_millis(9900),
        "{first} and {second}"
    );

    let pid = Pid::from_raw(example.id().unwrap() as i32).unwrap();
    kill_process(pid, Signal::INT).unwrap();
    assert_eq!(next_line().await, "stopped after tick 2");
    assert!(example.wait().await.unwrap().success());
}
