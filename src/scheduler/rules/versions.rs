//! Which of several programs' declarations of a job is in force.
//!
//! The job's settings and each of its triggers are separate parts, each identified by a digest. A part
//! is written only when its declaration changes, so its run-time state, such as a reschedule or its
//! last tick, survives a restart.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// The part that is the job's own settings. No trigger can have this name.
pub(crate) const JOB: &str = "";

const REMEMBERED: usize = 8;

/// One program's declaration of a job: the digest of each part.
pub(crate) type Digests = BTreeMap<String, u64>;

/// FNV-1a, which is the same in every build.
pub(crate) fn digest(texts: &[&str]) -> u64 {
    let bytes = texts.iter().flat_map(|text| text.bytes());
    bytes.fold(0xcbf2_9ce4_8422_2325, |hash, byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}

/// The latest declarations of each part, ending with the one in force.
#[derive(Debug, Default, Serialize, Deserialize)]
pub(crate) struct Versions(BTreeMap<String, Vec<u64>>);

impl Versions {
    pub(crate) fn in_force(&self, part: &str) -> Option<u64> {
        self.0.get(part)?.last().copied()
    }

    pub(crate) fn are_in_force(&self, digests: &Digests) -> bool {
        (digests.iter()).all(|(part, &digest)| self.in_force(part) == Some(digest))
    }

    /// Whether `digest` should replace the declaration in force. A digest that was superseded before
    /// has to wait until no live node declares the one in force. This allows both a deploy and a
    /// rollback.
    pub(crate) fn yields_to(&self, part: &str, digest: u64, live: &[Digests]) -> bool {
        let Some(in_force) = self.in_force(part) else {
            return true;
        };
        let is_upheld = live.iter().any(|node| node.get(part) == Some(&in_force));
        in_force != digest && !(is_upheld && self.0[part].contains(&digest))
    }

    pub(crate) fn enact(&mut self, part: &str, digest: u64) {
        let known = self.0.entry(part.into()).or_default();
        known.retain(|&other| other != digest);
        known.push(digest);
        known.drain(..known.len().saturating_sub(REMEMBERED));
    }

    pub(crate) fn forget(&mut self, part: &str) {
        self.0.remove(part);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_superseded_declaration_waits_only_while_a_live_node_has_the_newer() {
        // The digests enacted, in order; the digests that live nodes declare; whether digest 1 takes over.
        for (enacted, live, expected) in [
            (&[][..], &[][..], true),
            (&[1], &[1], false),
            (&[2], &[2], true),
            (&[1, 2], &[1, 2], false),
            (&[1, 2], &[1], true),
            (&[1, 2, 3, 4, 5, 6, 7, 8, 9], &[9], true),
        ] {
            let mut versions = Versions::default();
            enacted.iter().for_each(|&it| versions.enact(JOB, it));
            let live = Vec::from_iter(live.iter().map(|&it| Digests::from([(JOB.into(), it)])));
            assert_eq!(versions.yields_to(JOB, 1, &live), expected, "{enacted:?}");
        }
    }
}
