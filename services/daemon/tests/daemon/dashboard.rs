//! `[dashboard]`.

use std::io::{Read, Write};
use std::net::TcpStream;

use crate::harness::{Daemon, Site};

const TOKEN: &str = "a-token-that-is-long-enough";

fn request(daemon: &Daemon, path: &str, token: &str) -> String {
    let log = daemon.log();
    let (_, rest) = log.split_once("http://").unwrap();
    let (address, _) = rest.split_once('/').unwrap();
    let mut stream = TcpStream::connect(address).unwrap();
    let headers = format!("Host: {address}\r\nAuthorization: Bearer {token}\r\n");
    write!(stream, "GET {path} HTTP/1.0\r\n{headers}\r\n").unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn it_shows_a_commands_failure_and_the_end_of_its_output_to_the_tokens_holder() {
    let site = Site::new(&format!(
        "dashboard = {{ listen = '127.0.0.1:0', token = '{TOKEN}' }}\n\
         log.level = 'info,hostling::output=off'\n\
         jobs.a = {{ command = 'echo first; seq 20000; echo last; exit 4', after = '0s' }}"
    ));
    let daemon = site.start();
    daemon.wait_for("exited with code 4");
    let history = |token| request(&daemon, "/api/history?job=a", token);
    site.wait_until("the run in history", || history(TOKEN).contains("code 4"));
    let shown = history(TOKEN);
    assert!(
        shown.contains(r"20000\nlast\n") && !shown.contains("first"),
        "{shown}"
    );
    assert!(history("wrong").starts_with("HTTP/1.0 401"));
    assert!(!daemon.stop().contains(TOKEN));
}

#[test]
fn check_covers_its_section() {
    let site =
        Site::new("dashboard = { listen = '127.0.0.1:0', token = 'hunter2', readonl = true }");
    let report = site.hostling(&["check"]).failure(2);
    assert!(
        report.contains("dashboard.token: ") && report.contains("`read_only`?"),
        "{report}"
    );
    assert!(!report.contains("hunter2"), "{report}");
}
