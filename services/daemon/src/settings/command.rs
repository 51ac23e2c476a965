//! `command`, `cwd` and `env`, which jobs and services share.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use serde::Deserialize;

use super::table::Table;
use crate::process::inherited;

/// The keys that mean something only beside `command`.
pub const OPTIONS: [&str; 2] = ["cwd", "env"];

#[derive(Clone, PartialEq)]
pub struct CommandSettings {
    program: String,
    arguments: Vec<String>,
    cwd: Option<PathBuf>,
    env: BTreeMap<String, String>,
}

#[derive(Deserialize)]
#[serde(
    untagged,
    expecting = "expected text, or an array with each word in quotes"
)]
enum Line {
    ForShell(String),
    Words(Vec<String>),
}

#[derive(Deserialize)]
#[serde(untagged, expecting = "expected text in quotes")]
enum Variable {
    Text(String),
    Number(i64),
    Flag(bool),
}

impl CommandSettings {
    pub fn read(table: &mut Table) -> Option<Self> {
        let cwd = table.get("cwd");
        let env = read_env(table);
        let line = table.get("command")?;
        let (program, arguments) = table.check("command", split(line))?;
        Some(Self {
            program,
            arguments,
            cwd,
            env,
        })
    }

    pub fn to_command(&self) -> Command {
        let mut command = inherited::command(&self.program);
        command.args(&self.arguments).envs(&self.env);
        if let Some(cwd) = &self.cwd {
            command.current_dir(cwd);
        }
        command
    }
}

fn split(line: Line) -> Result<(String, Vec<String>), &'static str> {
    let mut words = match line {
        Line::ForShell(script) if script.trim().is_empty() => Vec::new(),
        Line::ForShell(script) => vec!["/bin/sh".to_owned(), "-c".to_owned(), script],
        Line::Words(words) => words,
    };
    if words
        .first()
        .is_none_or(|program| program.trim().is_empty())
    {
        return Err("is empty");
    }
    if words.iter().any(|word| word.contains('\0')) {
        return Err("has a NUL character");
    }
    Ok((words.remove(0), words))
}

fn read_env(table: &mut Table) -> BTreeMap<String, String> {
    let written: BTreeMap<String, Variable> = table.get("env").unwrap_or_default();
    let mut env = BTreeMap::new();
    for (name, value) in written {
        let value = match value {
            Variable::Text(text) => text,
            Variable::Number(number) => number.to_string(),
            Variable::Flag(flag) => flag.to_string(),
        };
        if name.is_empty() || name.contains(['=', '\0']) || value.contains('\0') {
            let problem = "a variable needs a name with no `=`, and can hold no NUL character";
            table.refuse("env", problem);
        }
        env.insert(name, value);
    }
    env
}
