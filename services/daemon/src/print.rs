//! Output for people and for programs.

use std::fmt::Display;
use std::io::{self, Write};

use hostling::cron::parse_zone;
use jiff::Timestamp;
use jiff::tz::TimeZone;
use serde::Serialize;

pub fn table<const N: usize>(
    headings: [&str; N],
    rows: impl IntoIterator<Item = [String; N]>,
    out: &mut impl Write,
) -> io::Result<()> {
    let rows = rows
        .into_iter()
        .map(|row| row.map(|cell| escape_controls(&cell)));
    let lines = Vec::from_iter([headings.map(str::to_owned)].into_iter().chain(rows));
    let width = |column: usize| lines.iter().map(|line| line[column].chars().count()).max();
    let widths: [usize; N] = std::array::from_fn(|column| width(column).unwrap_or(0));
    for line in &lines {
        let mut text = String::new();
        for (cell, width) in line.iter().zip(widths) {
            text += cell;
            text += &" ".repeat(width - cell.chars().count() + 2);
        }
        writeln!(out, "{}", text.trim_end())?;
    }
    Ok(())
}

/// `text` with nothing in it that a terminal would act on.
pub fn escape_controls(text: &str) -> String {
    let mut escape_controls = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_control() && c != '\t' {
            escape_controls.extend(c.escape_default());
        } else {
            escape_controls.push(c);
        }
    }
    escape_controls
}

/// In `zone`, or else the system's. The zone is always shown.
pub fn time(instant: Timestamp, zone: Option<&TimeZone>) -> String {
    let zone = zone.cloned().or_else(|| parse_zone("system").ok());
    let zoned = instant.to_zoned_datetime(zone.unwrap_or(TimeZone::UTC));
    zoned.strftime("%a %Y-%m-%d %H:%M:%S %Z").to_string()
}

/// Something worth knowing that is no part of the output.
pub fn note(text: impl Display) {
    let _ = writeln!(io::stderr(), "note: {text}");
}

pub fn counted(count: usize, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}

pub fn json(value: &impl Serialize, out: &mut impl Write) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, value)?;
    writeln!(out)
}
