//! Choosing rows, and sampling each contender in fresh processes.

use std::cell::RefCell;
use std::env;
use std::process::{self, Command, Stdio};

use crate::measure::percentile;
use crate::report::{Outcome, Row};

const SAMPLE_VARIABLE: &str = "BENCH_SAMPLE";
const FEWEST_RUNS: usize = 3;

/// One area's benchmark, set up from the command line.
pub struct Bench {
    json: bool,
    /// Unset means the fewest, or one when `quick`.
    runs: Option<usize>,
    /// Leaves out the peers.
    quick: bool,
    /// The rows asked for; none means all.
    wanted: Vec<String>,
    declared: RefCell<Vec<&'static str>>,
}

impl Bench {
    /// Reads `[--json] [--runs N] [--quick] [ROW...]`, and exits with 2 on anything else.
    pub fn from_args() -> Self {
        let mut bench = Self {
            json: false,
            runs: None,
            quick: false,
            wanted: Vec::new(),
            declared: RefCell::default(),
        };
        let mut args = env::args().skip(1);
        while let Some(arg) = args.next() {
            match arg.as_str() {
                "--json" => bench.json = true,
                "--quick" => bench.quick = true,
                "--runs" => match args.next().and_then(|runs| runs.parse().ok()) {
                    Some(runs) if runs >= FEWEST_RUNS => bench.runs = Some(runs),
                    _ => refuse(&format!("--runs needs a number, {FEWEST_RUNS} or more")),
                },
                _ if arg.starts_with('-') => refuse(&format!("unknown option {arg}")),
                _ => bench.wanted.push(arg),
            }
        }
        bench
    }

    /// A workload that gives one figure.
    pub fn row(&self, row: Row) -> Contest<'_, 1> {
        self.rows([row])
    }

    /// A workload that gives several figures from each run, in the order of `rows`.
    pub fn rows<const N: usize>(&self, rows: [Row; N]) -> Contest<'_, N> {
        self.declared.borrow_mut().extend(rows.map(|row| row.name));
        Contest {
            bench: self,
            rows,
            ours: None,
            peers: Vec::new(),
            skipped: Vec::new(),
        }
    }

    fn runs(&self) -> usize {
        let fewest = if self.quick { 1 } else { FEWEST_RUNS };
        self.runs.unwrap_or(fewest)
    }

    fn wants(&self, row: &Row) -> bool {
        self.wanted.is_empty() || self.wanted.iter().any(|name| name == row.name)
    }
}

impl Drop for Bench {
    // Only now is every row known, so only now can a misspelt one be reported.
    fn drop(&mut self) {
        let declared = self.declared.borrow();
        if let Some(unknown) = self
            .wanted
            .iter()
            .find(|name| !declared.contains(&name.as_str()))
        {
            refuse(&format!(
                "no row {unknown}; the rows are {}",
                declared.join(", ")
            ));
        }
    }
}

fn refuse(problem: &str) -> ! {
    eprintln!("{problem}\nusage: benches/run AREA [--json] [--runs N] [--quick] [ROW...]");
    process::exit(2)
}

/// What one run of a workload returns: an `f64`, or an array with one for each row.
pub trait Figures<const N: usize> {
    /// The figures, in the order of the rows.
    fn into_array(self) -> [f64; N];
}

impl Figures<1> for f64 {
    fn into_array(self) -> [f64; 1] {
        [self]
    }
}

impl<const N: usize> Figures<N> for [f64; N] {
    fn into_array(self) -> [f64; N] {
        self
    }
}

type Contender<'a, const N: usize> = (&'static str, Box<dyn FnOnce() -> [f64; N] + 'a>);

/// A workload and those who run it.
#[must_use = "nothing is measured until `run` is called"]
pub struct Contest<'a, const N: usize> {
    bench: &'a Bench,
    rows: [Row; N],
    ours: Option<Contender<'a, N>>,
    peers: Vec<Contender<'a, N>>,
    skipped: Vec<&'static str>,
}

