//! Which runs wait for each other in a circle.

use foldhash::HashMap;
use serde::{Deserialize, Serialize};

/// A run that cannot end yet.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Waiter {
    /// The resources that the run holds until it ends: each one's name, and how many runs can hold it at
    /// once. The run itself is one of them, so that another run can need it.
    pub(crate) holds: Vec<(String, u32)>,
    pub(crate) needs: Vec<String>,
}

/// Returns, for each waiter, whether it is part of a deadlock. A waiter that is only blocked behind a
/// deadlock is not part of it, since it can continue once the deadlock is broken.
pub(crate) fn find(waiters: &[Waiter]) -> Vec<bool> {
    let sizes = waiters.iter().flat_map(|it| &it.holds);
    let sizes = HashMap::from_iter(sizes.map(|(name, size)| (name.as_str(), *size as usize)));
    let holds = |it: usize| waiters[it].holds.iter().map(|(name, _)| name.as_str());
    let needs = |it: usize| waiters[it].needs.iter().map(String::as_str);
    let mut is_stuck = vec![true; waiters.len()];
    // First drop the waiters that need no resource which the remaining waiters hold to capacity. Then
    // drop the waiters that no remaining waiter is waiting for.
    let size = |name: &str| sizes.get(name).copied().unwrap_or(1);
    keep_supported(&mut is_stuck, holds, needs, size);
    keep_supported(&mut is_stuck, needs, holds, |_| 1);
    is_stuck
}

/// Removes members until each remaining member `takes` a name that `enough` remaining members give.
fn keep_supported<'a, Gives: Iterator<Item = &'a str>, Takes: Iterator<Item = &'a str>>(
    is_member: &mut [bool],
    gives: impl Fn(usize) -> Gives,
    takes: impl Fn(usize) -> Takes,
    enough: impl Fn(&str) -> usize,
) {
    let members = Vec::from_iter((0..is_member.len()).filter(|&it| is_member[it]));
    let mut givers = HashMap::<_, usize>::default();
    for name in members.iter().flat_map(|&it| gives(it)) {
        *givers.entry(name).or_default() += 1;
    }
    let (mut takers, mut support) = (HashMap::<_, Vec<_>>::default(), vec![0; is_member.len()]);
    for &member in &members {
        for name in takes(member).filter(|name| givers.get(name) >= Some(&enough(name))) {
            takers.entry(name).or_default().push(member);
            support[member] += 1;
        }
    }
    let mut dropped = Vec::from_iter(members.into_iter().filter(|&it| support[it] == 0));
    while let Some(member) = dropped.pop() {
        is_member[member] = false;
        for name in gives(member) {
            let left = givers.entry(name).or_default();
            *left -= 1;
            if *left < enough(name) {
                for taker in takers.remove(name).unwrap_or_default() {
                    support[taker] -= 1;
                    dropped.extend((support[taker] == 0).then_some(taker));
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// `a2>bc` holds one of the two slots of `a`, and needs `b` and `c`.
    fn waiter(text: &str) -> Waiter {
        let (holds, needs) = text.split_once('>').unwrap();
        let hold = |it: &[u8]| (char::from(it[0]).into(), u32::from(it[1] - b'0'));
        Waiter {
            holds: holds.as_bytes().chunks(2).map(hold).collect(),
            needs: needs.chars().map(String::from).collect(),
        }
    }

    #[test]
    fn only_a_circle_that_holds_every_slot_is_a_deadlock() {
        for (waiters, expected) in [
            ("a1>a", "x"),
            ("a2>a", "."),
            ("a2>a a2>a", "xx"),
            ("a2>a a2>z", ".."),
            ("a1>b b1>c c1>a", "xxx"),
            ("a1>b b1>c c1>z", "..."),
            ("a1>zb b1>a", "xx"),
            ("a1>b b2>a", ".."),
            ("d1>c c1>a a1>b b1>a", "..xx"),
        ] {
            let found = find(&Vec::from_iter(waiters.split(' ').map(waiter)));
            let found = String::from_iter(found.iter().map(|&it| if it { 'x' } else { '.' }));
            assert_eq!(found, expected, "{waiters}");
        }
    }
}
