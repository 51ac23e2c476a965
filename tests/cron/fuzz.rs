//! Damaged expressions are refused or work; none panics.

use fastrand::Rng;
use hostling::cron::{Cron, Dialect, parse_zone};
use jiff::Timestamp;

const VALID: [&str; 7] = [
    "*/5 1-10/3,20 * JAN-MAR MON-FRI",
    "0 0 12 L-3W,15W * ?",
    "0 15 10 ? * 6L,2#3 2030-2040/2",
    "1 2 3 4 5 6",
    "* * * * * * *",
    "@weekly",
    "EVERY_HOUR",
];
const PIECES: [&str; 28] = [
    "",
    "*",
    "?",
    "/",
    "-",
    ",",
    "#",
    "L",
    "W",
    " ",
    "@",
    "+",
    ":",
    "0",
    "1",
    "7",
    "31",
    "59",
    "63",
    "64",
    "9999",
    "4294967295",
    "SUN",
    "dec",
    "é",
    "日",
    "\n",
    "\u{feff}",
];

fn damage(rng: &mut Rng, text: &str) -> String {
    let mut pieces: Vec<String> = text.chars().map(String::from).collect();
    for _ in 0..rng.usize(1..4) {
        let (place, piece) = (
            rng.usize(..pieces.len()),
            rng.choice(PIECES).unwrap().to_owned(),
        );
        if rng.bool() {
            pieces[place] = piece
        } else {
            pieces.insert(place, piece)
        }
    }
    pieces.concat()
}

#[test]
fn a_damaged_expression_is_refused_or_works() {
    let mut rng = Rng::with_seed(1);
    let zones = ["UTC", "Australia/Lord_Howe"].map(|name| parse_zone(name).unwrap());
    let times = Timestamp::MIN.as_second()..=Timestamp::MAX.as_second();
    let mut accepted = 0;
    for round in 0..30_000 {
        let text = damage(&mut rng, VALID[round % VALID.len()]);
        let read = match round % 4 {
            0 => Cron::parse_as(&text, Dialect::Quartz),
            1 => Cron::parse_as(&text, Dialect::CronCrate),
            _ => Cron::parse(&text),
        };
        match read {
            Err(error) => assert!(!error.to_string().contains(char::is_control), "{text:?}"),
            Ok(cron) => {
                accepted += 1;
                assert_eq!(
                    Cron::parse_as(cron.expression(), cron.dialect()).as_ref(),
                    Ok(&cron)
                );
                assert!(cron.describe().starts_with(['A', 'E']), "{text:?}");
                let after = Timestamp::from_second(rng.i64(times.clone())).unwrap();
                let next = cron
                    .timezone(rng.choice(&zones).unwrap().clone())
                    .next_after(after);
                assert!(
                    next.is_none_or(|next| next > after),
                    "{text:?} after {after}"
                );
            }
        }
    }
    assert!(
        accepted > 500,
        "only {accepted} expressions got past the reader"
    );
}

#[test]
fn a_damaged_zone_is_refused_or_can_be_stored() {
    let mut rng = Rng::with_seed(2);
    for name in ["+05:30", "-0800", "+1", "CET-1CEST,M3.5.0,M10.5.0/3"].repeat(100) {
        let name = damage(&mut rng, name);
        match parse_zone(&name) {
            Err(error) => assert!(!error.to_string().contains(char::is_control), "{name:?}"),
            Ok(zone) => {
                let cron = Cron::parse("@daily").unwrap().timezone(zone);
                let stored = serde_json::to_value(&cron).unwrap();
                assert_eq!(
                    serde_json::from_value::<Cron>(stored).unwrap(),
                    cron,
                    "{name:?}"
                );
            }
        }
    }
}
