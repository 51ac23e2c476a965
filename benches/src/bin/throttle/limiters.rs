//! The Rust contenders behind one interface, each with the same slots, rate and burst.

use std::num::NonZeroU32;
use std::time::Duration;

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use hostling::throttle::{Limits, Rate, Throttle};
use tokio::sync::Semaphore;

pub trait Limiter: Send + Sync + 'static {
    fn limited(slots: u32, per_second: u32, burst: u32) -> Self;

    fn admit<F: Future<Output = ()> + Send>(&self, work: F) -> impl Future<Output = ()> + Send;
}

impl Limiter for Throttle {
    fn limited(slots: u32, per_second: u32, burst: u32) -> Self {
        let limits = Limits::new().max_concurrency(slots);
        Throttle::new(limits.rate(Rate::per_second(per_second).burst(burst))).unwrap()
    }

    async fn admit<F: Future<Output = ()> + Send>(&self, work: F) {
        self.run(work).await.unwrap();
    }
}

pub struct Governed(Semaphore, DefaultDirectRateLimiter);

impl Limiter for Governed {
    fn limited(slots: u32, per_second: u32, burst: u32) -> Self {
        let quota = Quota::per_second(NonZeroU32::new(per_second).unwrap())
            .allow_burst(NonZeroU32::new(burst).unwrap());
        Self(Semaphore::new(slots as usize), RateLimiter::direct(quota))
    }

    async fn admit<F: Future<Output = ()> + Send>(&self, work: F) {
        let _slot = self.0.acquire().await.unwrap();
        self.1.until_ready().await;
        work.await;
    }
}

/// It has no concurrency limit, so it takes part only where that limit does not bind.
pub struct Leaky(leaky_bucket::RateLimiter);

impl Limiter for Leaky {
    fn limited(_slots: u32, per_second: u32, burst: u32) -> Self {
        let burst = burst as usize;
        let limiter = leaky_bucket::RateLimiter::builder()
            .interval(Duration::from_millis(10))
            .refill(per_second as usize / 100)
            .initial(burst)
            .max(burst)
            .build();
        Self(limiter)
    }

    async fn admit<F: Future<Output = ()> + Send>(&self, work: F) {
        self.0.acquire_one().await;
        work.await;
    }
}

/// A floor: a fair concurrency limit, with no rate and no clock.
impl Limiter for Semaphore {
    fn limited(slots: u32, _per_second: u32, _burst: u32) -> Self {
        Self::new(slots as usize)
    }

    async fn admit<F: Future<Output = ()> + Send>(&self, work: F) {
        let _slot = self.acquire().await.unwrap();
        work.await;
    }
}

/// A floor: what the runtime and the workload cost.
pub struct Unlimited;

impl Limiter for Unlimited {
    fn limited(_slots: u32, _per_second: u32, _burst: u32) -> Self {
        Self
    }

    async fn admit<F: Future<Output = ()> + Send>(&self, work: F) {
        work.await;
    }
}
