//! Goes through a crontab line by line, as cron does, and writes a job for each entry.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;

use hostling::cron::parse_zone;

use super::command::Command;
use super::line::{Entry, Line, first_word};
use super::schedule::{Schedule, When};
use super::toml;
use super::user_column::{self, Word};
use crate::print;

const MAX_DESCRIPTION: usize = 1000;
const MAX_RANDOM_DELAY: u32 = 24 * 60;

pub struct Options<'a> {
    pub path: &'a Path,
    pub is_system: bool,
    pub group: Option<&'a str>,
    /// Where cron would run the commands of a user's crontab.
    pub home: Option<String>,
}

/// Notes and errors each have the number of their line.
#[derive(Default)]
pub struct Import {
    pub toml: String,
    pub jobs: usize,
    pub notes: Vec<(usize, String)>,
    pub errors: Vec<(usize, String)>,
}

struct Importer<'a> {
    options: Options<'a>,
    /// For each entry in turn.
    words: std::vec::IntoIter<Word>,
    env: BTreeMap<&'a str, &'a str>,
    zone: Option<&'a str>,
    random_delay: u32,
    comments: Vec<&'a str>,
    names: HashSet<String>,
    /// Of the line that is being read.
    notes: Vec<String>,
}

pub fn import<'a>(text: &'a str, mut options: Options<'a>) -> Import {
    let lines = Vec::from_iter(text.lines().map(Line::parse));
    let words = classify_first_words(&lines);
    options.is_system |= user_column::is_system_path(options.path)
        || (words.contains(&Word::User) && !words.contains(&Word::NoUser));
    let mut importer = Importer {
        options,
        words: words.into_iter(),
        env: BTreeMap::new(),
        zone: None,
        random_delay: 0,
        comments: Vec::new(),
        names: HashSet::new(),
        notes: Vec::new(),
    };
    let mut import = Import::default();
    for (number, line) in (1..).zip(lines) {
        let job = line
            .map_err(str::to_owned)
            .and_then(|line| importer.read(line));
        let notes = std::mem::take(&mut importer.notes);
        let job = job.unwrap_or_else(|problem| {
            import.errors.push((number, problem));
            String::new()
        });
        if !import.toml.is_empty() && (!job.is_empty() || !notes.is_empty()) {
            import.toml.push('\n');
        }
        for note in notes {
            import.toml += &format!("# Line {number}: {}\n", print::escape_controls(&note));
            import.notes.push((number, note));
        }
        import.jobs += usize::from(!job.is_empty());
        import.toml += &job;
    }
    import
}

fn classify_first_words(lines: &[Result<Line, &str>]) -> Vec<Word> {
    let (mut words, mut known, mut path) = (Vec::new(), HashMap::new(), None);
    for line in lines.iter().flatten() {
        match line {
            Line::Variable { name, value } if *name == "PATH" => path = Some(*value),
            Line::Entry(entry) if user_column::may_begin_with_user(entry.rest) => {
                let name = first_word(entry.rest).0;
                let classify = || user_column::classify(name, path);
                words.push(*known.entry(name).or_insert_with(classify));
            }
            Line::Entry(_) => words.push(Word::NoUser),
            _ => {}
        }
    }
    words
}

impl<'a> Importer<'a> {
    /// Gives the job's table if the line is an entry, and otherwise no text.
    fn read(&mut self, line: Line<'a>) -> Result<String, String> {
        let comments = std::mem::take(&mut self.comments);
        match line {
            Line::Comment(text) if is_prose(text) => {
                self.comments = comments;
                self.comments.push(text);
            }
            Line::Blank | Line::Comment(_) => {}
            Line::Variable { name, value } => self.set(name, value)?,
            Line::Entry(entry) => return self.job(&entry, &comments),
        }
        Ok(String::new())
    }

