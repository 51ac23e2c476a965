//! Files of `NAME=value` lines. They hold secrets, so no error quotes them.

use std::collections::BTreeMap;
use std::fs::File;
use std::path::Path;

use anyhow::{Context, anyhow};
use hostling::Result;

use crate::text_file;

pub fn read(path: &Path) -> Result<BTreeMap<String, String>> {
    let path = std::path::absolute(path)?;
    let read = || parse(&text_file::read(File::open(&path)?)?);
    read().with_context(|| format!("cannot read {}", path.display()))
}

fn parse(text: &str) -> Result<BTreeMap<String, String>> {
    let mut variables = BTreeMap::new();
    let mut rest = text.trim_start();
    while !rest.is_empty() {
        let after = match rest.starts_with('#') {
            true => split_line(rest).1,
            false => {
                let (name, value, after) = assignment(rest).map_err(|problem| {
                    let line = text[..text.len() - rest.len()].matches('\n').count() + 1;
                    anyhow!("line {line} {problem}")
                })?;
                variables.insert(name.to_owned(), value);
                after
            }
        };
        rest = after.trim_start();
    }
    Ok(variables)
}

/// The name and value that `text` begins with, and the lines after them.
fn assignment(text: &str) -> Result<(&str, String, &str), &'static str> {
    const EXPECTED: &str = "is not NAME=value, with a name of letters, digits and underscores";
    let (name, written) = text.split_once('=').ok_or(EXPECTED)?;
    let words = Vec::from_iter(name.split_whitespace().take(3));
    let name = match words[..] {
        [only] | ["export", only] if is_name(only) && !name.contains('\n') => only,
        _ => return Err(EXPECTED),
    };
    let start = written.trim_start_matches(|c: char| c.is_whitespace() && c != '\n');
    match start.chars().next() {
        Some(quote @ ('"' | '\'')) => {
            let (value, after) = quoted(&start[1..], quote).ok_or("has no closing quote")?;
            let (trailing, after) = split_line(after);
            match trailing.trim_start().chars().next() {
                None | Some('#') => Ok((name, value, after)),
                Some(_) => Err("has text after its closing quote"),
            }
        }
        Some('“' | '”' | '‘' | '’' | '„') => {
            Err("has curly quotes, and needs straight ones")
        }
        _ => {
            let (line, after) = split_line(written);
            let mut hashes = line.match_indices('#').map(|(at, _)| at);
            let comment = hashes.find(|at| line[..*at].ends_with(char::is_whitespace));
            let value = line[..comment.unwrap_or(line.len())].trim();
            Ok((name, value.to_owned(), after))
        }
    }
}

/// The value up to the closing `quote`, and what follows that.
fn quoted(text: &str, quote: char) -> Option<(String, &str)> {
    let (mut value, mut chars) = (String::new(), text.chars());
    loop {
        match chars.next()? {
            c if c == quote => return Some((value, chars.as_str())),
            '\\' if quote == '"' => match chars.next()? {
                'n' => value.push('\n'),
                c @ ('"' | '\\' | '$') => value.push(c),
                c => value.extend(['\\', c]),
            },
            c => value.push(c),
        }
    }
}

fn is_name(text: &str) -> bool {
    let is_allowed = |c: char| c.is_ascii_alphanumeric() || matches!(c, '_' | '.' | '-');
    text.chars().all(is_allowed)
}

fn split_line(text: &str) -> (&str, &str) {
    text.split_once('\n').unwrap_or((text, ""))
}
