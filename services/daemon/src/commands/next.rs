//! `hostling next`.

use std::io::Write;

use clap::CommandFactory;
use clap::error::ErrorKind;
use hostling::Result;
use hostling::cron::Cron;
use jiff::Timestamp;
use jiff::tz::TimeZone;

use crate::cli::{Cli, Next};
use crate::print;

pub fn next(arguments: Next, out: &mut impl Write) -> Result {
    let mut cron = match arguments.dialect {
        Some(dialect) => Cron::parse_as(&arguments.expression, dialect),
        None => Cron::parse(&arguments.expression),
    }?;
    if let Some(zone) = arguments.tz {
        cron = cron.timezone(zone);
    }
    let zone = cron.zone()?;
    let after = match arguments.after {
        Some(moment) => moment.in_zone(&zone).unwrap_or_else(|problem| {
            Cli::command()
                .error(ErrorKind::ValueValidation, problem)
                .exit()
        }),
        None => Timestamp::now(),
    };
    let times: Vec<_> = cron
        .upcoming(after)
        .take(arguments.count as usize)
        .collect();
    if arguments.json {
        let times: Vec<_> = times.iter().map(|time| rfc_3339(*time, &zone)).collect();
        return Ok(print::json(&times, out)?);
    }
    writeln!(out, "{}", cron.describe())?;
    for time in &times {
        writeln!(out, "{}", print::time(*time, Some(&zone)))?;
    }
    if times.len() < arguments.count as usize {
        writeln!(out, "(no later time)")?;
    }
    Ok(())
}

fn rfc_3339(time: Timestamp, zone: &TimeZone) -> String {
    match zone.to_offset(time) {
        // The format has no room for the seconds of a historical offset.
        offset if offset.seconds() % 60 == 0 => time.display_with_offset(offset).to_string(),
        _ => time.to_string(),
    }
}
