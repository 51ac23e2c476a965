//! One attempt's copy of its run's steps and checkpoint.

use std::collections::HashSet;

use crate::scheduler::model::{ValueKey, Values, check_name};

const MAX_STEPS: usize = 10_000;
const MAX_BYTES: usize = 16 << 20;

#[derive(Debug)]
pub(crate) struct StepLog {
    values: Values,
    bytes: usize,
    /// The steps that this attempt has completed, or has under way.
    used: HashSet<String>,
}

impl StepLog {
    pub(crate) fn new(values: Values) -> Self {
        Self {
            bytes: values.values().map(String::len).sum(),
            values,
            used: HashSet::new(),
        }
    }

    pub(crate) fn get(&self, value_key: &ValueKey) -> Option<String> {
        self.values.get(value_key).cloned()
    }

    pub(crate) fn begin(&mut self, name: &str) -> Result<(), String> {
        check_name("name", name)?;
        if self.used.len() >= MAX_STEPS {
            return Err(format!("a run may have {MAX_STEPS} steps"));
        }
        match self.used.insert(name.into()) {
            true => Ok(()),
            false => Err("this attempt has used the name already; give each step its own".into()),
        }
    }

    /// Lets a step that did not complete be tried again.
    pub(crate) fn abandon(&mut self, name: &str) {
        self.used.remove(name);
    }

    pub(crate) fn put(&mut self, value_key: ValueKey, json: String) -> Result<(), String> {
        let bytes = self.bytes + json.len() - self.values.get(&value_key).map_or(0, String::len);
        if bytes > MAX_BYTES {
            return Err("a run's steps and checkpoint may take 16 MiB together".into());
        }
        self.bytes = bytes;
        self.values.insert(value_key, json);
        Ok(())
    }
}
