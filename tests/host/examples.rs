//! The examples, run as programs.

#[path = "../../examples/web_and_worker.rs"]
mod web_and_worker;
#[path = "../../examples/worker.rs"]
mod worker;

use std::io::{Read, Write};
use std::net::TcpStream;

use rustix::process::Signal;

use crate::child::Program;

#[test]
fn the_worker_ends_its_sleep_on_ctrl_c() {
    let test = "examples::the_worker_ends_its_sleep_on_ctrl_c";
    let mut program = Program::spawn(test, &[], worker::main);
    program.expect("working at");
    program.send(Signal::INT);
    program.expect("service stopped");
    assert_eq!(program.exit_code(), 0);
}

#[test]
fn requests_in_flight_and_queued_work_finish_on_ctrl_c() {
    let test = "examples::requests_in_flight_and_queued_work_finish_on_ctrl_c";
    let mut program = Program::spawn(
        test,
        &[("LISTEN", "127.0.0.1:0".as_ref())],
        web_and_worker::main,
    );
    let line = program.expect("listening on ");
    let address = line.rsplit(' ').next().unwrap();
    let names = ["ada", "bob", "eve"];
    let requests = names.map(|name| {
        let mut stream = TcpStream::connect(address).unwrap();
        let head = "POST /signups HTTP/1.1\r\nHost: test\r\nContent-Length: 3";
        write!(stream, "{head}\r\n\r\n{name}").unwrap();
        program.expect("signing up");
        stream
    });
    program.send(Signal::INT);
    for mut stream in requests {
        let mut response = String::new();
        stream.read_to_string(&mut response).unwrap();
        assert!(response.starts_with("HTTP/1.1 202"), "{response}");
    }
    assert_eq!(program.exit_code(), 0);
    for name in names {
        assert!(
            program.output.contains(&format!("welcomed {name:?}")),
            "{}",
            program.output
        );
    }
}
