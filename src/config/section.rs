//! Reads a section as a type, and finds all its problems rather than the first.

use std::collections::{BTreeMap, BTreeSet};
use std::marker::PhantomData;

use figment::value::{Empty, Value};
use serde::de::DeserializeOwned;

use super::buffered::{Buffered, Buffering, JUNK, TrialChange, Wanted};
use super::error::ConfigError;
use super::fault::{self, Fault, RaisedFaults};
use super::key::{self, KeyPath};
use super::reader::{self, Reader, Refused};
use super::tree::Tree;

/// Each bad value costs one more pass over the section, so the search has to end somewhere.
const MAX_FAULTS: usize = 200;
/// Each buffered key costs a pass too.
const MAX_TRIALS: usize = 2000;
/// A larger table is worth one pass to find whether it is a map, whose keys then cost none.
const SMALL_TABLE: usize = 8;

/// serde stops at the first fault. Each pass therefore steps over the keys refused so far, until
/// one pass gets through or the section itself is refused.
pub(super) fn read<T: DeserializeOwned>(tree: &Tree, path: &[String]) -> Result<T, ConfigError> {
    let absent = Value::from(Empty::None);
    let mut section = Section::<T> {
        value: tree.get(path).unwrap_or(&absent),
        path,
        refused: Refused::default(),
        conversions: BTreeMap::new(),
        target: PhantomData,
    };
    let mut faults = 0;
    let outcome = loop {
        let fault = match section.read_converting() {
            Ok(read) => break Ok(read),
            Err(fault) => fault,
        };
        let at = fault.path.unwrap_or_else(|| path.to_vec());
        let message = match tree.get(path) {
            None if !fault.message.ends_with("is missing") => "this key is missing".to_owned(),
            _ => fault.message,
        };
        let mut refused = section.refused.borrow_mut();
        // A table that lacks a key only because it was stepped over has no problem of its own.
        let next_refused = refused.range(at.clone()..).next();
        let is_echo = next_refused.is_some_and(|(inner, _)| inner.starts_with(&at));
        faults += 1;
        let is_last = at == path || faults == MAX_FAULTS;
        refused
            .entry(at.clone())
            .or_insert_with(|| (!is_echo).then(|| message.clone()));
        if is_last {
            break Err((at, message));
        }
    };
    let problems = section.refused.into_inner().into_iter();
    ConfigError::combine(problems.filter_map(|(at, message)| Some(tree.error(&at, &message?))))?;
    outcome.map_err(|(at, message)| tree.error(&at, &message))
}

struct Section<'a, T> {
    value: &'a Value,
    path: &'a [String],
    refused: Refused,
    conversions: BTreeMap<KeyPath, Wanted>,
    target: PhantomData<T>,
}

struct Pass<T> {
    result: Result<T, Fault>,
    raised: RaisedFaults,
    buffered: Buffered,
}

/// A buffered key whose value is not in the result.
struct Ignored<'a> {
    table: &'a [String],
    key: &'a str,
    /// The fault that made serde drop the optional struct or the variant that has this field.
    cause: Option<&'a str>,
}

impl Ignored<'_> {
    fn problem(&self) -> (KeyPath, String) {
        let Self { table, key, cause } = *self;
        match cause {
            // It is the table's, so that any of its secrets that the fault quotes is hidden.
            Some(cause) => (
                table.to_vec(),
                format!("the group of keys with `{key}` cannot be read: {cause}"),
            ),
            None => (
                [table, &[key.to_owned()]].concat(),
                "unknown key; here a key must be spelt exactly as its field is".to_owned(),
            ),
        }
    }
}

