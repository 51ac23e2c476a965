//! `command` and the keys that say how it runs, which jobs, services and alerts share.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::process::Command;

use serde::Deserialize;

use super::env_file;
use super::table::Table;
use crate::process::inherited;

/// The keys that mean something only beside `command`.
pub const OPTIONS: [&str; 4] = ["shell", "cwd", "env", "env_file"];

const DEFAULT_SHELL: &str = "/bin/sh";

#[derive(Clone, PartialEq)]
pub struct CommandSettings {
    line: CommandLine,
    options: CommandOptions,
}

/// How a command runs.
#[derive(Clone, Default, PartialEq)]
pub struct CommandOptions {
    /// The program and its arguments, which `-c` and the text follow.
    shell: Option<Vec<String>>,
    cwd: Option<PathBuf>,
    env: BTreeMap<String, String>,
}

#[derive(Clone, PartialEq, Deserialize)]
#[serde(
    untagged,
    expecting = "expected text, or an array with each word in quotes"
)]
enum CommandLine {
    Text(String),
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
    pub fn read(table: &mut Table, defaults: &CommandOptions) -> Option<Self> {
        let options = CommandOptions::read(table, defaults);
        let line = read_line(table, "command")?;
        // An array has no use for a shell, though the command that tests readiness may.
        if matches!(line, CommandLine::Words(_)) && !table.has("ready") {
            table.refuse_without(&["shell"], "a `command` that is text");
        }
        let names_shell = (options.env.get("SHELL")).is_some_and(|it| it != DEFAULT_SHELL);
        if matches!(line, CommandLine::Text(_)) && names_shell && options.shell.is_none() {
            let problem = "the variable SHELL does not choose the shell that runs `command`, \
                           as it does in a crontab; set the key `shell`";
            table.refuse("env", problem);
        }
        Some(Self { line, options })
    }

    /// The `command` of another table, which runs as this one does.
    pub fn read_sibling(&self, table: &mut Table) -> Option<Self> {
        Some(Self {
            line: read_line(table, "command")?,
            options: self.options.clone(),
        })
    }

    pub fn sets(&self, variable: &str) -> bool {
        self.options.env.contains_key(variable)
    }

    pub fn to_command(&self) -> Command {
        let CommandOptions { shell, cwd, env } = &self.options;
        let words = match (&self.line, shell) {
            (CommandLine::Words(words), _) | (CommandLine::Text(_), Some(words)) => words,
            (CommandLine::Text(_), None) => &vec![DEFAULT_SHELL.to_owned()],
        };
        let mut command = inherited::command(&words[0]);
        command.args(&words[1..]).envs(env);
        if let CommandLine::Text(script) = &self.line {
            command.args(["-c", script]);
        }
        if let Some(cwd) = cwd {
            command.current_dir(cwd);
        }
        command
    }
}

impl CommandOptions {
    /// Lays the table's keys over `defaults`.
    pub fn read(table: &mut Table, defaults: &Self) -> Self {
        let mut env = defaults.env.clone();
        if let Some(path) = table.get::<PathBuf>("env_file") {
            let variables = env_file::read(&path).map_err(|error| format!("{error:#}"));
            env.extend(table.check("env_file", variables).unwrap_or_default());
        }
        env.extend(read_env(table));
        Self {
            shell: read_shell(table).or_else(|| defaults.shell.clone()),
            cwd: table.get("cwd").or_else(|| defaults.cwd.clone()),
            env,
        }
    }
}

fn read_line(table: &mut Table, key: &'static str) -> Option<CommandLine> {
    let line = table.get(key)?;
    let words = match &line {
        CommandLine::Text(text) => std::slice::from_ref(text),
        CommandLine::Words(words) => words,
    };
    let problem = if words.first().is_none_or(|first| first.trim().is_empty()) {
        "is empty"
    } else if words.iter().any(|word| word.contains('\0')) {
        "has a NUL character"
    } else {
        return Some(line);
    };
    table.refuse(key, problem);
    None
}

fn read_shell(table: &mut Table) -> Option<Vec<String>> {
    match read_line(table, "shell")? {
        CommandLine::Words(words) => Some(words),
        CommandLine::Text(program) => {
            if program.trim().contains(char::is_whitespace) {
                let problem = r#"to pass arguments, write an array such as ["bash", "-e"]"#;
                table.refuse("shell", problem);
            }
            Some(vec![program.trim().to_owned()])
        }
    }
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
