//! The kinds of line in a crontab.

pub enum Line<'a> {
    Blank,
    Comment(&'a str),
    Variable { name: &'a str, value: &'a str },
    Entry(Entry<'a>),
}

pub struct Entry<'a> {
    /// Five fields, or one nickname.
    pub fields: Vec<&'a str>,
    /// The command, after a user's name in a system crontab.
    pub rest: &'a str,
}

impl<'a> Line<'a> {
    /// No error quotes the line, which may hold a secret.
    pub fn parse(text: &'a str) -> Result<Self, &'static str> {
        let text = text.trim();
        if text.is_empty() {
            return Ok(Self::Blank);
        }
        if text.starts_with('#') {
            return Ok(Self::Comment(text.trim_matches('#').trim()));
        }
        // cronie logs nothing of an entry that begins with a hyphen.
        let entry = text.strip_prefix('-').unwrap_or(text);
        if entry.starts_with(|c: char| c.is_ascii_digit() || matches!(c, '*' | '@' | '~')) {
            return Entry::parse(entry).map(Self::Entry);
        }
        let (name, value) = text.split_once('=').unwrap_or_default();
        let name = unquoted(name.trim());
        if name.is_empty() || name.contains(char::is_whitespace) {
            return Err("expected a schedule and a command, NAME=value, or a comment");
        }
        let value = value.trim();
        if value.starts_with(['“', '”', '‘', '’', '„']) {
            return Err("the value has curly quotes, and needs straight ones");
        }
        let value = unquoted(value);
        Ok(Self::Variable { name, value })
    }
}

impl<'a> Entry<'a> {
    fn parse(mut rest: &'a str) -> Result<Self, &'static str> {
        let mut fields = Vec::new();
        for _ in 0..if rest.starts_with('@') { 1 } else { 5 } {
            let field;
            (field, rest) = first_word(rest);
            fields.push(field);
        }
        let word = first_word(rest).0;
        if word.is_empty() {
            return Err("expected five time fields or a nickname, and then a command");
        }
        let is_time = |c: char| c.is_ascii_digit() || matches!(c, '*' | '/' | ',' | '-' | '?');
        if word.chars().all(is_time) {
            return Err("there are more than the five time fields that cron has");
        }
        Ok(Self { fields, rest })
    }
}

/// The first word, and what follows the spaces after it.
pub fn first_word(text: &str) -> (&str, &str) {
    let (word, rest) = text.split_once(char::is_whitespace).unwrap_or((text, ""));
    (word, rest.trim_start())
}

fn unquoted(text: &str) -> &str {
    let within = |quote| text.strip_prefix(quote)?.strip_suffix(quote);
    within('"').or_else(|| within('\'')).unwrap_or(text)
}
