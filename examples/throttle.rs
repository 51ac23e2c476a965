//! Three calls through a one-a-second throttle. The first starts at once, the others a second
//! apart, and each caller gets its own result.

use std::time::{Duration, Instant};

use hostling::Result;
use hostling::throttle::{Limits, Throttle};

#[tokio::main]
async fn main() -> Result {
    let throttle = Throttle::new(Limits::new().spacing(Duration::from_secs(1)))?;
    let began = Instant::now();

    let square = async |number: u32| {
        let elapsed = began.elapsed().as_secs_f64();
        println!("call {number} started at {elapsed:.3} s");
        number * number
    };
    let results = tokio::try_join!(
        biased;
        throttle.run(square(1)),
        throttle.run(square(2)),
        throttle.run(square(3)),
    )?;

    println!("results: {results:?}");
    Ok(())
}
