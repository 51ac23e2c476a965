//! An entry's command.

use super::line::first_word;

pub struct Command {
    /// What to call its job.
    pub name: String,
    /// What a shell is to run.
    pub script: String,
    /// Whether `-s` keeps its runs from overlapping.
    pub is_single: bool,
    pub notes: Vec<String>,
}

impl Command {
    pub fn read(mut text: &str) -> Result<Self, &'static str> {
        let (mut is_single, mut notes) = (false, Vec::new());
        while let Some(flags) = first_word(text).0.strip_prefix('-')
            && flags.chars().all(|flag| matches!(flag, 'n' | 'q' | 's'))
        {
            is_single |= flags.contains('s');
            if flags.contains('n') {
                notes.push("-n mailed the output of a failure; use [alerts] for that".to_owned());
            }
            text = first_word(text).1;
        }
        let mut lines = split_at_percent(text);
        let mut script = lines.remove(0);
        if script.trim().is_empty() {
            return Err("there is no command");
        }
        let name = job_name(&script);
        if lines.last().is_some_and(String::is_empty) {
            lines.pop();
        }
        if !lines.is_empty() {
            let quoted = lines
                .iter()
                .map(|line| format!("'{}'", line.replace('\'', r"'\''")));
            let input = Vec::from_iter(quoted).join(" ");
            // The line break ends any comment.
            script = format!("printf '%s\\n' {input} | ( {script}\n)");
            let note =
                r"as in cron, what follows % is the command's input; a plain % is written \%";
            notes.push(note.to_owned());
        }
        Ok(Self {
            name,
            script,
            is_single,
            notes,
        })
    }
}

/// The command and then each line of its input. `\%` is a plain `%`, and other backslashes stay.
fn split_at_percent(text: &str) -> Vec<String> {
    let (mut lines, mut line, mut chars) = (Vec::new(), String::new(), text.chars());
    while let Some(c) = chars.next() {
        match c {
            '%' => lines.push(std::mem::take(&mut line)),
            '\\' => match chars.next() {
                Some('%') => line.push('%'),
                next => line.extend([c].into_iter().chain(next)),
            },
            _ => line.push(c),
        }
    }
    lines.push(line);
    lines
}

/// A name for the job: that of the script or program that does its work.
fn job_name(command: &str) -> String {
    const WRAPPERS: [&str; 24] = [
        "bash", "chronic", "env", "exec", "flock", "ionice", "nice", "node", "nohup", "perl",
        "php", "python", "python3", "ruby", "sh", "sudo", "time", "timeout", "if", "then", "do",
        "zsh", "sleep", "envdir",
    ];
    const PREAMBLES: [&str; 9] = [
        ".", "[", "cd", "command", "export", "sleep", "source", "test", "umask",
    ];
    let steps = command.split(['&', '|', ';', '(', '{']).map(str::trim);
    let steps = steps.filter(|step| !PREAMBLES.contains(&first_word(step).0));
    let words = steps.flat_map(|step| step.split(['>', '<']).take(1));
    let stems = words.flat_map(str::split_whitespace).filter_map(|word| {
        let file = word.trim_matches(['"', '\'']).rsplit('/').next()?;
        let stem = file.split('.').next()?;
        let is_plain = stem.starts_with(char::is_alphabetic)
            && !stem.chars().all(char::is_uppercase)
            && stem
                .chars()
                .all(|c| c.is_alphanumeric() || matches!(c, '-' | '_'));
        (is_plain && !word.contains('=') && !file.ends_with(".lock")).then_some(stem)
    });
    let mut stems = stems.filter(|stem| !WRAPPERS.contains(stem));
    stems.next().unwrap_or("job").chars().take(40).collect()
}
