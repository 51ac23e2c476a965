//! Remembers which problems have been announced, so that each is announced once.
//!
//! Each kind has two sets of subjects in a store. Whoever adds one to `quiet` sends the alert, and
//! whoever removes it from `open` sends the recovery.

use std::time::Duration;

use anyhow::anyhow;
use hostling::Result;
use hostling::cluster::ExpiringSet;
use hostling::scheduler::{Scheduler, SchedulerError};

use super::alert::{Alert, Kind};
use super::delivery::Outbox;

const STORE_TIMEOUT: Duration = Duration::from_secs(5);
/// Longer than a yearly job takes to succeed again.
const OPEN_FOR: Duration = Duration::from_hours(400 * 24);
/// Bounds the alerts of something that keeps failing and recovering.
const QUIET_AFTER_RECOVERY: Duration = Duration::from_mins(5);

pub struct Tracker<'a> {
    pub store: &'a Scheduler,
    pub outbox: &'a Outbox,
    pub repeat_after: Duration,
}

impl Tracker<'_> {
    /// The subjects whose recovery has yet to be announced.
    pub async fn open(&self, kind: Kind) -> Result<Vec<String>> {
        in_time(self.set("open", kind).members()).await
    }

    /// The subjects that it is too soon to announce again.
    pub async fn quiet(&self, kind: Kind) -> Result<Vec<String>> {
        in_time(self.set("quiet", kind).members()).await
    }

    /// Sends the alert unless its subject is quiet, and says whether it did.
    pub async fn fire(&self, alert: &Alert) -> Result<bool> {
        let [quiet, open] = ["quiet", "open"].map(|set| self.set(set, alert.kind));
        let subject = member(alert.subject());
        if !in_time(quiet.insert_new(&subject, self.repeat_after)).await? {
            return Ok(false);
        }
        self.outbox.send(alert.clone());
        in_time(open.insert(&subject, OPEN_FOR)).await?;
        Ok(true)
    }

    /// Announces the recovery if the problem is open, and says whether it was.
    pub async fn resolve(&self, kind: Kind, subject: &str) -> Result<bool> {
        let was_open = in_time(self.set("open", kind).remove(&member(subject))).await?;
        if was_open {
            self.outbox.send(Alert::resolved(kind, subject));
            let quiet_for = QUIET_AFTER_RECOVERY.min(self.repeat_after);
            in_time(self.set("quiet", kind).insert(&member(subject), quiet_for)).await?;
        }
        Ok(was_open)
    }

    fn set(&self, name: &str, kind: Kind) -> ExpiringSet {
        ExpiringSet::new(self.store, format!("alerts/{name}/{kind}"))
    }
}

/// A job's name is a valid member as it is. A service's may be any text.
fn member(subject: &str) -> String {
    subject[..subject.floor_char_boundary(255)].replace(char::is_control, "?")
}

pub async fn in_time<T>(call: impl Future<Output = Result<T, SchedulerError>>) -> Result<T> {
    let answer = tokio::time::timeout(STORE_TIMEOUT, call).await;
    Ok(answer.map_err(|_| anyhow!("the store did not answer within {STORE_TIMEOUT:?}"))??)
}
