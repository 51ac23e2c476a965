//! Tells systemd how the host is doing, when the unit has `Type=notify` or `Type=notify-reload`.

use std::time::Duration;

use sd_notify::NotifyState;
use tokio_util::task::AbortOnDropHandle;

use super::context::HostContext;
use super::lifetime::Lifetime;
use super::reload::ReloadEvent;

/// Sends notifications for as long as the host's `life` lasts.
pub(super) async fn announce<T>(context: HostContext, life: impl Future<Output = T>) -> T {
    if std::env::var_os("NOTIFY_SOCKET").is_none() {
        return life.await;
    }
    let lifetime = context.lifetime();
    (context.reloader()).observe(move |event| announce_reload(&lifetime, event));
    // Sent from a task, so that the watchdog fires if all the runtime's workers are blocked.
    let _watchdog = AbortOnDropHandle::new(tokio::spawn(feed_watchdog(context.clone())));
    tokio::join!(announce_life(context.lifetime()), life).1
}

async fn announce_life(lifetime: Lifetime) {
    if lifetime.started().await {
        notify(&[NotifyState::Ready]);
    }
    lifetime.stopping().await;
    notify(&[NotifyState::Stopping]);
}

fn announce_reload(lifetime: &Lifetime, event: ReloadEvent) {
    // During start-up or shutdown, the `READY` that ends a reload would be untrue.
    if !lifetime.is_started() || lifetime.is_stopping() {
        return;
    }
    match (event, NotifyState::monotonic_usec_now()) {
        (ReloadEvent::Began, Ok(now)) => notify(&[NotifyState::Reloading, now]),
        (ReloadEvent::Began, Err(_)) => notify(&[NotifyState::Reloading]),
        (ReloadEvent::Ended, _) => notify(&[NotifyState::Ready]),
    }
}

async fn feed_watchdog(context: HostContext) {
    let Some(timeout) = sd_notify::watchdog_enabled() else {
        return;
    };
    let mut ticks = tokio::time::interval((timeout / 2).max(Duration::from_millis(1)));
    ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
    loop {
        ticks.tick().await;
        if context.health().liveness().await.is_ok() {
            notify(&[NotifyState::Watchdog]);
        }
    }
}

fn notify(states: &[NotifyState<'_>]) {
    if let Err(error) = sd_notify::notify(states) {
        tracing::warn!(%error, "cannot notify systemd");
    }
}
