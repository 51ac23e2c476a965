//! Replays the run times recorded from other cron implementations.

use std::path::PathBuf;
use std::{env, fs};

use hostling::cron::{Cron, CronError, Dialect, parse_zone};
use jiff::Timestamp;
use serde::Deserialize;
use serde::de::DeserializeOwned;

/// How many runs a case lists, unless its schedule ends sooner.
const RUNS_RECORDED: usize = 5;

#[derive(Deserialize)]
struct Recorded {
    id: String,
    dialect: Dialect,
    expr: String,
    tz: String,
    after: Timestamp,
    next: Vec<Timestamp>,
}

#[derive(Deserialize)]
struct Invalid {
    dialect: Dialect,
    expr: String,
    why: String,
}

/// Runs every case in `file`, and reports all that `fault` finds wrong.
fn replay<Case: DeserializeOwned>(file: &str, fault: impl Fn(&Case) -> Option<String>) {
    let shipped = || PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests/data/cron");
    let path = env::var_os("CORPUS_DIR")
        .map_or_else(shipped, PathBuf::from)
        .join(file);
    let text =
        fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    let cases: Vec<Case> = serde_json::Deserializer::from_str(&text)
        .into_iter()
        .collect::<Result<_, _>>()
        .unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    assert!(!cases.is_empty(), "{} has no cases", path.display());

    let faults: Vec<String> = cases.iter().filter_map(fault).collect();
    println!(
        "{file}: {} of {} cases right",
        cases.len() - faults.len(),
        cases.len()
    );
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

fn runs(case: &Recorded) -> Result<Vec<Timestamp>, CronError> {
    let cron = Cron::parse_as(&case.expr, case.dialect)?.timezone(parse_zone(&case.tz)?);
    Ok(cron.upcoming(case.after).take(RUNS_RECORDED).collect())
}

#[test]
fn runs_fall_at_the_recorded_times() {
    replay("next.jsonl", |case: &Recorded| {
        let Recorded {
            id,
            expr,
            tz,
            after,
            next,
            ..
        } = case;
        let runs = runs(case);
        (runs.as_ref() != Ok(next))
            .then(|| format!("{id}: {expr:?} in {tz} after {after} gave {runs:?}, not {next:?}"))
    });
}

#[test]
fn invalid_expressions_are_refused() {
    replay("invalid.jsonl", |Invalid { dialect, expr, why }| {
        Cron::parse_as(expr, *dialect)
            .is_ok()
            .then(|| format!("{expr:?} was accepted: {why}"))
    });
}
