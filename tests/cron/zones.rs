use std::env;
use std::process::Command;

use hostling::cron::{Cron, parse_zone};
use jiff::Timestamp;

use crate::support::{assert_mentions, assert_runs, at, utc};

#[test]
fn zones_read_as_people_write_them() {
    for (name, minutes_east) in [
        ("Asia/Kolkata", 330),
        (" asia/KOLKATA\r\n", 330),
        ("America/New York", -300),
        ("utc", 0),
        ("Z", 0),
        ("GMT", 0),
        ("+05:30", 330),
        ("+5:30", 330),
        ("-0800", -480),
        ("+02", 120),
        ("UTC+2", 120),
        ("GMT -03:00", -180),
        ("Etc/GMT+5", -300),
    ] {
        let offset = parse_zone(name).unwrap().to_offset(at("2025-01-01T00:00Z"));
        assert_eq!(offset.seconds(), minutes_east * 60, "{name}");
    }
}

#[test]
fn a_bad_zone_is_refused_with_advice() {
    for (name, advice) in [
        ("Europe/Pariss", "did you mean Europe/Paris?"),
        ("new york", "did you mean America/New_York?"),
        ("Mars/Olympus", "IANA name"),
        ("Etc/Unknown", "IANA name"),
        ("", "IANA name"),
        ("CET+1", "invalid time zone"),
        ("+24:00", "less than a day"),
        ("+5:3", "+05:30"),
        ("+é1", "+05:30"),
        ("+530", "+05:30"),
        ("+99999999999", "+05:30"),
        (&"x".repeat(1_000_000), "longer than 128 bytes"),
    ] {
        assert_mentions(&parse_zone(name).unwrap_err().to_string(), &[advice]);
    }
}

/// Runs `check` in a copy of this test binary that has `TZ` set, since a process has one zone.
fn with_tz(zone: &str, test: &str, check: fn()) {
    if env::var("TZ").is_ok_and(|current| current == zone) {
        return check();
    }
    let mut child = Command::new(env::current_exe().unwrap());
    let output = child
        .args(["--exact", test])
        .env("TZ", zone)
        .output()
        .unwrap();
    assert_mentions(&String::from_utf8_lossy(&output.stdout), &["1 passed"]);
}

#[test]
fn the_default_zone_is_the_systems() {
    with_tz(
        "Asia/Tokyo",
        "zones::the_default_zone_is_the_systems",
        || {
            let cron = Cron::parse("0 9 * * *").unwrap();
            assert_eq!(cron.zone().unwrap().iana_name(), Some("Asia/Tokyo"));
            assert_eq!(cron.zone(), parse_zone("system"));
            assert_runs(&cron, "2030-01-01T12:00Z", &["2030-01-02T09:00+09:00"]);
        },
    );
}

#[test]
fn a_bad_system_zone_is_an_error_and_not_utc() {
    with_tz(
        "Asia/Tokio",
        "zones::a_bad_system_zone_is_an_error_and_not_utc",
        || {
            let cron = Cron::parse("0 9 * * *").unwrap();
            assert_mentions(
                &cron.zone().unwrap_err().to_string(),
                &["TZ", "Asia/Tokio", "Asia/Tokyo?"],
            );
            assert_eq!(cron.next_after(Timestamp::UNIX_EPOCH), None);
            assert_runs(
                &utc("0 9 * * *"),
                "2030-01-01T00:00Z",
                &["2030-01-01T09:00Z"],
            );
        },
    );
}
