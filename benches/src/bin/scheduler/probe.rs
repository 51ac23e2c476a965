//! What the jobs of every contender do, and how they are judged.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::{Duration, Instant, SystemTime};

use hostling_benches::{bytes_per_item, cpu_time, percentile, resident_bytes};

pub const EVERY_SECOND: &str = "* * * * * *";
/// The single schedule is an interval, since 200 cron ticks would take 200 s.
pub const PERIOD: Duration = Duration::from_millis(10);
pub const SINGLE_FIRES: usize = 300;
const TICKS: usize = 3;

#[derive(Clone, Copy)]
pub enum Work {
    None,
    /// A real wait, of 1 ms.
    Sleep,
}

/// Schedules that are due every second, and how late each was on each measured tick.
pub struct Herd {
    pub count: usize,
    work: Work,
    first_tick: i64,
    /// In microseconds, from 1; 0 is a fire that never came.
    lateness: Vec<AtomicU32>,
}

fn since_1970() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap()
}

impl Herd {
    /// Measuring begins after time to register, and at least one tick to warm up.
    pub fn new(count: usize, work: Work) -> &'static Self {
        let lateness = (0..count * TICKS).map(|_| AtomicU32::new(0)).collect();
        let first_tick = since_1970().as_secs() as i64 + 3;
        Box::leak(Box::new(Self {
            count,
            work,
            first_tick,
            lateness,
        }))
    }

    /// The job. Lateness is taken after its await, if it has one.
    pub async fn fire(&self, schedule: usize, tick: i64) {
        match self.work {
            Work::None => {}
            Work::Sleep => tokio::time::sleep(Duration::from_millis(1)).await,
        }
        let late = since_1970()
            .checked_sub(Duration::from_secs(tick as u64))
            .expect("it fired early");
        if let Ok(tick @ ..TICKS) = usize::try_from(tick - self.first_tick) {
            self.lateness[tick * self.count + schedule]
                .store(late.as_micros() as u32 + 1, Ordering::Relaxed);
        }
    }

    /// The 99th percentile of lateness in ms, and the CPU for each fire in µs.
    pub async fn figures(&self) -> [f64; 2] {
        let begin = Duration::from_secs(self.first_tick as u64) - Duration::from_millis(100);
        tokio::time::sleep(begin - since_1970()).await;
        let before = cpu_time();
        tokio::time::sleep(Duration::from_secs(TICKS as u64)).await;
        let cpu = cpu_time() - before;
        let micros = self
            .lateness
            .iter()
            .map(|late| late.load(Ordering::Relaxed));
        let mut late: Vec<_> = micros
            .filter(|&late| late > 0)
            .map(|late| f64::from(late) / 1e3)
            .collect();
        assert_eq!(late.len(), self.lateness.len(), "fires were lost");
        [
            percentile(&mut late, 99.0),
            cpu.as_secs_f64() * 1e6 / late.len() as f64,
        ]
    }
}

/// The time in ms until `register` has ended, and the memory for each schedule.
pub async fn registration(count: usize, register: impl Future<Output = ()>) -> [f64; 2] {
    let (before, start) = (resident_bytes(), Instant::now());
    register.await;
    [
        start.elapsed().as_secs_f64() * 1e3,
        bytes_per_item(before, count),
    ]
}
