//! A process of the cluster under test.

use std::fs::File;
use std::io::Write;
use std::sync::Arc;
use std::time::Duration;

use hostling::jiff::Timestamp;
use hostling::scheduler::{JobContext, JobSpec, Misfire, Overlap, Store, Trigger, with_state};
use hostling::{Cancelled, Host, Result};
use serde::{Deserialize, Serialize};

use crate::conformance::rig::ms;

pub const LEASE: Duration = Duration::from_secs(4);
pub const URL: &str = "FAULT_NODE_URL";
pub const FOLDER: &str = "FAULT_NODE_FOLDER";
/// Requested runs are spread over this many jobs, so that history can hold all their attempts.
pub const JOBS: usize = 250;

/// What a job writes to its process's file when it begins, and again when it has done its work.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Note {
    pub job: String,
    pub run: String,
    /// The request's number, or the tick's second.
    pub about: i64,
    pub process: u32,
    pub began: Timestamp,
    pub is_done: bool,
}

impl Note {
    /// Tells this execution of the run from any other.
    pub fn mark(&self) -> String {
        format!("{} {}", self.process, self.began)
    }
}

pub fn work_key(number: usize) -> String {
    format!("work/{}", number % JOBS)
}

/// If this process was started as a node, it serves as one and never returns.
pub async fn serve_if_asked() -> Result {
    let (Ok(url), Ok(folder)) = (std::env::var(URL), std::env::var(FOLDER)) else {
        return Ok(());
    };
    // The test holds the other end, so no node outlives it.
    std::thread::spawn(|| {
        _ = std::io::stdin().read_line(&mut String::new());
        std::process::exit(1);
    });
    let path = format!("{folder}/{}.notes", std::process::id());
    let notes = Arc::new(File::options().create(true).append(true).open(path)?);
    let job = |key: &str| JobSpec::new(key, with_state(notes.clone(), work));
    let each_second = Trigger::cron("* * * * * *")?.name("clock");

    let mut host = Host::new();
    host.store(Store::open(&url)?.lease(LEASE)?)?;
    let scheduler = host.scheduler();
    let every_tick = job("tick/every").misfire(Misfire::RunAll { cap: 1000 });
    for ticking in [every_tick.overlap(Overlap::Allow), job("tick/usual")] {
        scheduler
            .add_job(ticking.trigger(each_second.clone()))
            .await?;
    }
    for number in 0..JOBS {
        scheduler.add_job(job(&work_key(number))).await?;
    }
    for job in super::related::jobs(&folder)? {
        scheduler.add_job(job).await?;
    }
    host.run().await?;
    std::process::exit(0)
}

async fn work(notes: Arc<File>, ctx: JobContext) -> Result {
    let mut note = Note {
        job: ctx.job().to_string(),
        run: ctx.run_id().to_string(),
        about: ctx
            .data()
            .get("n")?
            .unwrap_or(ctx.scheduled_at().as_second()),
        process: std::process::id(),
        began: Timestamp::now(),
        is_done: false,
    };
    let write =
        |note: &Note| (&*notes).write_all(format!("{}\n", serde_json::json!(note)).as_bytes());
    write(&note)?;
    ctx.write_output(&note.mark());
    match note.about % 10 {
        // Long enough that every fault finds some running.
        0 => (ctx
            .token()
            .run_until_cancelled(tokio::time::sleep(ms(700)))
            .await)
            .ok_or(Cancelled)?,
        // These take no notice of their token, so a thawed node has successes to report.
        1 | 2 => tokio::time::sleep(ms(200)).await,
        _ => {}
    }
    note.is_done = true;
    Ok(write(&note)?)
}
