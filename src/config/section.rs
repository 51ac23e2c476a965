//! Reads a section as a type, and finds all its problems rather than the first.

use std::collections::BTreeMap;
use std::marker::PhantomData;

use figment::value::{Empty, Value};
use serde::de::DeserializeOwned;

use super::buffered::{Buffered, Buffering, Trial, Wanted};
use super::error::ConfigError;
use super::fault::{self, Fault, Raised};
use super::key::{self, KeyPath};
use super::reader::{self, Reader, Refused};
use super::tree::Tree;

/// Each bad value costs one more pass over the section, so the search has to end somewhere.
const MAX_FAULTS: usize = 200;
/// Each buffered key costs a pass too.
const MAX_BUFFERED_KEYS: usize = 2000;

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
    raised: Raised,
    buffered: Buffered,
}

impl<T: DeserializeOwned> Section<'_, T> {
    fn pass(&self, trial: Option<Trial<'_>>) -> Pass<T> {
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
            let unknown = match &pass.result {
                Ok(_) => self.ignored_keys(&pass),
                Err(_) => Vec::new(),
            };
            // A flattened `Option` swallows its fault, and leaves its keys ignored.
            let mut scopes = Vec::from_iter(unknown.iter().map(|key| &key[..key.len() - 1]));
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
            for path in unknown {
                let message = "unknown key; here a key must be spelt exactly as its field is";
                self.refused.get_mut().insert(path, Some(message.into()));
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
            |path| self.pass(Some(Trial::Text(path))).raised,
        )
    }

    /// The buffered keys that nothing read in `pass`.
    fn ignored_keys(&self, pass: &Pass<T>) -> Vec<KeyPath> {
        let keys = &pass.buffered.keys;
        if keys.len() > MAX_BUFFERED_KEYS {
            let section = key::display(self.path);
            tracing::warn!(section, "too many flattened keys to look for unknown ones");
            return Vec::new();
        }
        let mut ignored: Vec<KeyPath> = Vec::new();
        for path in keys {
            if ignored.last().is_some_and(|last| path.starts_with(last)) {
                continue;
            }
            let trial = self.pass(Some(Trial::Key(path)));
            if trial.result.is_ok() && trial.raised.count == pass.raised.count {
                ignored.push(path.clone());
            }
        }
        ignored.retain(|path| !reader::is_host_section(path));
        ignored
    }
}
