//! Sees into the values that serde buffers: those of flattened structs and of most enums.
//!
//! serde reads such a value before it knows the type, so the reader cannot tell that `"30s"` is to
//! be a duration, or that no field takes a key. But the faults that serde raises afterwards are of
//! our type, even those that it goes on to swallow. So a section is read again with one thing
//! changed, and the faults say what the type made of it.

use std::cell::RefCell;
use std::collections::BTreeMap;

use super::fault::Raised;
use super::key::KeyPath;

/// What stands in for the text that a [`Trial::Text`] is about. No setting has this value.
pub(super) const MARKER: &str = "\0marker\0";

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
pub(super) enum Trial<'a> {
    /// The key comes a second time, with a value that no type takes. Unless it is ignored, that
    /// raises a fault.
    Key(&'a KeyPath),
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
    pub(super) trial: Option<Trial<'a>>,
    pub(super) seen: RefCell<Buffered>,
}

/// Whether `T` is serde's buffer. The type is private, so its name is all there is to go by.
pub(super) fn is_buffer<T>() -> bool {
    let name = std::any::type_name::<T>();
    name.starts_with("serde") && name.contains("::content::Content")
}

impl Wanted {
    pub(super) fn of(expected: &str) -> Self {
        match expected {
            "struct Duration" => Self::Duration,
            "a boolean" => Self::Flag,
            _ => Self::Other,
        }
    }
}

impl Buffered {
    /// The latest buffered text under `scope` that a type refused and `is_new` accepts, and what
    /// that type wanted. `try_marker` reads the section with a [`Trial::Text`].
    pub(super) fn refused_text(
        &self,
        scope: &[String],
        raised: &Raised,
        is_new: impl Fn(&KeyPath) -> bool,
        try_marker: impl Fn(&KeyPath) -> Raised,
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
            Some(((*path).clone(), Wanted::of(&refused.expected)))
        })
    }
}
