//! Tells a system crontab, whose entries name a user, from a user's own.

use std::path::Path;
use std::process::{Command, Stdio};

use super::line::first_word;

pub fn is_system_path(path: &Path) -> bool {
    let path = std::path::absolute(path).unwrap_or_default();
    path.ends_with("etc/crontab") || path.parent().is_some_and(|it| it.ends_with("cron.d"))
}

/// What the first word after a schedule is.
#[derive(Clone, Copy, PartialEq)]
pub enum Word {
    /// An account on this machine, and no program.
    User,
    /// A program on this machine, which may be a user's name too.
    Program,
    /// A plain name that is neither here, and may be either on another machine.
    Unknown,
    /// A path, for example.
    NoUser,
}

/// Whether it is a plain name, with something after it that can begin a command.
pub fn may_begin_with_user(text: &str) -> bool {
    let (word, rest) = first_word(text);
    word.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && (word.chars()).all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.'))
        && rest.starts_with(|c| !matches!(c, '-' | '>' | '<' | '|' | '&' | ';'))
}

/// `path` is the crontab's `PATH`.
pub fn classify(name: &str, path: Option<&str>) -> Word {
    let mut look_up = Command::new("/bin/sh");
    look_up.args(["-c", r#"command -v "$0""#, name]);
    look_up.envs(path.map(|path| ("PATH", path)));
    match name {
        "root" => Word::User,
        // /bin/sh need not have it.
        "source" => Word::Program,
        _ if succeeds(&mut look_up) => Word::Program,
        _ if succeeds(Command::new("id").arg(name)) => Word::User,
        _ => Word::Unknown,
    }
}

fn succeeds(command: &mut Command) -> bool {
    let quiet = command.stdout(Stdio::null()).stderr(Stdio::null());
    quiet.status().is_ok_and(|status| status.success())
}
