//! Common schedules by name, as NestJS's `CronExpression` names them.
//!
//! ```
//! use hostling::cron::{Cron, presets};
//!
//! assert_eq!(Cron::parse(presets::EVERY_5_SECONDS)?.describe(), "Every 5 seconds");
//! // The name itself reads too, for configuration files.
//! assert_eq!(Cron::parse("EVERY_5_SECONDS")?.describe(), "Every 5 seconds");
//! # Ok::<(), hostling::cron::CronError>(())
//! ```
//!
//! Hour steps count from midnight, so `EVERY_5_HOURS` waits only four from 20:00. An interval keeps
//! an even spacing. `EVERY_30_MINUTES_BETWEEN_9AM_AND_5PM` covers all of its last hour, to 17:30.

macro_rules! presets {
    ($($name:ident = $expression:literal;)*) => {
        $(
            #[doc = concat!("`", $expression, "`")]
            pub const $name: &str = $expression;
        )*

        /// Every preset's name and expression.
        pub const ALL: &[(&str, &str)] = &[$((stringify!($name), $name)),*];
    };
}

// Hourly ones use `*`, not `0-23`, so that they keep running through a repeated hour.
presets! {
    EVERY_SECOND = "* * * * * *";
    EVERY_5_SECONDS = "*/5 * * * * *";
    EVERY_10_SECONDS = "*/10 * * * * *";
    EVERY_15_SECONDS = "*/15 * * * * *";
    EVERY_30_SECONDS = "*/30 * * * * *";
    EVERY_MINUTE = "* * * * *";
    EVERY_5_MINUTES = "*/5 * * * *";
    EVERY_10_MINUTES = "*/10 * * * *";
    EVERY_15_MINUTES = "*/15 * * * *";
    EVERY_30_MINUTES = "*/30 * * * *";
    EVERY_HOUR = "0 * * * *";
    EVERY_2_HOURS = "0 */2 * * *";
    EVERY_3_HOURS = "0 */3 * * *";
    EVERY_4_HOURS = "0 */4 * * *";
    EVERY_5_HOURS = "0 */5 * * *";
    EVERY_6_HOURS = "0 */6 * * *";
    EVERY_7_HOURS = "0 */7 * * *";
    EVERY_8_HOURS = "0 */8 * * *";
    EVERY_9_HOURS = "0 */9 * * *";
    EVERY_10_HOURS = "0 */10 * * *";
    EVERY_11_HOURS = "0 */11 * * *";
    EVERY_12_HOURS = "0 */12 * * *";
    EVERY_2ND_HOUR = "0 */2 * * *";
    EVERY_2ND_HOUR_FROM_1AM_THROUGH_11PM = "0 1-23/2 * * *";
    EVERY_DAY_AT_MIDNIGHT = "0 0 * * *";
    EVERY_DAY_AT_1AM = "0 1 * * *";
    EVERY_DAY_AT_2AM = "0 2 * * *";
    EVERY_DAY_AT_3AM = "0 3 * * *";
    EVERY_DAY_AT_4AM = "0 4 * * *";
    EVERY_DAY_AT_5AM = "0 5 * * *";
    EVERY_DAY_AT_6AM = "0 6 * * *";
    EVERY_DAY_AT_7AM = "0 7 * * *";
    EVERY_DAY_AT_8AM = "0 8 * * *";
    EVERY_DAY_AT_9AM = "0 9 * * *";
    EVERY_DAY_AT_10AM = "0 10 * * *";
    EVERY_DAY_AT_11AM = "0 11 * * *";
    EVERY_DAY_AT_NOON = "0 12 * * *";
    EVERY_DAY_AT_1PM = "0 13 * * *";
    EVERY_DAY_AT_2PM = "0 14 * * *";
    EVERY_DAY_AT_3PM = "0 15 * * *";
    EVERY_DAY_AT_4PM = "0 16 * * *";
    EVERY_DAY_AT_5PM = "0 17 * * *";
    EVERY_DAY_AT_6PM = "0 18 * * *";
    EVERY_DAY_AT_7PM = "0 19 * * *";
    EVERY_DAY_AT_8PM = "0 20 * * *";
    EVERY_DAY_AT_9PM = "0 21 * * *";
    EVERY_DAY_AT_10PM = "0 22 * * *";
    EVERY_DAY_AT_11PM = "0 23 * * *";
    EVERY_WEEK = "0 0 * * SUN";
    EVERY_WEEKDAY = "0 0 * * MON-FRI";
    EVERY_WEEKEND = "0 0 * * SAT,SUN";
    EVERY_1ST_DAY_OF_MONTH_AT_MIDNIGHT = "0 0 1 * *";
    EVERY_1ST_DAY_OF_MONTH_AT_NOON = "0 12 1 * *";
    EVERY_2ND_MONTH = "0 0 1 */2 *";
    EVERY_QUARTER = "0 0 1 */3 *";
    EVERY_6_MONTHS = "0 0 1 */6 *";
    EVERY_YEAR = "0 0 1 1 *";
    EVERY_30_MINUTES_BETWEEN_9AM_AND_5PM = "*/30 9-17 * * *";
    EVERY_30_MINUTES_BETWEEN_9AM_AND_6PM = "*/30 9-18 * * *";
    EVERY_30_MINUTES_BETWEEN_10AM_AND_7PM = "*/30 10-19 * * *";
    MONDAY_TO_FRIDAY_AT_1AM = "0 1 * * MON-FRI";
    MONDAY_TO_FRIDAY_AT_2AM = "0 2 * * MON-FRI";
    MONDAY_TO_FRIDAY_AT_3AM = "0 3 * * MON-FRI";
    MONDAY_TO_FRIDAY_AT_4AM = "0 4 * * MON-FRI";
    MONDAY_TO_FRIDAY_AT_5AM = "0 5 * * MON-FRI";
    MONDAY_TO_FRIDAY_AT_6AM = "0 6 * * MON-FRI";
    MONDAY_TO_FRIDAY_AT_7AM = "0 7 * * MON-FRI";
    MONDAY_TO_FRIDAY_AT_8AM = "0 8 * * MON-FRI";
    MONDAY_TO_FRIDAY_AT_9AM = "0 9 * * MON-FRI";
    MONDAY_TO_FRIDAY_AT_09_30AM = "30 9 * * MON-FRI";
    MONDAY_TO_FRIDAY_AT_10AM = "0 10 * * MON-FRI";
    MONDAY_TO_FRIDAY_AT_11AM = "0 11 * * MON-FRI";
    MONDAY_TO_FRIDAY_AT_11_30AM = "30 11 * * MON-FRI";
    MONDAY_TO_FRIDAY_AT_12PM = "0 12 * * MON-FRI";
    MONDAY_TO_FRIDAY_AT_1PM = "0 13 * * MON-FRI";
    MONDAY_TO_FRIDAY_AT_2PM = "0 14 * * MON-FRI";
    MONDAY_TO_FRIDAY_AT_3PM = "0 15 * * MON-FRI";
    MONDAY_TO_FRIDAY_AT_4PM = "0 16 * * MON-FRI";
    MONDAY_TO_FRIDAY_AT_5PM = "0 17 * * MON-FRI";
    MONDAY_TO_FRIDAY_AT_6PM = "0 18 * * MON-FRI";
    MONDAY_TO_FRIDAY_AT_7PM = "0 19 * * MON-FRI";
    MONDAY_TO_FRIDAY_AT_8PM = "0 20 * * MON-FRI";
    MONDAY_TO_FRIDAY_AT_9PM = "0 21 * * MON-FRI";
    MONDAY_TO_FRIDAY_AT_10PM = "0 22 * * MON-FRI";
    MONDAY_TO_FRIDAY_AT_11PM = "0 23 * * MON-FRI";
}