impl<'a, const N: usize> Contest<'a, N> {
    /// How hostling runs the workload once.
    pub fn ours<F: Figures<N>>(mut self, run: impl FnOnce() -> F + 'a) -> Self {
        self.ours = Some(("ours", Box::new(|| run().into_array())));
        self
    }

    /// How a peer runs it once. A peer gives `f64::NAN` for a row that it has no part in.
    pub fn peer<F: Figures<N>>(mut self, name: &'static str, run: impl FnOnce() -> F + 'a) -> Self {
        self.peers.push((name, Box::new(|| run().into_array())));
        self
    }

    /// A peer that runs if it is `available`, and is otherwise reported as skipped.
    pub fn peer_if<F: Figures<N>>(
        self,
        available: bool,
        name: &'static str,
        run: impl FnOnce() -> F + 'a,
    ) -> Self {
        if available {
            self.peer(name, run)
        } else {
            self.skipped(name)
        }
    }

    /// A peer whose runtime is not installed.
    pub fn skipped(mut self, name: &'static str) -> Self {
        self.skipped.push(name);
        self
    }

    /// Measures everyone and prints the rows.
    pub fn run(self) {
        let Self {
            bench,
            rows,
            ours,
            peers,
            skipped,
        } = self;
        let mut contenders = peers;
        contenders.insert(0, ours.expect("a contest needs `ours`"));

        if let Ok(asked) = env::var(SAMPLE_VARIABLE) {
            return answer(&asked, &rows, contenders);
        }
        if !rows.iter().any(|row| bench.wants(row)) {
            return;
        }

        if bench.quick {
            contenders.truncate(1);
        }

        // Taking turns spreads a noisy spell of the machine over all contenders.
        let mut samples = vec![Vec::new(); contenders.len()];
        for _ in 0..bench.runs() {
            for ((name, _), samples) in contenders.iter().zip(&mut samples) {
                samples.push(sample(&rows[0], name));
            }
        }

        for (column, row) in rows.iter().enumerate().filter(|(_, row)| bench.wants(row)) {
            let mut medians = contenders.iter().zip(&samples).map(|((name, _), samples)| {
                let mut figures: Vec<f64> = samples.iter().map(|sample| sample[column]).collect();
                (*name, percentile(&mut figures, 50.0))
            });
            let (_, ours) = medians.next().expect("ours comes first");
            let peers = medians.filter(|(_, figure)| !figure.is_nan()).collect();
            let outcome = Outcome {
                row,
                ours,
                peers,
                skipped: &skipped,
            };
            println!(
                "{}",
                if bench.json {
                    outcome.json()
                } else {
                    outcome.table_line()
                }
            );
        }
    }
}

/// Runs one contender once in a fresh process.
fn sample(row: &Row, contender: &str) -> Vec<f64> {
    let output = Command::new(env::current_exe().expect("the benchmark's own path"))
        .env(SAMPLE_VARIABLE, format!("{}/{contender}", row.name))
        .stderr(Stdio::inherit())
        .output()
        .expect("the benchmark starts a copy of itself");
    assert!(
        output.status.success(),
        "{}: {contender} failed ({})",
        row.name,
        output.status
    );
    let printed = String::from_utf8_lossy(&output.stdout);
    let figures = printed.lines().last().expect("a sample prints its figures");
    figures
        .split(' ')
        .map(|figure| figure.parse().expect("a figure"))
        .collect()
}

/// The other end of [`sample`]: if the contender `asked` for is here, runs it and exits.
fn answer<const N: usize>(asked: &str, rows: &[Row], contenders: Vec<Contender<'_, N>>) {
    for (name, run) in contenders {
        if rows
            .iter()
            .any(|row| asked == format!("{}/{name}", row.name))
        {
            println!("\n{}", run().map(|figure| figure.to_string()).join(" "));
            process::exit(0);
        }
    }
}
