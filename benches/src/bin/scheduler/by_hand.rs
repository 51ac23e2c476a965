//! What programmers write themselves: a task that loops on the `cron` crate, `sleep_until` and a
//! token.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use chrono::Utc;
use hostling_benches::percentile;
use tokio::time::{Instant, sleep_until};
use tokio_util::sync::CancellationToken;

use crate::probe::{EVERY_SECOND, Herd, PERIOD, SINGLE_FIRES, registration};

static WAITING: AtomicUsize = AtomicUsize::new(0);

fn schedule<F>(expression: &str, token: CancellationToken, job: impl Fn(i64) -> F + Send + 'static)
where
    F: Future<Output = ()> + Send,
{
    let schedule: cron::Schedule = expression.parse().unwrap();
    tokio::spawn(async move {
        WAITING.fetch_add(1, Ordering::Relaxed);
        while let Some(next) = schedule.upcoming(Utc).next() {
            let wait = (next - Utc::now()).to_std().unwrap_or_default();
            tokio::select! {
                () = token.cancelled() => break,
                () = sleep_until(Instant::now() + wait) => job(next.timestamp()).await,
            }
        }
    });
}

pub async fn register(expressions: Vec<String>) -> [f64; 2] {
    let token = CancellationToken::new();
    registration(expressions.len(), async {
        for expression in &expressions {
            schedule(expression, token.clone(), |_| async {});
        }
        while WAITING.load(Ordering::Relaxed) < expressions.len() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    })
    .await
}

pub async fn single() -> f64 {
    let task = tokio::spawn(async {
        let (token, mut next, mut late) = (CancellationToken::new(), Instant::now(), Vec::new());
        while late.len() < SINGLE_FIRES {
            next += PERIOD;
            token.run_until_cancelled(sleep_until(next)).await;
            late.push(next.elapsed().as_secs_f64() * 1e3);
        }
        percentile(&mut late, 99.0)
    });
    task.await.unwrap()
}

/// Each task has a child token, so that they do not contend for one token's lock.
pub async fn herd(herd: &'static Herd) -> [f64; 2] {
    let token = CancellationToken::new();
    for number in 0..herd.count {
        schedule(EVERY_SECOND, token.child_token(), move |tick| {
            herd.fire(number, tick)
        });
    }
    herd.figures().await
}
