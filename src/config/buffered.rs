//! Sees into the values that serde buffers: those of flattened structs and of most enums.
//!
//! serde reads such a value before it knows the type, so the reader cannot tell that `"30s"` is to
//! be a duration, or that no field takes a key. But the faults that serde raises afterwards are of
//! our type, even those that it goes on to swallow. So a section is read again with one thing
//! changed, and the faults say what the type made of it.

use std::cell::RefCell;
use std::collections::BTreeMap;

use super::duration::parse_duration;
use super::fault::RaisedFaults;
use super::key::KeyPath;
use super::toml;

/// What stands in for the text that a [`TrialChange::Text`] is about. No setting has this value.
pub(super) const MARKER: &str = "\0marker\0";

/// A key that no field has, and a value that no type takes. Not being UTF-8, it is not even text.
pub(super) const JUNK: &[u8] = &[0xff];

/// What text is turned into before serde buffers it.
#[derive(Clone, Copy)]
pub(super) enum Wanted {
    Duration,
    Flag,
    /// A number, an array or a table, whichever it looks like.
    Other,
}

/// The one change that a reading is made with.
#[derive(Clone, Copy)]
pub(super) enum TrialChange<'a> {
    /// The table begins with one more entry, whose value no type takes. Unless its key is ignored,
    /// that raises a fault. It comes first because a reader may stop at a fault or at a variant.
    Entry { table: &'a [String], key: &'a [u8] },
    /// Its text is replaced by [`MARKER`], which a fault about this very value then quotes.
    Text(&'a KeyPath),
}

/// What one reading saw serde buffer.
#[derive(Default)]
pub(super) struct Buffered {
    /// Those of tables whose fields the reader was not told, each before the keys inside it.
    pub(super) keys: Vec<KeyPath>,
    pub(super) texts: Vec<(KeyPath, String)>,
}

/// What a reader is told about buffered values, and where it notes them.
pub(super) struct Buffering<'a> {
    pub(super) conversions: &'a BTreeMap<KeyPath, Wanted>,
    pub(super) trial: Option<TrialChange<'a>>,
    pub(super) seen: RefCell<Buffered>,
}

/// Whether `T` is serde's buffer. The type is private, so its name is all there is to go by. If it
/// is renamed, buffered values are read as serde alone reads them, with no check and no conversion.
pub(super) fn is_buffer<T>() -> bool {
    let name = std::any::type_name::<T>();
    name.starts_with("serde") && name.contains("::content::Content")
}

impl Wanted {
    fn of(expected: &str) -> Self {
        match expected {
            "struct Duration" => Self::Duration,
            "a boolean" => Self::Flag,
            _ => Self::Other,
        }
    }

    fn fits(self, text: &str) -> bool {
        match self {
            Self::Duration => parse_duration(text).is_ok(),
            Self::Flag => toml::parse_flag(text).is_some(),
            Self::Other => text.parse::<f64>().is_ok() || toml::parse_inline(text).is_some(),
        }
    }
}

impl Buffered {
    /// The latest buffered text under `scope` that a type refused and `is_new` accepts, and what
    /// that type wanted. `try_marker` reads the section with a [`TrialChange::Text`].
    pub(super) fn refused_text(
        &self,
        scope: &[String],
        raised: &RaisedFaults,
        is_new: impl Fn(&KeyPath) -> bool,
        try_marker: impl Fn(&KeyPath) -> RaisedFaults,
    ) -> Option<(KeyPath, Wanted)> {
        raised.refused_texts.iter().rev().find_map(|refused| {
            let alike = (self.texts.iter())
                .filter(|(path, text)| path.starts_with(scope) && *text == refused.text);
            let alike = Vec::from_iter(alike.map(|(path, _)| path));
            // Two settings may have the same text and different types.
            let is_meant = |path: &KeyPath| {
                alike.len() == 1
                    || (try_marker(path).refused_texts.iter())
                        .any(|it| it.text == MARKER && it.expected == refused.expected)
            };
            let path = alike.iter().find(|path| is_new(path) && is_meant(path))?;
            // Each variant of an untagged enum may have wanted something else. The first that fits wins.
            let has_rivals = (raised.refused_texts.iter())
                .any(|it| it.text == refused.text && it.expected != refused.expected);
            let rivals = has_rivals.then(|| try_marker(path).refused_texts);
            let fitting = (rivals.iter().flatten())
                .filter(|it| it.text == MARKER)
                .map(|it| Wanted::of(&it.expected))
                .find(|wanted| wanted.fits(refused.text.trim()));
            let wanted = fitting.unwrap_or(Wanted::of(&refused.expected));
            Some(((*path).clone(), wanted))
        })
    }
}
