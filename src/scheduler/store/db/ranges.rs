//! The parts of an index that may have live rows.

use std::ops::Range;

/// The end of an *open* range, which has no upper bound.
pub(crate) const OPEN: i64 = i64::MAX;
/// Further ranges are merged into one open range, so one scan over dead rows serves this many ranges.
const MAX_RANGES: usize = 1024;

/// A set of ids or times, as sorted ranges that neither overlap nor touch.
#[derive(Clone, Debug, Default)]
pub(crate) struct Ranges(Vec<Range<i64>>);

impl Ranges {
    pub(crate) fn iter(&self) -> impl Iterator<Item = Range<i64>> {
        self.0.iter().cloned()
    }

    pub(crate) fn first(&self) -> Option<i64> {
        Some(self.0.first()?.start)
    }

    pub(crate) fn covers(&self, range: &Range<i64>) -> bool {
        let around = self.0.get(self.0.partition_point(|it| it.end < range.end));
        around.is_some_and(|it| it.start <= range.start)
    }

    pub(crate) fn insert(&mut self, new: Range<i64>) {
        if self.covers(&new) {
            return;
        }
        let touching = self.0.partition_point(|it| it.end < new.start)
            ..self.0.partition_point(|it| it.start <= new.end);
        let join = |all: Range<i64>, it: &Range<i64>| all.start.min(it.start)..all.end.max(it.end);
        let joined = self.0[touching.clone()].iter().fold(new, join);
        self.0.splice(touching, [joined]);
        if self.0.len() > MAX_RANGES {
            self.0.pop();
            self.0[MAX_RANGES - 1].end = OPEN;
        }
    }

    pub(crate) fn remove(&mut self, gone: Range<i64>) {
        let overlapping = self.0.partition_point(|it| it.end <= gone.start)
            ..self.0.partition_point(|it| it.start < gone.end);
        let sides = |it: &Range<i64>| [it.start..gone.start, gone.end..it.end];
        let sides = self.0[overlapping.clone()].iter().flat_map(sides);
        let left = Vec::from_iter(sides.filter(|it| !it.is_empty()));
        self.0.splice(overlapping, left);
    }
}

impl Extend<Range<i64>> for Ranges {
    fn extend<I: IntoIterator<Item = Range<i64>>>(&mut self, ranges: I) {
        ranges.into_iter().for_each(|range| self.insert(range));
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ranges_hold_what_a_set_would() {
        let (mut random, mut ranges) = (fastrand::Rng::with_seed(1), Ranges::default());
        let mut set = [false; 64];
        for _ in 0..2000 {
            let (start, is_added) = (random.i64(0..56), random.bool());
            let range = start..start + random.i64(1..8);
            let ids = &mut set[range.start as usize..range.end as usize];
            assert_eq!(ranges.covers(&range), !ids.contains(&false));
            ids.fill(is_added);
            match is_added {
                true => ranges.insert(range),
                false => ranges.remove(range),
            }
            let expected = (0..64).filter(|&id| set[id as usize]);
            assert!(ranges.iter().flatten().eq(expected));
        }
    }

    #[test]
    fn too_many_ranges_lose_no_id() {
        let (ids, mut ranges) = ((0..3000).map(|id| id * 7 % 3000 * 2), Ranges::default());
        ranges.extend(ids.clone().map(|id| id..id + 1));
        assert_eq!(ranges.iter().count(), MAX_RANGES);
        assert!(ids.into_iter().all(|id| ranges.covers(&(id..id + 1))));
    }
}
