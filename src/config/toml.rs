//! One TOML document as a layer.

use figment::value::{Dict, Value};
use toml_edit::{Document, Item, TableLike};

use super::error::ConfigError;
use super::key::KeyPath;
use super::layer::Layer;

/// Parses `text`. figment's own TOML provider would quote the offending line, which may hold a
/// secret, and would lose the order of tables and unquoted dates.
pub(super) fn parse(origin: String, text: &str) -> Result<Layer, ConfigError> {
    // The parser would keep a CR inside a multi-line string, and break the script that it holds.
    let text = &text.replace("\r\n", "\n");
    let document = Document::parse(text).map_err(|error| {
        let offset = error.span().map_or(0, |span| span.start);
        syntax_error(&origin, text, offset, error.message())
    })?;
    let mut tables_in_order = Vec::new();
    list_tables(document.as_table(), &mut Vec::new(), &mut tables_in_order);
    Ok(Layer {
        origin,
        values: table(document.as_table()),
        tables_in_order,
    })
}

fn syntax_error(origin: &str, text: &str, offset: usize, message: &str) -> ConfigError {
    let offset = text.floor_char_boundary(offset);
    let before = &text[..offset];
    let line = before.matches('\n').count() + 1;
    let line_start = before.rfind('\n').map_or(0, |newline| newline + 1);
    let column = before[line_start..].chars().count() + 1;
    let source_line = text[line_start..].lines().next().unwrap_or_default();
    let hint = if source_line.contains(['“', '”', '‘', '’']) {
        "; the line has curly quotes, and TOML needs straight ones"
    } else if source_line.contains(['\u{a0}', '\u{202f}', '\u{200b}']) {
        "; the line has a no-break or zero-width space"
    } else if message.contains("escape") && source_line.contains("\\%") {
        "; only a crontab needs \\%, so write a plain %"
    } else if text.lines().any(is_crontab_entry) {
        "; the file has a crontab's lines, which `hostling import-crontab` turns into TOML"
    } else if message.contains("escape") {
        "; put a Windows path in 'single quotes'"
    } else {
        ""
    };
    let message = message.trim().replace('\n', ", ");
    ConfigError::new(
        format_args!("{origin}:{line}:{column}"),
        format_args!("not valid TOML: {message}{hint}"),
    )
}

/// Whether the line has a schedule and then a command.
fn is_crontab_entry(line: &str) -> bool {
    let words = Vec::from_iter(line.split_whitespace().take(6));
    let is_time = |word: &str| word.chars().all(|c| "0123456789*/,-~".contains(c));
    match words[..] {
        [nickname, _, ..] if nickname.starts_with('@') => true,
        [minute, hour, day, _, _, _] => {
            [minute, hour, day].map(is_time) == [true; 3] && !minute.ends_with(',')
        }
        _ => false,
    }
}

fn list_tables(table: &dyn TableLike, path: &mut KeyPath, found: &mut Vec<KeyPath>) {
    for (name, item) in table.iter() {
        if let Some(inner) = item.as_table_like() {
            path.push(name.to_owned());
            found.push(path.clone());
            list_tables(inner, path, found);
            path.pop();
        }
    }
}

/// Reads an array or table that is written as text, which is all that a variable can hold.
pub(super) fn parse_inline(text: &str) -> Option<Value> {
    let text = Some(text.trim()).filter(|text| text.starts_with(['[', '{']))?;
    text.parse().ok().as_ref().map(value)
}

fn table(table: &dyn TableLike) -> Dict {
    let entry = |(name, item): (&str, &Item)| {
        let converted = match item {
            Item::None => return None,
            Item::Value(inner) => value(inner),
            Item::Table(inner) => self::table(inner).into(),
            Item::ArrayOfTables(all) => {
                Vec::from_iter(all.iter().map(|inner| self::table(inner))).into()
            }
        };
        Some((name.to_owned(), converted))
    };
    table.iter().filter_map(entry).collect()
}

fn value(source: &toml_edit::Value) -> Value {
    use toml_edit::Value as Toml;
    match source {
        Toml::String(text) => text.value().as_str().into(),
        Toml::Integer(number) => (*number.value()).into(),
        Toml::Float(number) => (*number.value()).into(),
        Toml::Boolean(flag) => (*flag.value()).into(),
        // As text, a date reads the same with or without quotes.
        Toml::Datetime(date) => date.value().to_string().into(),
        Toml::Array(all) => Vec::from_iter(all.iter().map(value)).into(),
        Toml::InlineTable(inner) => table(inner).into(),
    }
}

/// The boolean that a variable's text stands for.
pub(super) fn parse_flag(text: &str) -> Option<bool> {
    match text.to_lowercase().as_str() {
        "true" | "yes" | "on" | "1" => Some(true),
        "false" | "no" | "off" | "0" => Some(false),
        _ => None,
    }
}
