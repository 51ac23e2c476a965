//! Text to find in a name, in any letter case.

use super::name::MAX_BYTES;

/// For each character of the text, the characters that match it. Every store matches by these, since
/// neither database folds the case of all letters by itself.
#[derive(Clone, Debug)]
pub(crate) struct Search(pub(crate) Vec<Vec<char>>);

impl Search {
    /// `None` for no text, which is in every name.
    pub(super) fn new(text: &str) -> Option<Self> {
        // Longer text matches no name anyway, and databases limit the length of a pattern.
        let letters = text.chars().take(MAX_BYTES + 1);
        (!text.is_empty()).then(|| Self(letters.map(cases).collect()))
    }

    pub(super) fn finds(&self, name: &str) -> bool {
        name.char_indices().any(|(start, _)| {
            let mut rest = name[start..].chars();
            (self.0.iter()).all(|cases| rest.next().is_some_and(|it| cases.contains(&it)))
        })
    }
}

fn cases(letter: char) -> Vec<char> {
    // A case that takes several letters, as `SS` for `ß`, is left out.
    let only = |letters: Vec<char>, or| if letters.len() == 1 { letters[0] } else { or };
    let upper = only(letter.to_uppercase().collect(), letter);
    let lower = only(upper.to_lowercase().collect(), letter);
    let mut cases = vec![letter, upper, lower];
    cases.extend((upper == 'Σ').then_some('ς'));
    cases.sort_unstable();
    cases.dedup();
    cases
}
