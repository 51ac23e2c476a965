//! Names of settings: how they are compared, suggested and shown.

/// The names that lead from the root to a value. An array's element is named `[INDEX]`.
pub(super) type KeyPath = Vec<String>;

pub(super) fn split(dotted: &str) -> impl Iterator<Item = String> {
    let names = dotted.split('.').filter(|name| !name.is_empty());
    names.map(str::to_owned)
}

pub(super) fn element(index: usize) -> String {
    format!("[{index}]")
}

pub(super) fn element_index(name: &str) -> Option<usize> {
    name.strip_prefix('[')?.strip_suffix(']')?.parse().ok()
}

/// The path as it would be written in TOML.
pub(super) fn display(path: &[String]) -> String {
    let is_bare = |c: char| c.is_alphanumeric() || c == '-' || c == '_';
    let mut text = String::new();
    for name in path {
        if element_index(name).is_some() {
            text += name;
            continue;
        }
        if !text.is_empty() {
            text.push('.');
        }
        if !name.is_empty() && name.chars().all(is_bare) {
            text += name;
        } else {
            text += &format!("{name:?}");
        }
    }
    text
}

fn folded(name: &str) -> impl Iterator<Item = char> {
    let letters = name.trim().chars().filter(|c| !matches!(c, '-' | '_'));
    letters.flat_map(char::to_lowercase)
}

/// Whether two names differ only in letter case, hyphens and underscores.
pub(super) fn alike(a: &str, b: &str) -> bool {
    folded(a).eq(folded(b))
}

/// The one of `known` that `written` spells: exactly, or else as the only one alike.
pub(super) fn resolve<'a>(written: &str, known: &[&'a str]) -> Option<&'a str> {
    if let Some(exact) = known.iter().find(|name| **name == written) {
        return Some(exact);
    }
    let mut similar = known.iter().filter(|name| alike(name, written));
    similar.next().filter(|_| similar.next().is_none()).copied()
}

pub(super) fn unknown(written: &str, known: &[&str]) -> String {
    format!("unknown key; {}", advice(written, known))
}

/// What to tell someone who wrote `written` where only `known` are allowed.
pub(super) fn advice(written: &str, known: &[&str]) -> String {
    const CLOSE_ENOUGH: f64 = 0.8;
    let written: String = folded(written).take(64).collect();
    let nearest = known
        .iter()
        .map(|name| {
            let plain: String = folded(name).collect();
            (strsim::jaro_winkler(&written, &plain), name)
        })
        .max_by(|a, b| a.0.total_cmp(&b.0));
    match nearest {
        Some((score, name)) if score >= CLOSE_ENOUGH => format!("did you mean `{name}`?"),
        Some(_) => format!("expected one of `{}`", known.join("`, `")),
        None => "nothing is expected here".to_owned(),
    }
}
