use hostling::cron::{Cron, parse_zone};
use jiff::Timestamp;

#[track_caller]
pub fn at(time: &str) -> Timestamp {
    time.parse().unwrap()
}

#[track_caller]
pub fn zoned(expression: &str, zone: &str) -> Cron {
    Cron::parse(expression)
        .unwrap()
        .timezone(parse_zone(zone).unwrap())
}

#[track_caller]
pub fn utc(expression: &str) -> Cron {
    zoned(expression, "UTC")
}

#[track_caller]
pub fn refusal(expression: &str) -> String {
    Cron::parse(expression).unwrap_err().to_string()
}

#[track_caller]
pub fn assert_runs(cron: &Cron, after: &str, expected: &[&str]) {
    let runs: Vec<_> = cron.upcoming(at(after)).take(expected.len()).collect();
    let expected: Vec<_> = expected.iter().map(|time| at(time)).collect();
    assert_eq!(runs, expected, "{cron:?}");
}

#[track_caller]
pub fn assert_same_runs(a: &Cron, b: &Cron) {
    let runs = |cron: &Cron| {
        cron.upcoming(at("2030-01-01T00:00Z"))
            .take(50)
            .collect::<Vec<_>>()
    };
    assert_eq!(runs(a).len(), 50);
    assert_eq!(runs(a), runs(b), "{a} and {b}");
}

#[track_caller]
pub fn assert_mentions(message: &str, parts: &[&str]) {
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in: {message}");
    }
}
