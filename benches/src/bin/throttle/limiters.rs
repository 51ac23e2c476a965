//! The Rust contenders behind one interface, each with the same slots, rate and burst.

use std::num::NonZeroU32;
use std::time::Duration;

use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use hostling::throttle::{Limits, Rate, Throttle};
use tokio::sync::Semaphore;

pub trait Limiter: Send + Sync + 'static {
    fn limited(slots: u32, per_second: u32) -> Self;

    fn admit<F: Future<Output = ()> + Send>(&self, work: F) -> impl Future<Output = ()> + Send;
}

/// What hostling's default comes to: 10 ms of the rate.
pub fn burst(per_second: u32) -> u32 {
    (per_second / 100).max(1)
}

impl Limiter for Throttle {
    fn limited(slots: u32, per_second: u32) -> Self {
        let limits = Limits::new().max_concurrency(slots);
        Throttle::new(limits.rate(Rate::per_second(per_second))).unwrap()
    }

    async fn admit<F: Future<Output = ()> + Send>(&self, work: F) {
        self.run(work).await.unwrap();
    }
}

pub struct Governed(Semaphore, DefaultDirectRateLimiter);

impl Limiter for Governed {
    fn limited(slots: u32, per_second: u32) -> Self {
        let quota = Quota::per_second(NonZeroU32::new(per_second).unwrap())
            .allow_burst(NonZeroU32::new(burst(per_second)).unwrap());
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
    fn limited(_slots: u32, per_second: u32) -> Self {
        let burst = burst(per_second) as usize;
        let limiter = leaky_bucket::RateLimiter::builder()
            .interval(Duration::from_millis(10))
            .refill(burst)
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