impl<T: DeserializeOwned> Section<'_, T> {
    fn pass(&self, trial: Option<TrialChange<'_>>) -> Pass<T> {
        let buffering = Buffering {
            conversions: &self.conversions,
            trial,
            seen: Default::default(),
        };
        // What a trial provokes is not the user's to hear of.
        let scratch = trial.map(|_| self.refused.clone());
        let (result, raised) = fault::watch(|| {
            T::deserialize(Reader {
                value: self.value,
                path: self.path.to_vec(),
                refused: scratch.as_ref().unwrap_or(&self.refused),
                buffering: &buffering,
            })
        });
        Pass {
            result,
            raised,
            buffered: buffering.seen.into_inner(),
        }
    }

    /// Reads the section, and converts buffered text only where it cannot be read as it is.
    fn read_converting(&mut self) -> Result<T, Fault> {
        loop {
            let pass = self.pass(None);
            let ignored = match &pass.result {
                Ok(_) => self.ignored_keys(&pass),
                Err(_) => Vec::new(),
            };
            // A flattened `Option` swallows its fault, and leaves its keys ignored.
            let mut scopes = Vec::from_iter(ignored.iter().map(|it| it.table));
            if let Err(fault) = &pass.result {
                scopes.push(fault.path.as_deref().unwrap_or(self.path));
            }
            let convertible = (scopes.iter()).find_map(|it| self.refused_text(&pass, it, true));
            if let Some((path, wanted)) = convertible {
                self.conversions.insert(path, wanted);
                continue;
            }
            // Text that is refused even when converted is at fault, and not the table around it.
            let culprit = (scopes.last().filter(|_| pass.raised.ended_with_text))
                .and_then(|scope| self.refused_text(&pass, scope, false));
            for (at, message) in ignored.iter().map(Ignored::problem) {
                self.refused.get_mut().entry(at).or_insert(Some(message));
            }
            return pass.result.map_err(|fault| Fault {
                path: culprit.map(|(path, _)| path).or(fault.path),
                ..fault
            });
        }
    }

    fn refused_text(
        &self,
        pass: &Pass<T>,
        scope: &[String],
        unconverted: bool,
    ) -> Option<(KeyPath, Wanted)> {
        pass.buffered.refused_text(
            scope,
            &pass.raised,
            |path| self.conversions.contains_key(path) != unconverted,
            |path| self.pass(Some(TrialChange::Text(path))).raised,
        )
    }

    /// The buffered keys that nothing read in `pass`.
    fn ignored_keys<'p>(&self, pass: &'p Pass<T>) -> Vec<Ignored<'p>> {
        let keys = (pass.buffered.keys.iter())
            .filter(|path| !(self.path.is_empty() && reader::is_host_section(&path[..1])));
        let mut keys = Vec::from_iter(keys.filter_map(|path| path.split_last()));
        // A table that notices a key that no field has is a map, and ignores none.
        let is_map = |table| self.try_entry(pass, table, JUNK).is_none();
        let mut sizes = BTreeMap::<_, usize>::new();
        for (_, table) in &keys {
            *sizes.entry(*table).or_default() += 1;
        }
        let large = sizes.into_iter().filter(|(_, size)| *size > SMALL_TABLE);
        let large = large.map(|(table, _)| table).take(MAX_TRIALS);
        let maps = BTreeSet::from_iter(large.filter(|table| is_map(table)));
        keys.retain(|(_, table)| !maps.contains(table));
        if keys.len() > MAX_TRIALS {
            let section = key::display(self.path);
            tracing::warn!(section, "too many flattened keys to look for unknown ones");
            return Vec::new();
        }
        let mut ignored: Vec<Ignored<'_>> = Vec::new();
        for (key, table) in keys {
            let is_inside = |outer: &Ignored<'_>| {
                let below = table.strip_prefix(outer.table).and_then(<[_]>::first);
                below.is_some_and(|name| name == outer.key)
            };
            if !ignored.last().is_some_and(is_inside)
                && let Some(cause) = self.try_entry(pass, table, key.as_bytes())
                && !is_map(table)
            {
                ignored.push(Ignored { table, key, cause });
            }
        }
        ignored
    }

    /// `None` if a junk entry with this key makes a difference to `pass`. Otherwise the swallowed
    /// fault that it only took the place of, if there is one.
    fn try_entry<'p>(
        &self,
        pass: &'p Pass<T>,
        table: &[String],
        key: &[u8],
    ) -> Option<Option<&'p str>> {
        let trial = self.pass(Some(TrialChange::Entry { table, key }));
        let (before, after) = (&pass.raised.messages, &trial.raised.messages);
        let mut replaced = (before.iter().zip(after)).filter(|(old, new)| old != new);
        let cause = replaced.next().map(|(old, _)| old.as_str());
        let is_same = before.len() == after.len() && replaced.next().is_none();
        (trial.result.is_ok() && is_same).then_some(cause)
    }
}
