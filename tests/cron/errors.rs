use hostling::cron::{Cron, Dialect};

use crate::support::{assert_mentions, refusal};

#[test]
fn an_error_names_the_field_and_what_it_allows() {
    assert_eq!(
        refusal("0 24 * * *"),
        r#"invalid cron expression "0 24 * * *": in field 2 (hour), "24" is out of range; allowed: 0-23"#
    );
    for (text, parts) in [
        ("60 * * * * *", ["field 1 (second)", "\"60\"", "0-59"]),
        (
            "1,2,x * * * *",
            ["field 1 (minute)", "\"x\" is not a value", "0-59"],
        ),
        ("0 0 24 * * *", ["field 3 (hour)", "\"24\"", "0-23"]),
        (
            "0 0 L-31 * *",
            ["field 3 (day of month)", "up to 30", "1-31"],
        ),
        ("0 0 * JANU4RY *", ["field 4 (month)", "JANU4RY", "JAN-DEC"]),
        (
            "0 0 * * MON-",
            ["field 5 (weekday)", "lacks an end", "SUN-SAT"],
        ),
        (
            "0 0 * * 1#6",
            ["field 5 (weekday)", "1 to 5 after the #", "FRI#2"],
        ),
        (
            "*/0 * * * *",
            ["field 1 (minute)", "step \"0\"", "from 1 up"],
        ),
        (
            "0 0 0 1 1 * 2031-2030",
            ["field 7 (year)", "runs backwards", "1970-9999"],
        ),
        (
            "4294967296 * * * *",
            ["field 1 (minute)", "4294967296", "out of range"],
        ),
    ] {
        assert_mentions(&refusal(text), &parts);
    }
}

#[test]
fn common_slips_are_named() {
    for (text, advice) in [
        ("", "found 0"),
        ("* * * *", "expected 5 fields"),
        ("0 9 * * MON, WED", "field 5 has a stray comma"),
        ("@dayly", "@daily"),
        ("@reboot", "`after`"),
        ("15~45 * * * *", "`jitter`"),
        ("@every 5m", "interval"),
        ("CRON_TZ=Europe/Paris 0 9 * * *", "time zone"),
        ("every 5 second", "EVERY_5_SECONDS"),
    ] {
        assert_mentions(&refusal(text), &[advice]);
    }
}

#[test]
fn a_message_is_one_short_line_whatever_the_input() {
    for text in [
        "0 0 * * x\nERROR forged",
        "0 0 * * \u{1b}[31m",
        &"9".repeat(4000),
    ] {
        for dialect in [Dialect::Standard, Dialect::Quartz, Dialect::CronCrate] {
            let message = Cron::parse_as(text, dialect).unwrap_err().to_string();
            assert!(
                !message.contains(char::is_control) && message.len() < 400,
                "{message}"
            );
        }
    }
}
