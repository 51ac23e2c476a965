use serde_json::json;

use crate::harness::{BINARY, Finished, Site, finish};

fn next(expression: &str, options: &str) -> Finished {
    let mut arguments = vec!["next", expression];
    arguments.extend(options.split_whitespace());
    Site::empty().hostling(&arguments)
}

#[test]
fn json_is_an_array_of_rfc_3339_times_in_the_zone() {
    let options = "--tz Europe/Paris --after 2030-03-29T09:00 -n 2 --json";
    assert_eq!(
        next("0 9 * * *", options).json(),
        json!(["2030-03-30T09:00:00+01:00", "2030-03-31T09:00:00+02:00"])
    );
    let options = "--tz -05:00 --after 2030-01-01T00:00Z -n 1 --json";
    assert_eq!(
        next("@daily", options).json(),
        json!(["2030-01-01T00:00:00-05:00"])
    );
}

#[test]
fn the_dialect_decides_weekday_numbers() {
    let first = |dialect| {
        let options = format!("--after 2030-01-01 -n 1 --dialect {dialect}");
        next("0 0 9 ? * 2", &options).success()
    };
    assert!(first("quartz").contains("Mon 2030-01-07 09:00:00 UTC"));
    assert!(first("standard").contains("Tue 2030-01-01 09:00:00 UTC"));
}

#[test]
fn bad_input_exits_2_and_names_the_cause() {
    assert!(next("0 25 * * *", "").failure(2).contains("hour"));
    assert!(
        next("@daily", "--tz Europe/Pariss")
            .failure(2)
            .contains("Europe/Paris?")
    );
    assert!(
        next("@daily", "--after 01/02/2030")
            .failure(2)
            .contains("year first")
    );
    let too_late = next("@daily", "--tz UTC --after 9999-12-31T23:00");
    assert!(too_late.failure(2).contains("too far away"));
    let site = Site::empty();
    let mut in_no_zone = site.command(BINARY);
    in_no_zone
        .args(["next", "@daily"])
        .env("TZ", "Mars/Olympus");
    assert!(finish(&mut in_no_zone).failure(2).contains("TZ"));
}

#[test]
fn a_closed_pipe_is_no_error() {
    let script = format!("'{BINARY}' next '* * * * *' -n 100000 | head -n 1");
    let piped = finish(Site::empty().command("sh").args(["-c", &script]));
    assert_eq!(piped.stderr, "");
    assert_eq!(piped.stdout.lines().count(), 1);
}
