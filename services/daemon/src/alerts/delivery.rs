//! Runs the command for each alert: one at a time, and at a bounded rate.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use anyhow::bail;
use hostling::throttle::{Limits, Rate, Throttle};
use hostling::{Result, Watched};
use serde_json::json;
use tokio::io::AsyncWriteExt;
use tokio::net::unix::pipe;
use tokio::sync::mpsc;
use tokio::time::{sleep, timeout};

use super::alert::Alert;
use crate::process::janitor::Janitor;
use crate::process::output::log_line;
use crate::process::running::{Running, TermOrder, require_success};
use crate::settings::alerts::AlertSettings;
use crate::settings::daemon::Settings;

const MAX_WAITING: usize = 100;
const PER_MINUTE: u32 = 20;
/// The wait before each attempt.
const ATTEMPTS: [Duration; 3] = [
    Duration::ZERO,
    Duration::from_secs(2),
    Duration::from_secs(10),
];
const KILL_AFTER: Duration = Duration::from_secs(1);

#[derive(Clone)]
pub struct Outbox {
    sender: mpsc::Sender<Alert>,
    dropped: Arc<AtomicU64>,
}

pub struct Delivery {
    receiver: mpsc::Receiver<Alert>,
    dropped: Arc<AtomicU64>,
}

pub fn channel() -> (Outbox, Delivery) {
    let (sender, receiver) = mpsc::channel(MAX_WAITING);
    let dropped = Arc::<AtomicU64>::default();
    let outbox = Outbox {
        sender,
        dropped: dropped.clone(),
    };
    (outbox, Delivery { receiver, dropped })
}

impl Outbox {
    pub fn send(&self, alert: Alert) {
        if let Err(refused) = self.sender.try_send(alert) {
            let summary = refused.into_inner().summary;
            tracing::error!(summary, "too many alerts are waiting; this one is dropped");
            self.dropped.fetch_add(1, Ordering::Relaxed);
        }
    }
}

impl Delivery {
    /// Ends once every outbox is gone and nothing waits.
    pub async fn run(mut self, settings: &Watched<Settings>, janitor: &Janitor) -> Result {
        let rate = Rate::per_minute(PER_MINUTE).burst(PER_MINUTE);
        let throttle = Throttle::new(Limits::new().rate(rate))?;
        let machine = gethostname::gethostname();
        let node = format!("{}:{}", machine.display(), std::process::id());
        while let Some(alert) = self.receiver.recv().await {
            let _permit = throttle.acquire().await?;
            let dropped = self.dropped.swap(0, Ordering::Relaxed);
            let mut input = json!(alert);
            (input["node"], input["dropped"]) = (json!(node), json!(dropped));
            if !deliver(&alert.summary, &format!("{input}\n"), settings, janitor).await {
                self.dropped.fetch_add(dropped + 1, Ordering::Relaxed);
            }
        }
        Ok(())
    }
}

async fn deliver(
    summary: &str,
    input: &str,
    settings: &Watched<Settings>,
    janitor: &Janitor,
) -> bool {
    for (attempt, wait) in (1..).zip(ATTEMPTS) {
        sleep(wait).await;
        // A reload may have mended the command, or taken it away.
        let Some(alerts) = settings.get().alerts.clone() else {
            return true;
        };
        let Err(error) = run_command(&alerts, input.to_owned(), janitor).await else {
            tracing::info!(summary, "alert sent");
            return true;
        };
        let error = format!("{error:#}");
        tracing::warn!(summary, attempt, error, "the alert command failed");
    }
    tracing::error!(summary, "the alert could not be sent, and is dropped");
    false
}

async fn run_command(settings: &AlertSettings, input: String, janitor: &Janitor) -> Result {
    let (mut writer, reader) = pipe::pipe()?;
    let command = settings.command.to_command();
    let mut running = Running::start_reading(reader.into_blocking_fd()?.into(), command, janitor)?;
    // A command need not read its input.
    tokio::spawn(async move { writer.write_all(input.as_bytes()).await });
    let Ok(status) = timeout(settings.timeout, running.wait(&mut log_line)).await else {
        (running.end(TermOrder::AllAtOnce, sleep(KILL_AFTER), &mut log_line)).await;
        bail!("it took longer than {:?}", settings.timeout);
    };
    // A mailer may go on in the background.
    running.release();
    require_success(status?)
}
