//! Runs that depend on one another, under the same faults: partitions, steps and dependents.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::fs::File;
use std::io::Write;
use std::path::Path;
use std::sync::Arc;

use hostling::Result;
use hostling::jiff::Timestamp;
use hostling::scheduler::{JobContext, JobSpec, RunRequest, Scheduler, with_state};
use hostling::throttle::Limits;
use serde::{Deserialize, Serialize};
use tokio::time::sleep;

use super::judge::{Fault, read_notes};
use crate::conformance::rig::ms;

pub const JOBS: [&str; 3] = ["ordered", "limited", "last"];
const LIMIT: usize = 2;
const PARTITIONS: usize = 4;
/// Each batch has this many runs of the first two jobs, and one that comes after them all.
const BATCH: usize = 12;
const BATCHES: usize = 25;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
enum Event {
    Began,
    StepRan,
    StepKept,
    Done,
}

#[derive(Debug, Serialize, Deserialize)]
struct Note {
    job: String,
    number: usize,
    process: u32,
    /// Of the execution.
    began: Timestamp,
    event: Event,
    at: Timestamp,
}

pub fn jobs(folder: &str) -> Result<[JobSpec; 3]> {
    let path = format!("{folder}/{}.related", std::process::id());
    let notes = Arc::new(File::options().create(true).append(true).open(path)?);
    let [ordered, limited, last] =
        JOBS.map(|key| JobSpec::new(key, with_state(notes.clone(), work)));
    let limits = Limits::new().max_concurrency(LIMIT as u32);
    Ok([
        ordered.ordered_per_partition(),
        limited.per_partition(limits),
        last,
    ])
}

async fn work(notes: Arc<File>, ctx: JobContext) -> Result {
    let (number, began) = (ctx.data().require("n")?, Timestamp::now());
    let write = |event| {
        let (job, process, at) = (ctx.job().to_string(), std::process::id(), Timestamp::now());
        let note = serde_json::json!(Note {
            job,
            number,
            process,
            began,
            event,
            at
        });
        anyhow::Ok((&*notes).write_all(format!("{note}\n").as_bytes())?)
    };
    write(Event::Began)?;
    ctx.step("first", async { write(Event::StepRan) }).await?;
    write(Event::StepKept)?;
    sleep(ms(60)).await;
    write(Event::Done)
}

/// `share` says how much of them may be enqueued so far.
pub async fn feed(client: &Scheduler, share: &Cell<f64>) -> Result {
    let request = |job, number: usize| {
        let request = RunRequest::new(job).data([("n", number)]);
        request
            .partition(number % PARTITIONS)
            .idempotency_key(number.to_string())
    };
    let enqueue = async |requests: Vec<RunRequest>| loop {
        match client.enqueue_many(requests.clone()).await {
            Ok(runs) => break runs,
            Err(_) => sleep(ms(20)).await,
        }
    };
    for batch in 0..BATCHES {
        while batch as f64 / BATCHES as f64 >= share.get() {
            sleep(ms(20)).await;
        }
        let numbers = batch * BATCH..(batch + 1) * BATCH;
        let requests = numbers.flat_map(|it| [request(JOBS[0], it), request(JOBS[1], it)]);
        let earlier = enqueue(requests.collect()).await;
        enqueue(vec![
            request(JOBS[2], batch).after(earlier.iter().map(|it| it.id())),
        ])
        .await;
    }
    Ok(())
}

pub fn judge(folder: &Path, faults: &[Fault]) -> Result {
    let notes: Vec<Note> = read_notes(folder, "related")?;
    let mut first = BTreeMap::new();
    for note in &notes {
        let time = first
            .entry((note.job.as_str(), note.number, note.event as u8))
            .or_insert(note.at);
        *time = note.at.min(*time);
    }
    let first = |job, number, event: Event| {
        let time = first.get(&(job, number, event as u8));
        *time.unwrap_or_else(|| panic!("{job} {number} has no {event:?}"))
    };
    for number in 0..BATCH * BATCHES {
        for job in &JOBS[..2] {
            let (done, last) = (first(job, number, Event::Done), number / BATCH);
            assert!(
                done < first(JOBS[2], last, Event::Began),
                "{last} did not wait for {job} {number}"
            );
            first(JOBS[2], last, Event::Done);
        }
        if let Some(before) = number.checked_sub(PARTITIONS) {
            let is_in_order =
                first(JOBS[0], before, Event::Done) < first(JOBS[0], number, Event::Began);
            assert!(is_in_order, "{number} began too soon");
        }
    }
    // A frozen node goes on for a moment with runs that are no longer its own.
    let is_sound = |note: &&Note| !faults.iter().any(|it| it.froze(note.process, note.began));
    for note in notes
        .iter()
        .filter(is_sound)
        .filter(|it| it.event == Event::StepRan)
    {
        let kept = first(&note.job, note.number, Event::StepKept);
        assert!(note.began < kept, "a step was repeated: {note:?}");
    }
    let whole = Vec::from_iter(
        notes
            .iter()
            .filter(is_sound)
            .filter(|it| it.event == Event::Done),
    );
    for (job, limit) in [(JOBS[0], 1), (JOBS[1], LIMIT)] {
        let of_job = || whole.iter().filter(|it| it.job == job);
        for note in of_job() {
            let overlaps = |it: &&&Note| {
                it.number % PARTITIONS == note.number % PARTITIONS
                    && (it.began..it.at).contains(&note.began)
            };
            assert!(
                of_job().filter(overlaps).count() <= limit,
                "over the limit at {note:?}"
            );
        }
    }
    let began = notes.iter().filter(|it| it.event == Event::Began).count();
    println!(
        "{} related runs repeated",
        began - (2 * BATCH + 1) * BATCHES
    );
    Ok(())
}