    fn set(&mut self, name: &'a str, value: &'a str) -> Result<(), String> {
        match name {
            "CRON_TZ" => {
                self.zone = Some(value).filter(|zone| !zone.is_empty());
                let zone = self.zone.map(parse_zone).transpose();
                return zone.map(drop).map_err(|error| format!("CRON_TZ: {error}"));
            }
            "RANDOM_DELAY" => {
                let minutes = value.parse().ok().filter(|it| *it <= MAX_RANDOM_DELAY);
                self.random_delay = minutes.ok_or("RANDOM_DELAY must be 0 to 1440 minutes")?;
                return Ok(());
            }
            "SHELL" if value.is_empty() || value.contains(char::is_whitespace) => {
                return Err("SHELL must be the path of a program, with nothing after it".into());
            }
            "MAILTO" | "MAILFROM" if !value.is_empty() => self.notes.push(format!(
                "{name} sends no mail now: output goes to the log and the history, and failures to [alerts]"
            )),
            "TZ" => self.note("TZ reaches the commands, and not their schedules; `timezone` sets those"),
            _ if value.contains("$PATH") || value.contains("$HOME") || value.contains("${") => {
                self.notes.push(format!("as in cron, the $ in {name} is not expanded"));
            }
            _ => {}
        }
        self.env.insert(name, value);
        Ok(())
    }

    fn job(&mut self, entry: &Entry<'a>, comments: &[&str]) -> Result<String, String> {
        let command = Command::read(self.without_user(entry.rest)?)?;
        let schedule = Schedule::read(&entry.fields)?;
        self.notes
            .extend(schedule.notes.into_iter().chain(command.notes));

        let mut table = format!("[jobs.{}]\n", toml::key(&self.unused_name(&command.name)));
        let mut set =
            |key: &str, value: &str| table += &format!("{key} = {}\n", toml::string(value));
        let words = comments
            .iter()
            .flat_map(|comment| comment.split_whitespace());
        let description = Vec::from_iter(words)
            .join(" ")
            .replace(char::is_control, "");
        if !description.is_empty() {
            set(
                "description",
                &description[..description.floor_char_boundary(MAX_DESCRIPTION)],
            );
        }
        set("command", &command.script);
        match &schedule.when {
            When::Never => {}
            When::Reboot => set("after", "0s"),
            When::Cron(cron) => {
                set("cron", cron);
                self.zone.inspect(|zone| set("timezone", zone));
                match schedule.jitter_minutes + self.random_delay {
                    0 => {}
                    minutes => set("jitter", &format!("{minutes}m")),
                }
                set("overlap", if command.is_single { "skip" } else { "allow" });
                set("misfire", "skip");
            }
        }
        self.env.get("SHELL").inspect(|shell| set("shell", shell));
        let own_home = self
            .options
            .home
            .as_deref()
            .filter(|_| !self.options.is_system);
        (self.env.get("HOME").copied().or(own_home)).inspect(|home| set("cwd", home));
        for (name, value) in &self.env {
            set(&format!("env.{}", toml::key(name)), value);
        }
        Ok(table + "at_most_once = true\n")
    }

    fn without_user(&mut self, text: &'a str) -> Result<&'a str, &'static str> {
        let (word, rest) = first_word(text);
        match (self.options.is_system, self.words.next()) {
            (true, Some(Word::NoUser)) => Err("a system crontab needs a user and then a command"),
            (true, _) => {
                self.notes.push(format!(
                    "the user column ({word}) is left out: the job runs as the daemon's user"
                ));
                Ok(rest)
            }
            (false, Some(Word::User | Word::Unknown)) => {
                self.notes.push(format!(
                    "there is no program {word} here; if that is a user column, import with --system"
                ));
                Ok(text)
            }
            (false, _) => Ok(text),
        }
    }

    fn unused_name(&mut self, wanted: &str) -> String {
        let group = self.options.group.map(|group| format!("{group}/"));
        let base = group.unwrap_or_default() + wanted;
        let (mut name, mut number) = (base.clone(), 1);
        // The configuration takes keys that differ only in these ways for the same.
        while !(self.names).insert(name.to_lowercase().replace(['-', '_'], "")) {
            number += 1;
            name = format!("{base}-{number}");
        }
        name
    }

    fn note(&mut self, note: &str) {
        self.notes.push(note.to_owned());
    }
}

/// False for the legend of the columns, a ruler, and an entry or variable that is commented out.
fn is_prose(comment: &str) -> bool {
    let is_switched_off = match Line::parse(comment) {
        Ok(Line::Entry(entry)) => Schedule::read(&entry.fields).is_ok(),
        Ok(Line::Variable { .. }) => true,
        _ => false,
    };
    let words = comment.to_lowercase();
    let is_legend = words.split_whitespace().take(3).eq(["m", "h", "dom"])
        || comment.starts_with(['|', '│', '┌']);
    !is_switched_off
        && !is_legend
        && (comment.is_empty() || comment.contains(char::is_alphanumeric))
}
