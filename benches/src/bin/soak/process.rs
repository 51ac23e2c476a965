//! Runs a mixed workload in one process, and prints what that holds.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use hostling::cluster::Singleton;
use hostling::mailbox::{Address, Mailbox, MailboxService, Reply};
use hostling::retry::{Backoff, Retry};
use hostling::scheduler::{
    JobContext, JobSpec, Overlap, Query, RunRequest, Scheduler, Store, Trigger, blocking,
};
use hostling::throttle::{Limits, Rate, Throttle, ThrottleGroup};
use hostling::{CancellationToken, Host, Restart, Result, Services, async_trait, service_fn};
use hostling_benches::resident_bytes;
use tokio::time::sleep;

use crate::ms;

static RUNS: AtomicU64 = AtomicU64::new(0);

#[tokio::main]
pub async fn soak(minutes: u32, url: &str) -> Result {
    let folder = std::env::temp_dir().join(format!("hostling-soak-{}", std::process::id()));
    std::fs::create_dir(&folder)?;

    let mut host = Host::new();
    host.store(Store::open(url)?.relative_to(&folder))?;
    let scheduler = host.scheduler();
    add_jobs(&scheduler).await?;
    let mailbox = Mailbox::new();
    let address = mailbox.address();
    let restart = || Restart::always().unlimited().backoff(Backoff::fixed(ms(5)));
    host.add_hosted_service(mailbox.factory(Echo::default))
        .restart(restart());
    let term = |_| service_fn("term", |_| work(20));
    host.add_hosted_service(Singleton::new("singleton", term))
        .restart(restart());
    let services = host.services();
    host.add_hosted_service(service_fn("churn", |token| {
        churn(scheduler, services, address, token)
    }));

    let mut has_lasted = false;
    let result = host
        .run_until(async {
            report(minutes).await;
            has_lasted = true;
        })
        .await;
    // The crashes and the churn go on during shutdown, so only an early end is a failure.
    if !has_lasted {
        result?;
    }
    Ok(std::fs::remove_dir_all(folder)?)
}

async fn report(minutes: u32) {
    let count = |folder| std::fs::read_dir(folder).map_or(0, Iterator::count);
    println!("minute       MB  tasks  threads  files       runs");
    for minute in 1..=minutes {
        let (fewest, most) = task_range(Duration::from_secs(60)).await;
        let tasks = format!("{fewest}-{most}");
        let megabytes = resident_bytes() as f64 / 1e6;
        let (threads, files) = (count("/proc/self/task"), count("/proc/self/fd"));
        let runs = RUNS.load(Ordering::Relaxed);
        println!("{minute:6} {megabytes:8.1} {tasks:>6} {threads:8} {files:6} {runs:10}");
    }
}

/// Runs come in bursts, so one reading would show only where in a burst it fell. A leak raises the
/// fewest.
async fn task_range(period: Duration) -> (usize, usize) {
    let metrics = tokio::runtime::Handle::current().metrics();
    let (start, mut fewest, mut most) = (std::time::Instant::now(), usize::MAX, 0);
    while start.elapsed() < period {
        sleep(ms(37)).await;
        let tasks = metrics.num_alive_tasks();
        (fewest, most) = (fewest.min(tasks), most.max(tasks));
    }
    (fewest, most)
}

async fn work(millis: u64) -> Result {
    sleep(ms(millis)).await;
    Ok(())
}

/// Succeeds, fails, hangs or takes its time, by turns.
async fn moody(ctx: JobContext) -> Result {
    let number = RUNS.fetch_add(1, Ordering::Relaxed);
    ctx.write_output("some output");
    ctx.save("last", number)?;
    match number % 10 {
        0 => Err(std::io::Error::other("it failed").into()),
        1 => std::future::pending().await,
        2 | 3 => work(30).await,
        _ => Ok(()),
    }
}

async fn add_jobs(scheduler: &Scheduler) -> Result {
    scheduler.register_throttle(
        "api",
        Throttle::new(Limits::new().max_concurrency(8).rate(Rate::per_second(500)))?,
    )?;
    scheduler.register_handler("moody", moody)?;
    let overlaps = [
        Overlap::Skip,
        Overlap::Queue,
        Overlap::Allow,
        Overlap::Replace,
    ];
    for (number, overlap) in overlaps.into_iter().cycle().take(240).enumerate() {
        let job = with_policies(JobSpec::new(format!("job-{number}"), moody)).overlap(overlap);
        let job = match number {
            ..20 => job.throttle("api").trigger(Trigger::cron("* * * * * *")?),
            20..40 => job
                .max_concurrency(1)
                .trigger(Trigger::fixed_delay(ms(500))),
            _ => job
                .durable(false)
                .trigger(Trigger::every(ms(200)).jitter(ms(20))),
        };
        scheduler.add_job(job).await?;
    }
    let blocker = JobSpec::new("blocker", blocking(|_| Ok(()))).durable(false);
    Ok(scheduler
        .add_job(blocker.trigger(Trigger::every(ms(50))))
        .await?)
}

fn with_policies(job: JobSpec) -> JobSpec {
    job.timeout(ms(50))
        .grace(ms(10))
        .retry(Retry::times(1).backoff(Backoff::fixed(ms(10))))
}

/// Makes and drops one of everything, over and over.
async fn churn(
    scheduler: Scheduler,
    services: Services,
    echo: Address<Message>,
    token: CancellationToken,
) -> Result {
    let keyed =
        ThrottleGroup::<u64>::new(Limits::new().rate(Rate::per_second(100)))?.idle_timeout(ms(500));
    for round in 0.. {
        if token.is_cancelled() {
            break;
        }
        let name = format!("round-{round}");
        let _events = scheduler.events();
        let job = with_policies(JobSpec::for_handler(&name, "moody")).durable(round % 2 == 0);
        scheduler
            .add_job(job.trigger(Trigger::every(ms(20))))
            .await?;
        let run = scheduler
            .enqueue(RunRequest::new(&name).data([("round", round)]))
            .await?;
        _ = tokio::time::timeout(ms(40), run.outcome()).await;
        scheduler.jobs(Query::all().limit(50)).await?;
        scheduler.remove_job(&name).await?;

        let service = service_fn(name.clone(), |token| async move {
            token.cancelled().await;
            Ok(())
        });
        services.add(service).await?;
        services.remove(&name).await?;

        keyed.get(&round).run(work(1)).await??;
        echo.send_after(Message::Crash, ms(60_000)).cancel();
        echo.send_after(Message::Crash, ms(500));
        _ = echo.call(Message::Ping, ms(100)).await;
    }
    Ok(())
}

enum Message {
    Ping(Reply<()>),
    Tick,
    Crash,
}

#[derive(Default)]
struct Echo {}

#[async_trait]
impl MailboxService for Echo {
    type Message = Message;

    async fn init(&mut self, me: &Address<Message>) -> Result {
        me.send_interval(|| Message::Tick, ms(10))?;
        Ok(())
    }

    async fn handle(&mut self, message: Message, _: &Address<Message>) -> Result {
        match message {
            Message::Ping(reply) => reply.send(()),
            Message::Tick => {}
            Message::Crash => return Err(std::io::Error::other("it crashed").into()),
        }
        Ok(())
    }
}
