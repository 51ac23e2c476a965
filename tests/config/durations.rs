use std::time::Duration;

use hostling::config::parse_duration;

#[test]
fn durations_read_as_people_write_them() {
    for (text, millis) in [
        ("0", 0),
        ("500ms", 500),
        ("1.5s", 1_500),
        ("1,5s", 1_500),
        (" 5 Seconds ", 5_000),
        ("5\u{a0}min", 300_000),
        ("1h 30m", 5_400_000),
        ("1H30M", 5_400_000),
        ("1 hour and 30 minutes", 5_400_000),
        ("1 hour, 30 minutes", 5_400_000),
        ("1d", 86_400_000),
        ("2w", 1_209_600_000),
        ("00:00:30", 30_000),
        ("00:00:00.250", 250),
        ("1.02:00:00", 93_600_000),
        ("PT5M", 300_000),
        ("P1DT1S", 86_401_000),
    ] {
        let expected = Ok(Duration::from_millis(millis));
        assert_eq!(parse_duration(text), expected, "{text}");
    }
}

#[test]
fn what_is_unclear_is_refused_with_the_cause() {
    for (text, cause) in [
        ("30", "needs a unit"),
        ("-5s", "negative"),
        ("5s ago", "negative"),
        ("1 month", "vary in length"),
        ("1y", "vary in length"),
        ("1M", "minutes or months"),
        ("1,500ms", "thousands"),
        ("05:30", "such as"),
        ("", "such as"),
        ("99999999999999999999d", "such as"),
    ] {
        let message = parse_duration(text).unwrap_err().to_string();
        assert!(message.contains(cause), "{text}: {message}");
    }
}

#[test]
fn any_mix_of_units_adds_up() {
    const UNITS: [(&[&str], u64); 6] = [
        (&["w", "weeks"], 604_800_000),
        (&["d", "day", "Days"], 86_400_000),
        (&["h", "hr", "HOURS"], 3_600_000),
        (&["m", "min", "minutes"], 60_000),
        (&["s", "sec", "Seconds"], 1_000),
        (&["ms", "millis"], 1),
    ];
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..5_000 {
        let (mut text, mut millis) = (String::new(), 0);
        for (names, length) in UNITS {
            if random.bool() || (length == 1 && text.is_empty()) {
                let (count, name) = (random.u64(..10_000), random.choice(names).unwrap());
                let space = random.choice(["", " ", "  "]).unwrap();
                text += &format!("{count}{space}{name}{space}");
                millis += count * length;
            }
        }
        let expected = Ok(Duration::from_millis(millis));
        assert_eq!(parse_duration(&text), expected, "{text}");
    }
}

#[test]
fn random_text_never_panics_and_what_is_read_survives_a_round_trip() {
    let pieces: Vec<_> = "0|1|59|007|7304484|9223372036854775807|.|,|:|-|+| |d|w|h|m|M|s|ms|ns|µs\
                          |P|T|y|ago|and|é|İ|\0|１"
        .split('|')
        .collect();
    let mut random = fastrand::Rng::with_seed(2);
    let mut read = 0;
    for _ in 0..200_000 {
        let text: String = (0..random.usize(1..7))
            .map(|_| *random.choice(&pieces).unwrap())
            .collect();
        if let Ok(duration) = parse_duration(&text)
            && duration.as_secs() < 600_000_000_000
        {
            let again = format!("{}s {}ns", duration.as_secs(), duration.subsec_nanos());
            assert_eq!(parse_duration(&again), Ok(duration), "{text}");
            read += 1;
        }
    }
    assert!(read > 1_000, "only {read} samples were durations");
}
