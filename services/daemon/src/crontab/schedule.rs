//! An entry's time fields.

use hostling::cron::{Cron, Dialect};
use jiff::Timestamp;
use jiff::tz::TimeZone;

/// Each field's first and last value, and for a time of day the minutes in one step.
const FIELDS: [(u32, u32, Option<u32>); 5] = [
    (0, 59, Some(1)),
    (0, 23, Some(60)),
    (1, 31, None),
    (1, 12, None),
    (0, 6, None),
];

#[derive(Default)]
pub enum When {
    #[default]
    Reboot,
    Cron(String),
    /// A date such as 31 February, which is a common way to switch an entry off.
    Never,
}

#[derive(Default)]
pub struct Schedule {
    pub when: When,
    pub jitter_minutes: u32,
    pub notes: Vec<String>,
}

impl Schedule {
    pub fn read(fields: &[&str]) -> Result<Self, String> {
        let mut schedule = Self::default();
        if fields[0].eq_ignore_ascii_case("@reboot") {
            let note = "@reboot now runs at each start of the daemon, and not only of the machine";
            schedule.notes.push(note.to_owned());
            return Ok(schedule);
        }
        let mut fixed = Vec::new();
        for (field, (first, last, minutes)) in fields.iter().zip(FIELDS) {
            let items = field.split(',').map(|item| earliest(item, first, last));
            let (items, spreads): (Vec<_>, Vec<_>) = items.collect::<Result<_, _>>()?;
            let text = items.join(",");
            match (spreads.into_iter().flatten().min(), minutes) {
                (None, _) => {}
                (Some(spread), Some(minutes)) => schedule.jitter_minutes += spread * minutes,
                (Some(_), None) => {
                    let note = format!("cron chose {field} at random; it is now always {text}");
                    schedule.notes.push(note);
                }
            }
            fixed.push(text);
        }
        if schedule.jitter_minutes > 0 {
            let note = "the random time (~) is now `jitter`, which is drawn anew for each run";
            schedule.notes.push(note.to_owned());
        }
        let expression = fixed.join(" ");
        let cron =
            Cron::parse_as(&expression, Dialect::Standard).map_err(|error| error.to_string())?;
        schedule.when = match cron.timezone(TimeZone::UTC).next_after(Timestamp::now()) {
            Some(_) => When::Cron(expression),
            None => {
                let note = format!("{expression} never comes, so the job runs only on request");
                schedule.notes.push(note);
                When::Never
            }
        };
        Ok(schedule)
    }
}

/// A random item such as `15~45` or `~/10` as its earliest choice, and how much later it may be.
fn earliest(item: &str, min: u32, max: u32) -> Result<(String, Option<u32>), String> {
    let (range, step) = item
        .split_once('/')
        .map_or((item, None), |(a, b)| (a, Some(b)));
    let Some((first, last)) = range.split_once('~') else {
        return Ok((item.to_owned(), None));
    };
    let bound = |text: &str, open| {
        if text.is_empty() {
            Ok(open)
        } else {
            text.parse()
        }
    };
    match (
        bound(first, min),
        bound(last, max),
        step.map(str::parse::<u32>),
    ) {
        (Ok(first), Ok(last), None) if first <= last && last <= max + 1 => {
            Ok((first.to_string(), Some(last.min(max).saturating_sub(first))))
        }
        (Ok(first), Ok(last), Some(Ok(step @ 1..))) if first <= last && last <= max => Ok((
            format!("{first}-{last}/{step}"),
            Some((step - 1).min(last - first)),
        )),
        _ => Err(format!(
            "{item:?} is not a random range of numbers from {min} to {max}"
        )),
    }
}
