use std::time::Duration;

use hostling::config::Config;
use hostling::throttle::{
    Batcher, Call, Limits, Overflow, Priority, Rate, Reservoir, Throttle, ThrottleError,
};

use crate::support::{ms, throttle};

fn read(toml: &str) -> Result<Limits, String> {
    let config: Config = format!("[api]\n{toml}").parse().unwrap();
    config.section("api").map_err(|error| error.to_string())
}

#[test]
fn limits_that_cannot_work_are_refused_by_name_and_change_nothing() {
    let (none, second, stock) = (Limits::new, ms(1000), Reservoir::new(1));
    let live = throttle(none().max_concurrency(3));
    for (limits, setting) in [
        (none().max_concurrency(0), "max_concurrency"),
        (none().rate(Rate::per_second(0)), "rate.count"),
        (none().rate(Rate::new(1, Duration::ZERO)), "rate.per"),
        (none().rate(Rate::new(1, Duration::MAX)), "rate.per"),
        (none().rate(Rate::per_second(u32::MAX)), "rate"),
        (none().rate(Rate::per_second(1).burst(0)), "rate.burst"),
        (
            none().rate(Rate::per_minute(1).burst(u32::MAX)),
            "rate.burst",
        ),
        (none().window(0, second), "window.count"),
        (none().window(1, Duration::ZERO), "window.per"),
        (
            none().reservoir(stock.refresh(0, second)),
            "reservoir.refresh.amount",
        ),
        (
            none().reservoir(stock.refresh(1, ms(0))),
            "reservoir.refresh.every",
        ),
        (
            none().reservoir(stock.increase(0, second, 1)),
            "reservoir.increase.amount",
        ),
        (
            none().reservoir(stock.increase(1, ms(0), 1)),
            "reservoir.increase.every",
        ),
        (
            none().reservoir(stock.increase(1, second, 0)),
            "reservoir.increase.max",
        ),
    ] {
        let error = Throttle::new(limits.clone()).unwrap_err();
        assert!(
            error
                .to_string()
                .starts_with(&format!("`{setting}` must be")),
            "{error}"
        );
        assert_eq!(live.set_limits(limits), Err(error));
    }
    assert_eq!(live.limits(), none().max_concurrency(3));
    assert!(Batcher::<()>::new(0, second).is_err());
    assert!(serde_json::from_str::<Priority>("10").is_err());
}

#[test]
fn limits_are_read_from_configuration() {
    let toml = r#"
        max_concurrency = 4
        spacing = "50ms"
        rate = { count = 100, per = "1m", burst = 20 }
        window = { count = 9, per = "1s" }
        reservoir = { initial = 7, refresh = { amount = 5, every = "2s" } }
        queue = { max = 3, overflow = { block = { penalty = "5s" } } }
    "#;
    let wanted = Limits::new()
        .max_concurrency(4)
        .spacing(ms(50))
        .rate(Rate::per_minute(100).burst(20))
        .window(9, ms(1000))
        .reservoir(Reservoir::new(7).refresh(5, ms(2000)))
        .queue(3, Overflow::Block { penalty: ms(5000) });
    assert_eq!(read(toml), Ok(wanted));
    let leaky = read(r#"queue = { max = 1, overflow = "drop-oldest" }"#);
    assert_eq!(leaky, Ok(Limits::new().queue(1, Overflow::DropOldest)));
}

#[test]
fn limits_that_no_throttle_would_take_are_refused_when_they_are_read() {
    for (toml, setting) in [
        ("max_concurrency = 0", "max_concurrency"),
        (r#"rate = { count = 0, per = "1s" }"#, "rate.count"),
    ] {
        let config: hostling::config::Config = format!("[api]\n{toml}").parse().unwrap();
        let error = config.section::<Limits>("api").unwrap_err().to_string();
        assert!(error.contains("api") && error.contains(setting), "{error}");
    }
}

#[test]
fn half_a_refill_or_a_misspelt_setting_is_refused() {
    let error = read("reservoir = { initial = 1, refresh = { amount = 5 } }").unwrap_err();
    assert!(error.contains("every"), "{error}");
    let error = read("concurency = 1").unwrap_err();
    assert!(error.contains("concurency"), "{error}");
}

#[tokio::test(start_paused = true)]
async fn extreme_values_neither_overflow_nor_let_calls_through() {
    let reservoir = Reservoir::new(u32::MAX).increase(u32::MAX, Duration::from_nanos(1), None);
    let limits = Limits::new()
        .max_concurrency(u32::MAX)
        .spacing(Duration::MAX);
    let throttle = throttle(limits.reservoir(reservoir).window(u32::MAX, ms(1)));
    let call =
        (Call::new().weight(u32::MAX).wait_timeout(Duration::MAX)).run_timeout(Duration::MAX);
    assert_eq!(throttle.run_with(call, async {}).await, Ok(()));
    throttle.pause_for(Duration::MAX);
    throttle.adjust_reservoir(i64::MIN);
    assert_eq!(throttle.adjust_reservoir(i64::MIN), Some(i64::MIN));
    let outcome = throttle.run_with(call.wait_timeout(ms(86_400_000)), async {});
    assert_eq!(outcome.await, Err(ThrottleError::WaitTimeout));
}
