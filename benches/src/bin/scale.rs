//! What has no peer, at a usual size and at ten times that.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use hostling::config::Config;
use hostling::mailbox::{Address, Mailbox, MailboxService, Reply};
use hostling::throttle::{Limits, Rate, ThrottleGroup};
use hostling::{Host, Result, async_trait};
use hostling_benches::{Bench, Row, bytes_per_item, resident_bytes};

fn main() {
    let bench = Bench::from_args();
    for (rows, keys) in [
        (["new-key", "known-key", "key-bytes"], 100_000),
        (["new-key-x10", "known-key-x10", "key-bytes-x10"], 1_000_000),
    ] {
        let rows = [
            Row::lower(rows[0], "ns"),
            Row::lower(rows[1], "ns"),
            Row::lower(rows[2], "B"),
        ];
        bench
            .rows(rows)
            .ours(|| in_task(keyed_throttles(keys)))
            .run();
    }
    for (rows, messages) in [
        (["send", "call"], 100_000),
        (["send-x10", "call-x10"], 1_000_000),
    ] {
        bench
            .rows(rows.map(|row| Row::lower(row, "ns")))
            .ours(|| in_task(mailbox(messages)))
            .run();
    }
    for (row, tables) in [("config", 1_000), ("config-x10", 10_000)] {
        bench
            .row(Row::lower(row, "ms"))
            .ours(|| configuration(tables).unwrap())
            .run();
    }
}

fn in_task<T: Send + 'static>(work: impl Future<Output = Result<T>> + Send + 'static) -> T {
    let runtime = tokio::runtime::Runtime::new().unwrap();
    runtime.block_on(runtime.spawn(work)).unwrap().unwrap()
}

fn nanos_each(start: Instant, count: usize) -> f64 {
    start.elapsed().as_secs_f64() * 1e9 / count as f64
}

/// One call for each key when it is new, one when it is known, and the memory for each key.
async fn keyed_throttles(keys: usize) -> Result<[f64; 3]> {
    let group = ThrottleGroup::<usize>::new(Limits::new().rate(Rate::per_second(10).burst(10)))?;
    let (before, mut times) = (resident_bytes(), [0.0; 2]);
    for time in &mut times {
        let start = Instant::now();
        for key in 0..keys {
            group.get(&key).run(async {}).await?;
        }
        *time = nanos_each(start, keys);
    }
    Ok([times[0], times[1], bytes_per_item(before, keys)])
}

struct Echo;

#[async_trait]
impl MailboxService for Echo {
    type Message = Option<Reply<()>>;

    async fn handle(&mut self, reply: Self::Message, _: &Address<Self::Message>) -> Result {
        reply.into_iter().for_each(|reply| reply.send(()));
        Ok(())
    }
}

/// The time for each `send` until all are handled, and for each `call` in turn.
async fn mailbox(messages: usize) -> Result<[f64; 2]> {
    let (mut host, mailbox, patience) = (Host::new(), Mailbox::new(), Duration::from_secs(60));
    let echo = mailbox.address();
    host.add_hosted_service(mailbox.serve(Echo));
    host.start().await?;

    let start = Instant::now();
    for _ in 0..messages {
        echo.send(None).await?;
    }
    echo.call(Some, patience).await?;
    let (send, start) = (nanos_each(start, messages), Instant::now());
    for _ in 0..messages {
        echo.call(Some, patience).await?;
    }
    Ok([send, nanos_each(start, messages)])
}

/// Loading a file, and reading its tables as a typed section.
fn configuration(tables: usize) -> Result<f64> {
    let table = |number| format!("[jobs.job-{number}]\nevery = \"1h 30m\"\ntimeout = \"45s\"\n");
    let file = std::env::temp_dir().join(format!("hostling-scale-{}.toml", std::process::id()));
    std::fs::write(&file, (0..tables).map(table).collect::<String>())?;
    let start = Instant::now();
    let jobs: BTreeMap<String, BTreeMap<String, Duration>> =
        Config::load(&file)?.section("jobs")?;
    let took = start.elapsed();
    assert_eq!(jobs.len(), tables);
    std::fs::remove_file(file)?;
    Ok(took.as_secs_f64() * 1e3)
}
