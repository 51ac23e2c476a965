//! Holds the jobs' own notes against the faults, and against what the store accepted.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use hostling::Result;
use hostling::jiff::Timestamp;
use hostling::scheduler::{Query, Scheduler};
use serde::de::DeserializeOwned;

use super::node::{LEASE, Note};
use crate::conformance::rig::ms;

#[derive(Debug)]
pub struct Fault {
    /// `None` if it hit them all.
    pub process: Option<u32>,
    pub from: Timestamp,
    pub until: Timestamp,
}

impl Fault {
    /// Whether it can have stopped the process for a while, in an execution that began then.
    pub fn froze(&self, process: u32, began: Timestamp) -> bool {
        self.process == Some(process) && self.from - LEASE < began && began < self.until + ms(500)
    }

    /// Whether it can have kept this execution's node from acknowledging it.
    fn hit(&self, execution: &Note) -> bool {
        // A node may be halfway through starting a run as it is frozen, or be killed with a lapsed
        // lease just after the database is back.
        let is_near =
            self.from - 2 * LEASE < execution.began && execution.began < self.until + LEASE;
        is_near
            && self
                .process
                .is_none_or(|process| process == execution.process)
    }
}

pub async fn judge(
    client: &Scheduler,
    folder: &Path,
    requested: usize,
    faults: &[Fault],
) -> Result {
    let notes: Vec<Note> = read_notes(folder, "notes")?;
    let mut runs = BTreeMap::<_, BTreeSet<_>>::new();
    let mut executions = BTreeMap::<_, Vec<_>>::new();
    for note in notes.iter().filter(|note| !note.is_done) {
        (runs.entry((note.job.as_str(), note.about)).or_default()).insert(&note.run);
        executions.entry(note.run.as_str()).or_default().push(note);
    }
    let done = BTreeSet::from_iter(
        notes
            .iter()
            .filter(|it| it.is_done)
            .map(|it| (&it.run, it.mark())),
    );

    for (what, runs) in &runs {
        assert_eq!(runs.len(), 1, "{what:?} has several runs");
    }
    let of = |job| {
        runs.keys()
            .filter(move |key| key.0.starts_with(job))
            .map(|key| key.1)
    };
    assert_eq!(of("work/").count(), requested, "requested runs were lost");
    let ticks = Vec::from_iter(of("tick/every"));
    assert!(ticks.len() > 3 && of("tick/usual").count() > 1);
    assert!(
        ticks.windows(2).all(|pair| pair[1] == pair[0] + 1),
        "a tick was lost: {ticks:?}"
    );
    assert_eq!(client.failed_runs(Query::all()).await?, []);

    let mut acknowledged = 0;
    let jobs = client.jobs(Query::all()).await?;
    for job in jobs.iter().filter(|job| job.key.group().is_some()) {
        acknowledged += job.counts.succeeded as usize;
        let history = client.history(&job.key).await?;
        for record in history.iter().filter(|record| record.outcome.is_success()) {
            let run = record.id.to_string();
            assert!(
                done.contains(&(&run, record.output.clone())),
                "{record:?} was never done"
            );
            check_repeats(&executions[run.as_str()], &record.output, faults);
        }
    }
    assert_eq!(
        acknowledged,
        executions.len(),
        "each run is acknowledged once"
    );

    let repeated = executions.values().filter(|it| it.len() > 1).count();
    println!(
        "{} runs, {} ticks, {repeated} repeated",
        executions.len(),
        ticks.len()
    );
    assert!(
        repeated > 0,
        "the faults cut nothing off, so they proved nothing"
    );
    Ok(())
}

/// Every execution but the accepted one must have been hit by a fault, and must not have taken the
/// run over from the accepted one.
fn check_repeats(executions: &[&Note], accepted: &str, faults: &[Fault]) {
    let (accepted, others): (Vec<&Note>, Vec<_>) =
        executions.iter().partition(|it| it.mark() == accepted);
    for other in others {
        let hits = Vec::from_iter(faults.iter().filter(|fault| fault.hit(other)));
        assert!(
            !hits.is_empty(),
            "a repeat without a fault: {executions:?} {faults:?}"
        );
        let began_on_thawing = hits
            .iter()
            .any(|it| it.process.is_some() && it.from < other.began);
        let is_stale = other.began > accepted[0].began && !began_on_thawing;
        assert!(
            !is_stale,
            "a stale acknowledgement: {accepted:?} of {executions:?}"
        );
    }
}

pub fn read_notes<T: DeserializeOwned>(folder: &Path, extension: &str) -> Result<Vec<T>> {
    let mut notes = Vec::new();
    for entry in std::fs::read_dir(folder)? {
        let path = entry?.path();
        if path.extension().is_some_and(|it| it == extension) {
            // A kill can cut the last line short.
            let text = std::fs::read_to_string(path)?;
            for line in text
                .split_inclusive('\n')
                .filter(|line| line.ends_with('\n'))
            {
                notes.push(serde_json::from_str(line)?);
            }
        }
    }
    Ok(notes)
}
