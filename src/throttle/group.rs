//! One throttle per key.

use std::borrow::Borrow;
use std::collections::HashMap;
use std::fmt;
use std::hash::Hash;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::error::LimitsError;
use super::handle::Throttle;
use super::limits::Limits;
use super::shared::SharedThrottle;

const DEFAULT_IDLE_TIMEOUT: Duration = Duration::from_secs(300);

/// The least time between sweeps, since each sweep looks at every key.
const SHORTEST_SWEEP_GAP: Duration = Duration::from_secs(1);

/// A throttle for each key, such as a customer or a host name, made when the key is first used.
///
/// A key is forgotten only when that cannot loosen its limit: nobody holds its throttle, its
/// allowance has refilled, it has the group's limits, and it has not been asked for during the idle
/// timeout. The group tidies up as it is used, and holds no timer. Clones share one group.
///
/// ```
/// use hostling::throttle::{Limits, Rate, ThrottleGroup};
///
/// let customers = ThrottleGroup::<String>::new(Limits::new().rate(Rate::per_minute(1)))?;
/// assert!(customers.get("acme").try_acquire().is_ok());
/// assert!(customers.get("acme").try_acquire().is_err());
/// assert!(customers.get("globex").try_acquire().is_ok());
/// # hostling::Result::<()>::Ok(())
/// ```
pub struct ThrottleGroup<K> {
    members: Arc<Mutex<Members<K>>>,
}

struct Members<K> {
    /// Uses the standard, DoS-resistant hasher, because keys are often untrusted input.
    by_key: HashMap<K, Member>,
    limits: Arc<Limits>,
    parent: Option<Arc<SharedThrottle>>,
    idle_timeout: Duration,
    swept_at: Instant,
}

struct Member {
    shared: Arc<SharedThrottle>,
    used_at: Instant,
}

impl<K: Eq + Hash> ThrottleGroup<K> {
    /// A group in which each key has those limits to itself.
    pub fn new(limits: Limits) -> Result<Self, LimitsError> {
        Self::build(limits, None)
    }

    /// A group whose throttles are all [children](Throttle::child) of `parent`.
    pub fn under(parent: &Throttle, limits: Limits) -> Result<Self, LimitsError> {
        Self::build(limits, Some(Arc::clone(&parent.shared)))
    }

    fn build(limits: Limits, parent: Option<Arc<SharedThrottle>>) -> Result<Self, LimitsError> {
        limits.validate()?;
        let members = Arc::new(Mutex::new(Members {
            by_key: HashMap::new(),
            limits: Arc::new(limits),
            parent,
            idle_timeout: DEFAULT_IDLE_TIMEOUT,
            swept_at: Instant::now(),
        }));
        Ok(Self { members })
    }

    /// Sets how long an unused key is kept. The default is 5 minutes.
    #[must_use]
    pub fn idle_timeout(self, timeout: Duration) -> Self {
        self.members.lock().idle_timeout = timeout;
        self
    }

    /// That key's throttle.
    pub fn get<Q>(&self, key: &Q) -> Throttle
    where
        K: Borrow<Q>,
        Q: Eq + Hash + ToOwned<Owned = K> + ?Sized,
    {
        let now = Instant::now();
        let mut members = self.members.lock();
        members.sweep_if_due(now);
        if let Some(member) = members.by_key.get_mut(key) {
            member.used_at = now;
            let shared = Arc::clone(&member.shared);
            return Throttle { shared };
        }
        let shared = SharedThrottle::new(Arc::clone(&members.limits), members.parent.clone());
        let member = Member {
            shared: Arc::clone(&shared),
            used_at: now,
        };
        members.by_key.insert(key.to_owned(), member);
        Throttle { shared }
    }

    /// The keys that have a throttle at present, in no particular order.
    pub fn keys(&self) -> Vec<K>
    where
        K: Clone,
    {
        let mut members = self.members.lock();
        members.sweep_if_due(Instant::now());
        members.by_key.keys().cloned().collect()
    }

    /// Does [`Throttle::set_limits`] for every key, present and future, but those whose limits
    /// differ from the group's.
    pub fn set_limits(&self, limits: Limits) -> Result<(), LimitsError> {
        limits.validate()?;
        let mut members = self.members.lock();
        let old = std::mem::replace(&mut members.limits, Arc::new(limits));
        for member in members.by_key.values() {
            member.shared.update_now(|state| {
                if *state.limits() == old {
                    state.set_limits(Arc::clone(&members.limits));
                }
            });
        }
        Ok(())
    }
}

impl<K: Eq + Hash> Members<K> {
    fn sweep_if_due(&mut self, now: Instant) {
        if now - self.swept_at < (self.idle_timeout / 2).max(SHORTEST_SWEEP_GAP) {
            return;
        }
        self.swept_at = now;
        self.by_key.retain(|_, member| {
            let unused =
                now - member.used_at >= self.idle_timeout && Arc::strong_count(&member.shared) == 1;
            let replaceable = |shared: &SharedThrottle| {
                shared.update_now(|state| state.is_at_rest() && *state.limits() == self.limits)
            };
            !(unused && replaceable(&member.shared))
        });
        self.by_key.shrink_to(self.by_key.len() * 2);
    }
}

impl<K> Clone for ThrottleGroup<K> {
    fn clone(&self) -> Self {
        let members = Arc::clone(&self.members);
        Self { members }
    }
}

impl<K> fmt::Debug for ThrottleGroup<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let members = self.members.lock();
        (f.debug_struct("ThrottleGroup"))
            .field("keys", &members.by_key.len())
            .field("limits", &members.limits)
            .finish_non_exhaustive()
    }
}
