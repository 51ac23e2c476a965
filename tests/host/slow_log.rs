//! The default log of a real process, when its reader falls behind.

use std::io::{BufRead, BufReader, Read};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc;
use std::thread;
use std::time::Instant;

use hostling::{Host, Result, service_fn};
use rustix::process::{Pid, Signal, kill_process};

use crate::child;
use crate::probe::{ms, secs};
use crate::program::PATIENCE;

/// More than the log's queue holds.
const FLOOD: usize = 20_000;

fn log_lines(count: usize) {
    let padding = "x".repeat(1000);
    (0..count).for_each(|_| tracing::info!(padding, "filler"));
}

/// A process whose standard error is not read until the test says so.
struct Unread {
    child: Child,
    stdout: mpsc::Receiver<String>,
}

impl Unread {
    fn start(mut command: Command) -> Self {
        let command = command.env_remove("RUST_LOG").stdout(Stdio::piped());
        let mut child = command.stderr(Stdio::piped()).spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        let (sender, stdout) = mpsc::channel();
        thread::spawn(move || {
            lines
                .map_while(Result::ok)
                .try_for_each(|it| sender.send(it))
        });
        Self { child, stdout }
    }

    fn expect(&self, text: &str) {
        while !self.stdout.recv_timeout(PATIENCE).unwrap().contains(text) {}
    }

    fn send(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    fn exit_code(&mut self) -> Option<i32> {
        let start = Instant::now();
        while self.child.try_wait().unwrap().is_none() {
            assert!(start.elapsed() < PATIENCE, "the program hangs");
            thread::sleep(ms(10));
        }
        self.child.wait().unwrap().code()
    }
}

impl Drop for Unread {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

#[tokio::main(flavor = "current_thread")]
async fn flooding() -> Result<()> {
    let mut host = Host::new();
    let lifetime = host.lifetime();
    host.add_hosted_service(service_fn("noisy", |token| async move {
        // So that no line of start-up is among those dropped.
        lifetime.started().await;
        log_lines(FLOOD);
        println!("flooded");
        token.cancelled().await;
        println!("stopping");
        Ok(())
    }));
    Ok(host.run().await?)
}

#[test]
fn a_host_works_and_stops_though_nobody_reads_its_log() {
    let test = "slow_log::a_host_works_and_stops_though_nobody_reads_its_log";
    let mut program = Unread::start(child::command(test, &[], flooding));
    program.expect("flooded");
    program.send(Signal::TERM);
    program.expect("stopping");
    assert_eq!(program.exit_code(), Some(0));
}

#[test]
fn every_event_is_written_or_counted() {
    let test = "slow_log::every_event_is_written_or_counted";
    let mut program = Unread::start(child::command(test, &[], flooding));
    program.expect("flooded");
    let mut written = 0;
    let log = BufReader::new(program.child.stderr.take().unwrap()).lines();
    let mut dropped = log.map(Result::unwrap).filter_map(|line| {
        written += usize::from(line.contains("filler"));
        assert!(written < FLOOD, "the queue has no bound");
        line.split_once(" count=")?.1.parse::<usize>().ok()
    });
    let dropped = dropped.next().unwrap();
    assert_eq!(written + dropped, FLOOD);
}

#[test]
fn the_forced_exit_does_not_wait_for_the_reader() {
    #[tokio::main(flavor = "current_thread")]
    async fn main() -> Result<()> {
        let mut host = Host::new();
        host.shutdown_timeout(ms(0));
        host.add_hosted_service(service_fn("stuck", |_| async {
            log_lines(FLOOD);
            println!("blocking");
            thread::sleep(secs(3600));
            Ok(())
        }));
        Ok(host.run().await?)
    }
    let test = "slow_log::the_forced_exit_does_not_wait_for_the_reader";
    let mut program = Unread::start(child::command(test, &[], main));
    program.expect("blocking");
    program.send(Signal::TERM);
    assert_eq!(program.exit_code(), Some(1));
}

#[test]
fn an_exit_from_inside_a_service_writes_what_is_queued() {
    fn main() -> Result<()> {
        let mut host = Host::new();
        host.add_hosted_service(service_fn("abrupt", |_| async {
            // More than the pipe holds.
            log_lines(100);
            tracing::error!("last words");
            println!("exiting");
            std::process::exit(3)
        }));
        Ok(host.run_blocking()?)
    }
    let test = "slow_log::an_exit_from_inside_a_service_writes_what_is_queued";
    let mut program = Unread::start(child::command(test, &[], main));
    program.expect("exiting");
    let mut log = String::new();
    let mut stderr = program.child.stderr.take().unwrap();
    stderr.read_to_string(&mut log).unwrap();
    assert!(log.contains("last words"));
    assert_eq!(program.exit_code(), Some(3));
}
