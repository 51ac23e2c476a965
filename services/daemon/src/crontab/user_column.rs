//! Tells a system crontab, whose entries name a user, from a user's own.

use std::path::Path;
use std::process::{Command, Stdio};

pub fn is_system_path(path: &Path) -> bool {
    let path = std::path::absolute(path).unwrap_or_default();
    path.ends_with("etc/crontab") || path.parent().is_some_and(|it| it.ends_with("cron.d"))
}

pub enum Word {
    User,
    /// A plain name that is no program on this machine, and so may be a user on another.
    Unknown,
    Other,
}

/// What the first word after a schedule is. `path` is the crontab's `PATH`.
pub fn classify(word: &str, path: Option<&str>) -> Word {
    let is_name = word.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && (word.chars()).all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-'));
    let mut look_up = Command::new("/bin/sh");
    look_up.args(["-c", r#"command -v "$0""#, word]);
    look_up.envs(path.map(|path| ("PATH", path)));
    if word == "root" {
        Word::User
    } else if !is_name || succeeds(&mut look_up) {
        Word::Other
    } else if succeeds(Command::new("id").arg(word)) {
        Word::User
    } else {
        Word::Unknown
    }
}

fn succeeds(command: &mut Command) -> bool {
    let quiet = command.stdout(Stdio::null()).stderr(Stdio::null());
    quiet.status().is_ok_and(|status| status.success())
}
