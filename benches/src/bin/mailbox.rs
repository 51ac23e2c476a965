//! Delayed messages, beside a task and a sleep for each, and Elixir's `send_after`.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use hostling::mailbox::{Address, Mailbox, MailboxService, Timer};
use hostling::{Host, Result, async_trait};
use hostling_benches::{Bench, Row, bytes_per_item, installed, percentile, resident_bytes};
use tokio::sync::{mpsc, oneshot};
use tokio::task::JoinHandle;

const TIMERS: usize = 1_000_000;
/// Multiplying by this prime scatters the deadlines, so that they do not arrive in order.
const SCATTER: usize = 7919;
/// Time to set every timer before the first is due, and then the time in which all fire.
const LEAD: Duration = Duration::from_secs(2);
const WINDOW: Duration = Duration::from_secs(2);

fn main() {
    let bench = Bench::from_args();
    let has_elixir = installed("elixir");
    bench
        .rows([
            Row::higher("timer-insert", "M/s"),
            Row::higher("timer-cancel", "M/s"),
        ])
        .ours(rates::<Ours>)
        .peer("task + sleep", rates::<TaskAndSleep>)
        .peer_if(has_elixir, "Elixir", || elixir("rates"))
        .run();
    bench
        .row(Row::lower("timer-bytes", "B"))
        .ours(bytes::<Ours>)
        .peer("task + sleep", bytes::<TaskAndSleep>)
        .peer_if(has_elixir, "Elixir", || elixir("bytes"))
        .run();
    bench
        .row(Row::lower("timer-p99", "ms"))
        .ours(lateness::<Ours>)
        .peer("task + sleep", lateness::<TaskAndSleep>)
        .peer_if(has_elixir, "Elixir", || elixir("lateness"))
        .run();
}

/// Notes how late each message is. A message is its deadline, in nanoseconds since `epoch`.
struct Recorder {
    epoch: Instant,
    late_ms: Vec<f64>,
    done: Option<oneshot::Sender<Vec<f64>>>,
}

impl Recorder {
    fn record(&mut self, due: u64) {
        let late = self.epoch.elapsed().checked_sub(Duration::from_nanos(due));
        self.late_ms
            .push(late.expect("no timer is early").as_secs_f64() * 1000.0);
        if self.late_ms.len() == TIMERS {
            self.done
                .take()
                .unwrap()
                .send(std::mem::take(&mut self.late_ms))
                .unwrap();
        }
    }
}

#[async_trait]
impl MailboxService for Recorder {
    type Message = u64;

    async fn handle(&mut self, due: u64, _: &Address<u64>) -> Result<()> {
        self.record(due);
        Ok(())
    }
}

trait Contender {
    type Timer;
    async fn start(recorder: Recorder) -> Self;
    fn send_after(&self, message: u64, delay: Duration) -> Self::Timer;
    fn cancel(timer: Self::Timer);
}

struct Ours {
    address: Address<u64>,
    _host: Host,
}

impl Contender for Ours {
    type Timer = Timer<u64>;

    async fn start(recorder: Recorder) -> Self {
        let (mut host, mailbox) = (Host::new(), Mailbox::new());
        let address = mailbox.address();
        host.add_hosted_service(mailbox.serve(recorder));
        host.start().await.unwrap();
        Self {
            address,
            _host: host,
        }
    }

    fn send_after(&self, message: u64, delay: Duration) -> Timer<u64> {
        self.address.send_after(message, delay)
    }

    fn cancel(timer: Timer<u64>) {
        timer.cancel().expect("the timer is pending");
    }
}

struct TaskAndSleep(mpsc::UnboundedSender<u64>);

impl Contender for TaskAndSleep {
    type Timer = JoinHandle<()>;

    async fn start(mut recorder: Recorder) -> Self {
        let (sender, mut receiver) = mpsc::unbounded_channel();
        tokio::spawn(async move {
            while let Some(due) = receiver.recv().await {
                recorder.record(due);
            }
        });
        Self(sender)
    }

    fn send_after(&self, message: u64, delay: Duration) -> JoinHandle<()> {
        let (sender, due) = (self.0.clone(), tokio::time::Instant::now() + delay);
        tokio::spawn(async move {
            tokio::time::sleep_until(due).await;
            let _ = sender.send(message);
        })
    }

    fn cancel(timer: JoinHandle<()>) {
        timer.abort();
    }
}

/// Runs `work` with a started contender, its epoch, and the lateness that it will report.
fn with<C: Contender, T>(
    work: impl AsyncFnOnce(C, Instant, oneshot::Receiver<Vec<f64>>) -> T,
) -> T {
    tokio::runtime::Runtime::new().unwrap().block_on(async {
        let (done, late_ms) = oneshot::channel();
        let epoch = Instant::now();
        let recorder = Recorder {
            epoch,
            late_ms: Vec::with_capacity(TIMERS),
            done: Some(done),
        };
        work(C::start(recorder).await, epoch, late_ms).await
    })
}

fn set_far_timers<C: Contender>(contender: &C) -> impl Iterator<Item = C::Timer> {
    (0..TIMERS).map(|index| {
        let delay = Duration::from_millis((60_000 + index * SCATTER % 60_000) as u64);
        contender.send_after(index as u64, delay)
    })
}

/// Gives a peer's workers time to finish what `send_after` began.
async fn settle() {
    tokio::time::sleep(Duration::from_millis(500)).await;
}

fn rates<C: Contender>() -> [f64; 2] {
    let millions_a_second = |since: Instant| TIMERS as f64 / since.elapsed().as_secs_f64() / 1e6;
    with(async |contender: C, _, _| {
        let start = Instant::now();
        let timers: Vec<_> = set_far_timers(&contender).collect();
        let insert = millions_a_second(start);
        settle().await;
        let start = Instant::now();
        timers.into_iter().for_each(C::cancel);
        [insert, millions_a_second(start)]
    })
}

/// No contender keeps its handles.
fn bytes<C: Contender>() -> f64 {
    with(async |contender: C, _, _| {
        let before = resident_bytes();
        set_far_timers(&contender).for_each(drop);
        settle().await;
        bytes_per_item(before, TIMERS)
    })
}

fn lateness<C: Contender>() -> f64 {
    with(async |contender: C, epoch, late_ms| {
        for index in 0..TIMERS {
            let due = LEAD + WINDOW / TIMERS as u32 * (index * SCATTER % TIMERS) as u32;
            contender.send_after(due.as_nanos() as u64, due.saturating_sub(epoch.elapsed()));
        }
        percentile(&mut late_ms.await.unwrap(), 99.0)
    })
}

fn elixir<const N: usize>(workload: &str) -> [f64; N] {
    let script = concat!(env!("CARGO_MANIFEST_DIR"), "/peers/mailbox.exs");
    let mut command = Command::new("elixir");
    command
        .args([script, workload, &TIMERS.to_string()])
        .stderr(Stdio::inherit());
    let printed = String::from_utf8(command.output().unwrap().stdout).unwrap();
    let figures: Vec<f64> = printed
        .split_whitespace()
        .map(|figure| figure.parse().unwrap())
        .collect();
    figures.try_into().expect("a figure for each row")
}
