//! The examples, built and run as a user would. A loaded machine can only make things later, so
//! exact times are left to the tests on paused time.
#![cfg(unix)]

mod program;

use std::collections::HashMap;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::{Command, Stdio};
use std::sync::LazyLock;
use std::time::Duration;

use jiff::Timestamp;
use rustix::process::Signal;

use program::Program;

fn example(name: &str) -> Command {
    static BUILT: LazyLock<HashMap<String, String>> = LazyLock::new(|| {
        let arguments =
            "build --workspace --examples --all-features --message-format json-render-diagnostics";
        let mut cargo = Command::new(env!("CARGO"));
        let output = cargo
            .args(arguments.split(' '))
            .stderr(Stdio::inherit())
            .output()
            .unwrap();
        assert!(output.status.success());
        let messages =
            serde_json::Deserializer::from_slice(&output.stdout).into_iter::<serde_json::Value>();
        let text = |value: &serde_json::Value| value.as_str().map(str::to_owned);
        messages
            .flatten()
            .filter_map(|it| text(&it["target"]["name"]).zip(text(&it["executable"])))
            .collect()
    });
    Command::new(&BUILT[name])
}

fn address_of(program: &mut Program) -> String {
    let line = program.expect("listening on ");
    line.rsplit(' ').next().unwrap().into()
}

const TRACE: &str = "00-4bf92f3577b34da6a3ce929d0e0e4736-00f067aa0ba902b7-01";

/// Gives the body of an answer, which must be a success.
fn request(address: &str, target: &str, body: &str) -> String {
    let mut stream = TcpStream::connect(address).unwrap();
    let headers = format!("Host: test\r\nConnection: close\r\ntraceparent: {TRACE}");
    let length = body.len();
    write!(
        stream,
        "{target} HTTP/1.1\r\n{headers}\r\nContent-Length: {length}\r\n\r\n{body}"
    )
    .unwrap();
    let response = std::io::read_to_string(stream).unwrap();
    assert!(response.starts_with("HTTP/1.1 200"), "{response}");
    response.split_once("\r\n\r\n").unwrap().1.into()
}

fn time_in(line: &str) -> Timestamp {
    line.rsplit(' ').next().unwrap().parse().unwrap()
}

#[test]
fn the_worker_ends_its_sleep_on_ctrl_c() {
    let mut program = Program::start(example("worker"));
    program.expect("working at");
    program.send(Signal::INT);
    program.expect("service stopped");
    assert_eq!(program.exit_code(), 0);
}

#[test]
fn job_data_lays_each_requests_data_over_the_jobs() {
    let mut program = Program::start(example("job_data"));
    assert_eq!(program.exit_code(), 0);
    let expected = "CustomerId=1 batch-size=50\nCustomerId=2 batch-size=50\nCustomerId=1 batch-size=\nCustomerId=2 batch-size=\n";
    assert_eq!(program.output, expected);
}

