use crate::support::{assert_runs, assert_same_runs, utc};

#[test]
fn weekdays_one_to_six_are_monday_to_saturday() {
    // 4 January 2030 is a Friday.
    let runs = ["2030-01-05T00:00Z", "2030-01-07T00:00Z"];
    assert_runs(&utc("0 0 * * 1-6"), "2030-01-04T12:00Z", &runs);
    assert_runs(&utc("0 0 0 * * 1-6"), "2030-01-04T12:00Z", &runs);
}

#[test]
fn names_are_short_or_full_in_any_case() {
    for (named, numbered) in [
        (
            "0 0 * January,SEPT,december Monday-friday",
            "0 0 * 1,9,12 1-5",
        ),
        ("0 0 * * tues,Thurs,WEDNESDAY", "0 0 * * 2-4"),
        ("0 0 * JUL/2 1-fri", "0 0 * 7,9,11 1-5"),
        ("0 0 * * FridayL,monday#2", "0 0 * * 5L,1#2"),
        ("0 0 lw,15w,l * *", "0 0 LW,15W,L * *"),
        ("@DAILY", "0 0 * * *"),
    ] {
        assert_same_runs(&utc(named), &utc(numbered));
    }
}

#[test]
fn ranges_wrap() {
    for (wrapping, listed) in [
        ("0 0 * * SAT-SUN", "0 0 * * 0,6"),
        ("0 0 * * MON-SUN", "0 0 * * *"),
        ("0 0 * * FRI-TUE/2", "0 0 * * 5,0,2"),
        ("0 0 * * 7-2", "0 0 * * 0,1,2"),
        ("0 0 * * 7-0", "0 0 * * 0"),
        ("0 22-4/2 * * *", "0 22,0,2,4 * * *"),
        ("0 0 30-2 NOV-FEB *", "0 0 30,31,1,2 11,12,1,2 *"),
    ] {
        assert_same_runs(&utc(wrapping), &utc(listed));
    }
}

#[test]
fn an_open_weekday_step_runs_up_to_seven() {
    assert_same_runs(&utc("0 0 * * 1/2"), &utc("0 0 * * 1,3,5,7"));
}

#[test]
fn days_count_back_from_the_last() {
    let runs = ["2030-01-29T00:00Z", "2030-02-26T00:00Z"];
    assert_runs(&utc("0 0 L-2 * *"), "2030-01-01T00:00Z", &runs);
    let long_months = ["2030-03-01T00:00Z", "2030-05-01T00:00Z"];
    assert_runs(&utc("0 0 L-30 * *"), "2030-01-01T00:00Z", &long_months);
}

#[test]
fn stray_space_and_a_byte_order_mark_change_nothing() {
    for typed in [
        "  0  9\t* * MON \r\n",
        "\u{feff}0 9 * * MON",
        "0\u{a0}9\u{a0}* *\nMON",
    ] {
        assert_eq!(utc(typed), utc("0 9 * * MON"));
        assert_eq!(utc(typed).to_string(), "0 9 * * MON");
    }
}
