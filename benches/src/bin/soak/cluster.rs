//! Feeds three workers from a client, kills them by turns, and prints what they and the server hold.

use std::collections::{BTreeMap, VecDeque};
use std::process::Stdio;
use std::time::Duration;

use hostling::Result;
use hostling::scheduler::{Query, RunRequest, RunState, Scheduler, Store, Unique};
use hostling::sqlx::{AssertSqlSafe, Connection, PgConnection, query_as, query_scalar};
use hostling_benches::queue::Route;
use hostling_benches::resident_bytes_of;
use tokio::io::{AsyncBufReadExt, BufReader};
use tokio::process::{Child, Command};
use tokio::task::JoinHandle;
use tokio::time::{interval, sleep};

use crate::audit::{Audit, Item, Kind, Note, now};
use crate::jobs::{Debounced, Delayed, Gather, Limited, Ordered};
use crate::ms;

const ROUND: Duration = Duration::from_millis(200);
/// A round has this many of each kind of request.
const BATCH: u64 = 8;
const KILL_EVERY: Duration = Duration::from_secs(20);

struct Worker {
    process: Child,
    notes: JoinHandle<Vec<Note>>,
}

impl Worker {
    fn start(url: &str) -> Result<Self> {
        let mut process = Command::new(std::env::current_exe()?)
            .args(["worker", url])
            .env("RUST_LOG", "warn,hostling::run=error")
            .stdout(Stdio::piped())
            .kill_on_drop(true)
            .spawn()?;
        let mut lines = BufReader::new(process.stdout.take().expect("it is piped")).lines();
        let notes = tokio::spawn(async move {
            let mut notes = Vec::new();
            while let Ok(Some(line)) = lines.next_line().await {
                match serde_json::from_str(&line) {
                    Ok(note) => notes.push(note),
                    Err(_) => eprintln!("{line}"),
                }
            }
            notes
        });
        Ok(Self { process, notes })
    }

    async fn kill(mut self) -> Result<(Vec<Note>, Duration)> {
        assert_eq!(self.process.try_wait()?, None, "a worker ended by itself");
        self.process.kill().await?;
        let died = now();
        Ok((self.notes.await?, died))
    }
}

pub async fn soak(minutes: u32, route: &Route) -> Result {
    let store = Store::open(&route.url)?;
    store.migrate().await?;
    let client = Scheduler::client(store)?;
    let mut server = PgConnection::connect(&route.direct).await?;
    // The first is never killed, so that a leak has time to show.
    let mut workers = VecDeque::new();
    for _ in 0..3 {
        workers.push_back(Worker::start(&route.url)?);
    }

    let (mut audit, mut lives, mut samples) = (Audit::default(), Vec::new(), Samples::default());
    let feed = async {
        let mut ticks = interval(ROUND);
        for round in 0..u64::from(minutes) * 60_000 / ROUND.as_millis() as u64 {
            ticks.tick().await;
            request(&client, round, &mut audit).await?;
        }
        Result::<()>::Ok(())
    };
    let watch = async {
        for minute in 1..=minutes {
            for turn in 1..=60 / KILL_EVERY.as_secs() {
                sleep(KILL_EVERY).await;
                if turn * KILL_EVERY.as_secs() == 60 {
                    samples.take(&workers, &mut server).await?;
                    eprintln!("minute {minute} of {minutes}");
                }
                lives.push(workers.remove(1).expect("there are three").kill().await?);
                workers.push_back(Worker::start(&route.url)?);
            }
        }
        Ok(())
    };
    tokio::try_join!(feed, watch)?;
    samples.print();

    let left = drain(&client).await?;
    let failed = client
        .count_runs(Query::all().state(RunState::Failed))
        .await?;
    println!(
        "{} kills; {left} runs unfinished, {failed} failed",
        lives.len()
    );
    for worker in workers {
        lives.push(worker.kill().await?);
    }
    for (notes, died) in lives {
        audit.add_life(notes, died);
    }
    assert!(audit.passes() && left + failed == 0, "the soak failed");
    Ok(())
}

