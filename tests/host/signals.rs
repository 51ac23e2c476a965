//! Signals, exit codes and logs of real processes.

use std::future::pending;
use std::{io, thread};

use anyhow::{Context, anyhow};
use hostling::{Host, Result, service_fn};
use rustix::process::Signal;

use crate::child;
use crate::probe::{Log, ms, secs};

fn block_for_ever() -> Result<()> {
    println!("blocking");
    thread::sleep(secs(3600));
    Ok(())
}

#[test]
fn a_crashed_service_exits_non_zero_and_says_why() {
    #[tokio::main]
    async fn main() -> Result<()> {
        let mut host = Host::new();
        host.add_hosted_service(service_fn("billing", |_| async {
            tracing::info!("about to fail");
            Err(anyhow!("disk full")).context("saving")
        }));
        Ok(host.run().await?)
    }
    let mut program = child::spawn(
        "signals::a_crashed_service_exits_non_zero_and_says_why",
        &[],
        main,
    );
    assert!(
        program
            .expect("about to fail")
            .contains(r#"service{id="billing"}"#)
    );
    assert!(program.expect("ERROR").contains("saving: disk full"));
    program.expect("Error: billing failed in execute: saving: disk full");
    assert_eq!(program.exit_code(), 1);
}

#[test]
fn set_up_can_log_in_the_configured_format() {
    fn main() -> Result<()> {
        let host = Host::with_config("log.format = 'json'".parse()?)?;
        host.init_logging();
        tracing::info!("setting up");
        host.lifetime().stop();
        Ok(host.run_blocking()?)
    }
    let test = "signals::set_up_can_log_in_the_configured_format";
    let mut program = child::spawn(test, &[], main);
    program.expect(r#""message":"setting up""#);
    assert_eq!(program.exit_code(), 0);
}

#[test]
fn a_second_ctrl_c_ends_the_process_even_if_the_runtime_is_blocked() {
    #[tokio::main(flavor = "current_thread")]
    async fn main() -> Result<()> {
        let mut host = Host::new();
        host.add_hosted_service(service_fn("stuck", |_| async { block_for_ever() }));
        Ok(host.run().await?)
    }
    let test = "signals::a_second_ctrl_c_ends_the_process_even_if_the_runtime_is_blocked";
    for (second, code) in [(Signal::INT, 130), (Signal::TERM, 143)] {
        let mut program = child::spawn(test, &[], main);
        program.expect("blocking");
        program.send(Signal::INT);
        program.expect("signal received");
        program.send(second);
        assert_eq!(program.exit_code(), code);
    }
}

#[test]
fn one_signal_that_a_wrapper_delivers_twice_is_not_a_second_one() {
    #[tokio::main]
    async fn main() -> Result<()> {
        let mut host = Host::new();
        host.add_hosted_service(service_fn("echo", |token| async move {
            // Unlike two calls of `kill`, these cannot be merged by the kernel.
            signal_hook::low_level::raise(Signal::INT.as_raw())?;
            signal_hook::low_level::raise(Signal::INT.as_raw())?;
            token.cancelled().await;
            tokio::time::sleep(ms(100)).await;
            Ok(())
        }));
        Ok(host.run().await?)
    }
    let test = "signals::one_signal_that_a_wrapper_delivers_twice_is_not_a_second_one";
    assert_eq!(child::spawn(test, &[], main).exit_code(), 0);
}

fn leaving_a_blocking_task() -> Host {
    let mut host = Host::new();
    host.shutdown_timeout(ms(500));
    host.add_hosted_service(service_fn("careless", |_| async {
        tokio::task::spawn_blocking(block_for_ever);
        Ok(())
    }));
    host
}

#[test]
fn a_stuck_blocking_call_does_not_hang_the_exit() {
    #[tokio::main]
    async fn main() -> Result<()> {
        Ok(leaving_a_blocking_task().run().await?)
    }
    let mut program = child::spawn(
        "signals::a_stuck_blocking_call_does_not_hang_the_exit",
        &[],
        main,
    );
    program.expect("blocking");
    program.send(Signal::TERM);
    program.expect("host stopped");
    assert_eq!(program.exit_code(), 1);
}

#[test]
fn the_blocking_entry_point_leaves_a_stuck_call_behind_with_no_signal() {
    fn main() -> Result<()> {
        Ok(leaving_a_blocking_task().run_blocking_after(async |host| {
            let last = service_fn("last", |_| async {
                tokio::time::sleep(ms(100)).await;
                Ok(())
            });
            host.add_hosted_service(last).ends_host();
            Ok(())
        })?)
    }
    let test = "signals::the_blocking_entry_point_leaves_a_stuck_call_behind_with_no_signal";
    let mut program = child::spawn(test, &[], main);
    program.expect("host stopped");
    assert_eq!(program.exit_code(), 0);
}

#[test]
fn a_stop_request_arms_no_exit_and_later_signals_act_as_usual() {
    fn main() -> Result<()> {
        let mut host = Host::new();
        host.shutdown_timeout(ms(0));
        host.lifetime().stop();
        host.run_blocking()?;
        thread::sleep(ms(3500));
        block_for_ever()
    }
    let test = "signals::a_stop_request_arms_no_exit_and_later_signals_act_as_usual";
    let mut program = child::spawn(test, &[], main);
    program.expect("blocking");
    program.send(Signal::TERM);
    assert_eq!(program.exit_code(), 143);
}

#[test]
fn run_until_installs_no_handler_and_no_subscriber() {
    #[tokio::main]
    async fn main() -> Result<()> {
        let mut host = Host::new();
        host.add_hosted_service(service_fn("a", |_| async {
            println!("running");
            Ok(())
        }));
        Ok(host.run_until(pending::<()>()).await?)
    }
    let mut program = child::spawn(
        "signals::run_until_installs_no_handler_and_no_subscriber",
        &[],
        main,
    );
    program.expect("running");
    program.send(Signal::TERM);
    assert_eq!(program.exit_code(), 143);
    assert!(!program.output.contains("INFO"), "{}", program.output);
}

#[test]
fn one_signal_stops_every_host_in_the_process() {
    #[tokio::main]
    async fn main() -> Result<()> {
        let log = Log::new();
        let [first, second] = ["a", "b"].map(|name| {
            let mut host = Host::new();
            host.add_hosted_service(log.worker(name));
            host.run()
        });
        tokio::try_join!(first, second)?;
        Ok(())
    }
    let mut program = child::spawn(
        "signals::one_signal_stops_every_host_in_the_process",
        &[],
        main,
    );
    program.expect("host started");
    program.expect("host started");
    program.send(Signal::INT);
    assert_eq!(program.exit_code(), 0);
    assert_eq!(program.output.matches("service stopped").count(), 2);
}

#[test]
fn a_host_that_runs_after_a_signal_starts_nothing() {
    #[tokio::main]
    async fn main() -> Result<()> {
        for name in ["first", "second"] {
            let mut host = Host::new();
            host.shutdown_timeout(secs(5));
            host.add_hosted_service(Log::new().worker(name));
            host.run().await?;
        }
        Ok(())
    }
    let test = "signals::a_host_that_runs_after_a_signal_starts_nothing";
    let mut program = child::spawn(test, &[], main);
    program.expect("host started");
    program.send(Signal::INT);
    assert_eq!(program.exit_code(), 0);
    assert!(!program.output.contains("second"), "{}", program.output);
}

/// Standard error, after a delay for the line about the signal.
struct SlowAboutSignals;

impl io::Write for SlowAboutSignals {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        if String::from_utf8_lossy(line).contains("signal received") {
            thread::sleep(ms(20));
        }
        io::stderr().write(line)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[test]
fn a_signal_is_logged_before_the_shutdown_that_it_causes() {
    fn main() -> Result<()> {
        let logs = tracing_subscriber::fmt();
        logs.with_writer(|| SlowAboutSignals).init();
        Ok(Host::new().run_blocking()?)
    }
    let test = "signals::a_signal_is_logged_before_the_shutdown_that_it_causes";
    let mut program = child::spawn(test, &[], main);
    program.expect("host started");
    program.send(Signal::TERM);
    program.expect("signal received");
    program.expect("host stopping");
    assert_eq!(program.exit_code(), 0);
}

#[test]
fn sighup_reloads_once_a_service_watches_and_a_bad_file_is_logged() {
    fn main() -> Result<()> {
        let mut host = Host::from_config(std::env::var("CONFIG")?)?;
        let reloader = host.reloader();
        host.add_hosted_service(service_fn("watcher", |token| async move {
            let mut batch = reloader.watch::<u32>("batch")?;
            println!("batch is {}", batch.get());
            while let Some(batch) = token.run_until_cancelled(batch.changed()).await {
                println!("batch is {batch}");
            }
            Ok(())
        }));
        Ok(host.run_blocking()?)
    }
    child::become_main_in_child(main);
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("app.toml");
    std::fs::write(&file, "batch = 1").unwrap();
    let test = "signals::sighup_reloads_once_a_service_watches_and_a_bad_file_is_logged";
    let mut program = child::spawn(test, &[("CONFIG", file.as_os_str())], main);
    program.expect("batch is 1");
    std::fs::write(&file, "batch = 'many'").unwrap();
    program.send(Signal::HUP);
    assert!(
        program
            .expect("the old values stay in force")
            .contains("batch")
    );
    std::fs::write(&file, "batch = 2").unwrap();
    program.send(Signal::HUP);
    program.expect("batch is 2");
    program.send(Signal::INT);
    assert_eq!(program.exit_code(), 0);
}
