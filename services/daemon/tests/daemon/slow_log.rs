//! A log whose reader is slow, or has stopped reading.

use std::io::{BufRead, BufReader};

use rustix::process::Signal;

use crate::harness::{Site, TOKEN, request, until_exists};

/// Prints what a command's own pipe can hold. With each line's prefix, the log's pipe cannot.
const FILL: &str = "yes $(printf %0100d 0) | head -n 600";

#[test]
fn jobs_timeouts_probes_and_shutdown_go_on_while_a_noisy_service_waits() {
    let site = Site::new(&format!(
        "dashboard = {{ listen = '127.0.0.1:0', token = '{TOKEN}' }}\n\
         host.shutdown_timeout = '1m'\n\
         services.noisy = {{ command = ['sh', 'noisy'], stop_timeout = '1m' }}\n\
         jobs.tick = {{ command = 'echo tick | tee -a ticks', every = '50ms' }}\n\
         jobs.slow = {{ command = ['sh', 'slow'], every = '50ms', timeout = '200ms' }}"
    ));
    // It has more to say at its end than a pipe holds.
    let goodbye = "seq 100000; touch stopped; exit";
    let flood = "(seq 3000000 && touch flooded) & wait";
    site.write(
        "noisy",
        &format!("trap '{goodbye}' TERM; {FILL}; echo >> full; {flood}"),
    );
    site.write("slow", "echo >> begun; exec sleep 600");
    let (mut daemon, log) = site.start_with_log_pipe();
    let mut lines = BufReader::new(log).lines().map(Result::unwrap);
    let address = lines.find(|line| line.contains("http://")).unwrap();

    site.wait_for_lines("full", 1);
    site.wait_for_lines("ticks", site.lines("ticks").len() + 20);
    site.wait_for_lines("begun", site.lines("begun").len() + 3);
    assert!(request(&address, "/healthz", "").starts_with("HTTP/1.0 200"));
    assert!(!site.path("flooded").exists());

    daemon.signal(Signal::TERM);
    assert_eq!(daemon.exit_code(), Some(0));
    assert!(site.path("stopped").exists());
}

#[test]
fn a_noisy_command_loses_no_line_to_a_reader_that_pauses() {
    // More than the log's queue holds.
    const LINES: usize = 20_000;
    let site = Site::new(&format!(
        "jobs.noisy = {{ command = 'seq -f line%01000.0f {LINES}', after = '0s' }}\n\
         jobs.tick = {{ command = 'echo >> ticks', every = '50ms' }}"
    ));
    let (_daemon, log) = site.start_with_log_pipe();
    site.wait_for_lines("ticks", 40);
    let lines = BufReader::new(log).lines().map(Result::unwrap);
    let numbers: Vec<usize> = lines
        .filter(|line| line.contains("noisy"))
        .map_while(|line| line.split_once(": line")?.1.parse().ok())
        .collect();
    assert!(numbers.into_iter().eq(1..=LINES));
}

#[test]
fn output_that_is_kept_out_of_the_log_does_not_wait_for_it() {
    let name = "x".repeat(200);
    let site = Site::new(&format!(
        "log.level = 'info,hostling::output=off'\n\
         jobs.{name} = {{ command = 'echo >> ticks', every = '10ms' }}\n\
         jobs.noisy = {{ command = '{}; seq 100000; echo >> done', after = '0s' }}",
        until_exists("go")
    ));
    let (_daemon, _log) = site.start_with_log_pipe();
    // Each tick logs its long name, until the pipe and the log's backlog are full.
    site.wait_for_lines("ticks", 600);
    site.write("go", "");
    assert_eq!(site.wait_for_lines("done", 1).len(), 1);
}

#[test]
fn a_failed_daemon_exits_though_nobody_reads_why() {
    let site = Site::new(&format!("services.web.command = '{FILL}; exit 7'"));
    let (mut daemon, _log) = site.start_with_log_pipe();
    assert_eq!(daemon.exit_code(), Some(1));
}