#[test]
fn dynamic_schedules_come_and_go() {
    let mut program = Program::start(example("dynamic_schedules"));
    program.expect("added dynamic");
    let deleted = program.expect("deleted dynamic and cron");
    assert!(
        deleted.ends_with(r#"["add", "delete", "interval", "timeout"]"#),
        "{deleted}"
    );
    let fires = |output: &str, job: &str| -> Vec<Timestamp> {
        output
            .lines()
            .filter(|line| line.starts_with(&format!("{job} fired")))
            .map(time_in)
            .collect()
    };
    let before = std::mem::take(&mut program.output);
    assert_eq!(fires(&before, "timeout").len(), 1);
    assert!(fires(&before, "dynamic").len() >= 4, "{before}");
    let cron = fires(&before, "cron");
    assert!(
        cron.len() >= 3 && cron.iter().all(|tick| tick.as_second() % 5 == 0),
        "{before}"
    );

    // The interval's sixth tick is at 30 s. A run that began as its job was deleted is over by 25 s.
    let first = fires(&before, "interval")[0];
    let mut wait_for_interval = |seconds| {
        while time_in(&program.expect("interval fired")) < first + Duration::from_secs(seconds) {}
        std::mem::take(&mut program.output)
    };
    wait_for_interval(19);
    let after = wait_for_interval(24);
    assert_eq!(after.matches(" fired at ").count(), 1, "{after}");
    program.send(Signal::INT);
    assert_eq!(program.exit_code(), 0);
}

#[test]
fn send_after_ticks_ten_seconds_apart() {
    let mut program = Program::start(example("send_after"));
    let [first, second] = ["tick 1 at ", "tick 2 at "].map(|tick| time_in(&program.expect(tick)));
    // The times are of the wall clock, which may be slewed a little.
    assert!(
        second >= first + Duration::from_millis(9900),
        "{}",
        program.output
    );
    program.send(Signal::INT);
    program.expect("stopped after tick 2");
    assert_eq!(program.exit_code(), 0);
}

#[test]
fn three_throttled_calls_start_a_second_apart_and_each_gets_its_result() {
    let mut program = Program::start(example("throttle"));
    let starts = [1, 2, 3].map(|call| {
        let line = program.expect(&format!("call {call} started at "));
        line.rsplit(' ').nth(1).unwrap().parse::<f64>().unwrap()
    });
    assert!(
        starts[0] < 1.0 && starts[1] >= 1.0 && starts[2] >= 2.0,
        "{}",
        program.output
    );
    program.expect("results: (1, 4, 9)");
    assert_eq!(program.exit_code(), 0);
}

#[test]
fn requests_in_flight_and_queued_work_finish_on_ctrl_c() {
    let mut command = example("web_and_worker");
    command.env("LISTEN", "127.0.0.1:0");
    let mut program = Program::start(command);
    let address = &address_of(&mut program);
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

#[test]
fn the_billing_service_keeps_a_customer_across_a_crash() {
    let folder = tempfile::tempdir().unwrap();
    let start = || {
        let mut command = example("billing_service");
        command
            .env("LISTEN", "127.0.0.1:0")
            .env("STORE_URL", "sqlite:billing.db")
            .current_dir(&folder);
        Program::start(command)
    };
    let mut first = start();
    let address = address_of(&mut first);
    request(&address, "PUT /customers/ada/950", "* * * * * *");
    first.send(Signal::KILL);
    assert_eq!(first.exit_code(), 137);

    let mut second = start();
    second.expect(r#"charge "ada" 950 cents"#);
    second.send(Signal::INT);
    assert_eq!(second.exit_code(), 0);
}

#[test]
fn the_back_ends_worker_does_what_its_web_process_asked_for_earlier() {
    let folder = tempfile::tempdir().unwrap();
    let start = |role| {
        let mut command = example("back_end");
        (command.arg(role).env("LISTEN", "127.0.0.1:0")).current_dir(&folder);
        Program::start(command)
    };
    let mut web = start("web");
    let address = address_of(&mut web);
    let post = |path: &str, body| request(&address, &format!("POST {path}"), body);
    let reminder = post("/users/ada/reminders", "3600");
    post("/documents/7", "draft");
    post("/documents/7", "final");

    let mut worker = start("worker");
    let indexed = worker.expect("indexed");
    assert!(
        indexed.contains("final") && indexed.contains(TRACE),
        "{indexed}"
    );
    post(&format!("/reminders/{reminder}"), "0");
    worker.expect("reminded");

    post("/customers/acme/events", "paid");
    let refused = worker.expect("status=429");
    post("/customers/acme/events", "shipped");
    let accepted = [worker.expect("status=200"), worker.expect("status=200")];
    let time = |line: &str| {
        line.split(' ')
            .next()
            .unwrap()
            .parse::<Timestamp>()
            .unwrap()
    };
    let paid = accepted.iter().find(|line| line.contains("paid")).unwrap();
    assert!(time(paid) >= time(&refused) + Duration::from_millis(990));

    assert_eq!(post("/imports", "1 2 3 4 5"), "15");
    for program in [&mut web, &mut worker] {
        program.send(Signal::INT);
        assert_eq!(program.exit_code(), 0);
    }
    assert_eq!(worker.output.matches("indexed").count(), 1);
}
