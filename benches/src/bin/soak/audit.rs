//! What was asked for and what the workers say that they did, kept apart from the store.

use std::collections::{HashMap, HashSet};
use std::time::Duration;

use hostling::Result;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};

use crate::jobs::LIMIT;

#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Kind {
    Limited,
    Gather,
    Ordered,
    Debounced,
    Delayed,
}

/// A run's arguments. Its `key` is its partition or its unique key.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Item {
    pub key: u64,
    pub number: u64,
}

/// A worker prints one when an attempt begins, and another when it ends.
#[derive(Serialize, Deserialize)]
pub struct Note {
    kind: Kind,
    item: Item,
    at: Duration,
    succeeded: Option<bool>,
}

/// A clock that all processes share.
pub fn now() -> Duration {
    let time = clock_gettime(ClockId::Monotonic);
    time.try_into().expect("uptime is not negative")
}

pub async fn witness<T>(
    kind: Kind,
    item: Item,
    attempt: impl Future<Output = Result<T>>,
) -> Result<T> {
    let print = |succeeded| {
        let note = Note {
            kind,
            item,
            at: now(),
            succeeded,
        };
        println!("{}", serde_json::json!(note));
    };
    print(None);
    let result = attempt.await;
    print(Some(result.is_ok()));
    result
}

#[derive(Default)]
pub struct Audit {
    /// What must succeed, and the earliest that it may begin.
    pub wanted: HashMap<(Kind, Item), Duration>,
    pub cancelled: HashSet<(Kind, Item)>,
    notes: Vec<Note>,
    cut_off: usize,
}

impl Audit {
    /// Takes all that a dead worker printed. Attempts that it had not ended, ended when it died.
    pub fn add_life(&mut self, notes: Vec<Note>, died: Duration) {
        let mut open = HashSet::new();
        for note in &notes {
            match note.succeeded {
                None => open.insert((note.kind, note.item)),
                Some(_) => open.remove(&(note.kind, note.item)),
            };
        }
        self.cut_off += open.len();
        self.notes.extend(notes);
        self.notes.extend(open.into_iter().map(|(kind, item)| Note {
            kind,
            item,
            at: died,
            succeeded: Some(false),
        }));
    }

    /// Prints the verdict, and says whether every promise was kept.
    pub fn passes(mut self) -> bool {
        self.notes.sort_by_key(|note| note.at);
        let mut running = HashMap::<(Kind, u64), u32>::new();
        let mut last_success = HashMap::<(Kind, u64), u64>::new();
        let mut succeeded = HashSet::new();
        let (mut repeats, mut over_limit, mut out_of_order, mut early, mut revived) =
            (0, 0, 0, 0, 0);
        for note in &self.notes {
            let (run, key) = ((note.kind, note.item), (note.kind, note.item.key));
            let running = running.entry(key).or_default();
            if let Some(has_succeeded) = note.succeeded {
                *running -= 1;
                if has_succeeded {
                    repeats += usize::from(!succeeded.insert(run));
                    last_success.insert(key, note.item.number);
                }
                continue;
            }
            *running += 1;
            over_limit += usize::from(match note.kind {
                Kind::Limited => *running > LIMIT,
                Kind::Ordered | Kind::Debounced => *running > 1,
                Kind::Gather | Kind::Delayed => false,
            });
            // The last success begins again if its worker died before that was committed.
            let last = last_success.get(&key).copied().unwrap_or(0);
            out_of_order += usize::from(match note.kind {
                Kind::Ordered => !(last..=last + 1).contains(&note.item.number),
                Kind::Debounced => note.item.number < last,
                _ => false,
            });
            early += usize::from(self.wanted.get(&run).is_some_and(|due| note.at < *due));
            revived += usize::from(self.cancelled.contains(&run));
        }
        let lost = self
            .wanted
            .keys()
            .filter(|run| !succeeded.contains(run))
            .count();
        println!(
            "{} runs succeeded and {} were cancelled; kills cut off {} attempts, and {repeats} successes were repeated",
            succeeded.len(),
            self.cancelled.len(),
            self.cut_off,
        );
        println!(
            "lost {lost}, over a limit {over_limit}, out of order {out_of_order}, early {early}, run though cancelled {revived}"
        );
        lost + over_limit + out_of_order + early + revived == 0
    }
}
