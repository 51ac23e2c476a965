//! The `hostling` binary with many jobs: its start-up, and its dashboard over loopback.
//!
//! `benches/run daemon` builds that binary beside this one.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;
use std::{env, fs, process};

use hostling::Result;
use hostling_benches::{Bench, Row, percentile};

const TOKEN: &str = "only-for-this-benchmark";
const REQUESTS: usize = 20;
const MEMORY: &str = "memory";
const SQLITE: &str = "sqlite:jobs.db";

#[rustfmt::skip]
const CASES: [([&str; 3], &str, usize); 4] = [
    (["start", "page", "scrape"], MEMORY, 1_000),
    (["start-x10", "page-x10", "scrape-x10"], MEMORY, 10_000),
    (["sqlite-start", "sqlite-page", "sqlite-scrape"], SQLITE, 1_000),
    (["sqlite-start-x10", "sqlite-page-x10", "sqlite-scrape-x10"], SQLITE, 10_000),
];

fn main() {
    let bench = Bench::from_args();
    for (rows, store, jobs) in CASES {
        let sample = || {
            let folder = env::temp_dir().join(format!("hostling-daemon-{}", process::id()));
            fs::create_dir(&folder).unwrap();
            fs::write(folder.join("default.toml"), configuration(store, jobs)).unwrap();
            let figures = measure(&folder);
            fs::remove_dir_all(folder).unwrap();
            figures.unwrap()
        };
        let rows = rows.map(|row| Row::lower(row, "ms"));
        bench.rows(rows).ours(sample).run();
    }
}

/// Commands that are due once a year, each at another minute.
fn configuration(store: &str, jobs: usize) -> String {
    let job = |number: usize| {
        let (minute, hour, day) = (number % 60, number / 60 % 24, 1 + number / 1440 % 28);
        format!(
            "[jobs.job-{number}]\ncommand = 'true'\ncron = '{minute} {hour} {day} 6 *'\n\
             timeout = '10m'\nretries = 2\ndata = {{ customer = {number} }}\n"
        )
    };
    let dashboard = format!("dashboard = {{ listen = '127.0.0.1:0', token = '{TOKEN}' }}");
    let jobs = String::from_iter((0..jobs).map(job));
    format!("store.url = '{store}'\n{dashboard}\n{jobs}")
}

/// The time until the log says `host started`, for a page of 50 jobs, and for a scrape.
fn measure(config: &Path) -> Result<[f64; 3]> {
    let start = Instant::now();
    let mut daemon = Command::new(env::current_exe()?.with_file_name("hostling"))
        .arg("--config")
        .arg(config)
        .env_remove("RUST_LOG")
        .stderr(Stdio::piped())
        .spawn()?;
    let mut lines = BufReader::new(daemon.stderr.take().expect("it is piped"));
    let mut log = String::new();
    while !log.contains("host started") {
        assert!(lines.read_line(&mut log)? > 0, "the daemon ended:\n{log}");
    }
    let started = millis_since(start);
    let address = (log.split_once("http://")).and_then(|(_, rest)| rest.split('/').next());
    let address = address.expect("the log gives the dashboard's address");
    let (page, scrape) = (get(address, "/api/jobs"), get(address, "/metrics"));
    daemon.kill()?;
    daemon.wait()?;
    Ok([started, page?, scrape?])
}

/// The median time of a request on a new connection.
fn get(address: &str, path: &str) -> Result<f64> {
    let request = format!("GET {path} HTTP/1.0\r\nAuthorization: Bearer {TOKEN}\r\n\r\n");
    let mut times = [0.0; REQUESTS];
    for time in &mut times {
        let (start, mut response) = (Instant::now(), String::new());
        let mut stream = TcpStream::connect(address)?;
        stream.write_all(request.as_bytes())?;
        stream.read_to_string(&mut response)?;
        *time = millis_since(start);
        assert!(response.starts_with("HTTP/1.0 200"), "{response}");
    }
    Ok(percentile(&mut times, 50.0))
}

fn millis_since(start: Instant) -> f64 {
    start.elapsed().as_secs_f64() * 1e3
}
