use std::collections::HashSet;

use hostling::cron::{Cron, Dialect, IntoCron};
use jiff::tz::TimeZone;
use serde_json::{from_value, json};

use crate::support::{assert_mentions, zoned};

fn all_different() -> Vec<Cron> {
    let text = "0 0 12 ? * MON";
    vec![
        Cron::parse(text).unwrap(),
        Cron::parse_as(text, Dialect::Quartz).unwrap(),
        Cron::parse_as("0 0 12 ? * 2", Dialect::Standard).unwrap(),
        "0 0 0 13 * 6"
            .parse::<cron::Schedule>()
            .unwrap()
            .into_cron()
            .unwrap(),
        zoned(text, "UTC"),
        zoned(text, "Europe/Paris"),
        zoned(text, "Europe/London"),
        zoned(text, "+05:30"),
        zoned(text, "-00:44:30"),
        zoned(text, "CET-1CEST,M3.5.0,M10.5.0/3"),
        Cron::parse(text)
            .unwrap()
            .timezone(TimeZone::posix("UTC-2").unwrap()),
    ]
}

#[test]
fn equality_and_hashing_cover_expression_dialect_and_zone() {
    let twice: HashSet<Cron> = all_different().into_iter().chain(all_different()).collect();
    assert_eq!(twice.len(), all_different().len());
}

#[test]
fn serialising_keeps_expression_dialect_and_zone() {
    for cron in all_different() {
        let stored = serde_json::to_string(&cron).unwrap();
        assert_eq!(
            serde_json::from_str::<Cron>(&stored).unwrap(),
            cron,
            "{stored}"
        );
    }
}

#[test]
fn giving_a_clone_a_zone_leaves_the_original_alone() {
    let original = zoned("@daily", "Asia/Tokyo");
    assert_eq!(
        original.clone().timezone(TimeZone::UTC).zone(),
        Ok(TimeZone::UTC)
    );
    assert_eq!(original.zone().unwrap().iana_name(), Some("Asia/Tokyo"));
}

#[test]
fn configuration_gives_an_expression_or_a_table() {
    assert_eq!(
        from_value::<Cron>(json!("@daily")).unwrap(),
        Cron::parse("@daily").unwrap()
    );
    let table = json!({"expression": "@daily", "timezone": "asia/tokyo"});
    assert_eq!(
        from_value::<Cron>(table).unwrap(),
        zoned("@daily", "Asia/Tokyo")
    );

    for (bad, problem) in [
        (json!("0 24 * * *"), "field 2 (hour)"),
        (json!({"expression": "0 0 12 ? * 2"}), "ambiguous"),
        (json!({"expression": "@daily", "zone": "UTC"}), "timezone"),
        (json!(5), "a cron expression"),
    ] {
        assert_mentions(
            &from_value::<Cron>(bad).unwrap_err().to_string(),
            &[problem],
        );
    }
}