/// Makes one round's requests, and enters what must come of them.
async fn request(client: &Scheduler, round: u64, audit: &mut Audit) -> Result {
    let mut want = |kind, key, number, delay| {
        let item = Item { key, number };
        audit.wanted.insert((kind, item), now() + delay);
        item
    };
    let numbers = round * BATCH..(round + 1) * BATCH;

    // Four arrive together in each partition, so its limit is always pressed.
    let parts = numbers.clone().map(|number| {
        let item = want(Kind::Limited, number / 4 % 50, number, ms(0));
        RunRequest::of(&Limited(item)).partition(item.key.to_string())
    });
    let parts = client.enqueue_many(parts).await?;
    let sum = want(Kind::Gather, 0, numbers.clone().sum(), ms(0));
    let mut requests = vec![RunRequest::of(&Gather(sum)).after(parts.iter().map(|run| run.id()))];
    for number in numbers {
        // Each partition gets two in a row.
        for place in 1..=2 {
            let item = want(Kind::Ordered, number % 40, number / 40 * 2 + place, ms(0));
            requests.push(RunRequest::of(&Ordered(item)).partition(item.key.to_string()));
        }
        for (key, delay) in [(0, ms(0)), (1, ms(2000))] {
            let item = want(Kind::Delayed, key, number, delay);
            requests.push(RunRequest::of(&Delayed(item)).delay(delay));
        }
    }
    // A key gets ten requests and is never used again. Only the last of them has to run.
    let key = round / 10;
    let change = match round % 10 {
        9 => want(Kind::Debounced, key, round, ms(0)),
        _ => Item { key, number: round },
    };
    let debounced = RunRequest::of(&Debounced(change)).unique(key.to_string(), Unique::Replace);
    requests.push(debounced.delay(ms(300)).max_wait(ms(500)));
    client.enqueue_many(requests).await?;

    let moved = want(Kind::Delayed, 2, round, ms(1000));
    let soon = hostling::jiff::Timestamp::now() + ms(1000);
    let dropped = Item {
        key: 3,
        number: round,
    };
    let later = [(moved, ms(3_600_000)), (dropped, ms(20_000))];
    let later = later.map(|(item, delay)| RunRequest::of(&Delayed(item)).delay(delay));
    let later = client.enqueue_many(later).await?;
    let (moving, cancelling) = (
        client.reschedule(later[0].id(), soon),
        client.cancel(later[1].id()),
    );
    tokio::try_join!(moving, cancelling)?;
    audit.cancelled.insert((Kind::Delayed, dropped));
    Ok(())
}

/// Waits up to a minute for the last runs, and gives the number that are still unfinished.
async fn drain(client: &Scheduler) -> Result<u64> {
    let mut left = 0;
    for _ in 0..60 {
        sleep(ms(1000)).await;
        let overview = client.overview().await?;
        left = (overview.waiting + overview.running) as u64;
        if left == 0 {
            break;
        }
    }
    Ok(left)
}

/// Each measure's readings, one a minute.
#[derive(Default)]
struct Samples(BTreeMap<String, Vec<i64>>);

impl Samples {
    async fn take(&mut self, workers: &VecDeque<Worker>, server: &mut PgConnection) -> Result {
        let mut add = |name: String, reading| self.0.entry(name).or_default().push(reading);
        for (worker, age) in workers.iter().zip(["never killed", "40 s old", "20 s old"]) {
            let bytes = resident_bytes_of(worker.process.id().expect("it is running"));
            add(format!("worker {age}, kB"), bytes as i64 / 1000);
        }
        let others =
            "SELECT count(*) - 1 FROM pg_stat_activity WHERE backend_type = 'client backend'";
        add(
            "connections".into(),
            query_scalar(others).fetch_one(&mut *server).await?,
        );
        let sizes = "SELECT relname::text, pg_total_relation_size(relid) FROM pg_stat_user_tables";
        let sizes: Vec<(String, i64)> = query_as(sizes).fetch_all(&mut *server).await?;
        for (table, bytes) in sizes {
            let count = query_scalar(AssertSqlSafe(format!("SELECT count(*) FROM {table}")));
            add(
                format!("{table}, rows"),
                count.fetch_one(&mut *server).await?,
            );
            add(format!("{table}, kB"), bytes / 1000);
        }
        Ok(())
    }

    fn print(&self) {
        for (name, readings) in &self.0 {
            let readings: String = readings.iter().map(|it| format!("{it:8}")).collect();
            println!("{name:28}{readings}");
        }
    }
}
