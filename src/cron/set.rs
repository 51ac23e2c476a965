//! A field's values as a bit mask.

/// A set of numbers below 64.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Set(pub u64);

impl Set {
    /// The numbers from `first` to `last`.
    pub(super) const fn range(first: u32, last: u32) -> Self {
        Self((u64::MAX << first) & (u64::MAX >> (63 - last)))
    }

    pub(super) fn insert(&mut self, value: u32) {
        self.0 |= 1 << value;
    }

    pub(super) fn contains(self, value: u32) -> bool {
        self.0 >> value & 1 == 1
    }

    pub(super) fn is_empty(self) -> bool {
        self.0 == 0
    }

    pub(super) fn len(self) -> u32 {
        self.0.count_ones()
    }

    /// The least member of a set that has one.
    pub(super) fn first(self) -> u32 {
        self.0.trailing_zeros()
    }

    /// The members that are `least` or more.
    pub(super) fn at_least(self, least: u32) -> Self {
        Self(self.0 & (u64::MAX << least))
    }

    /// The least member that is `least` or more.
    pub(super) fn first_from(self, least: u32) -> Option<u32> {
        let rest = self.at_least(least);
        (!rest.is_empty()).then(|| rest.first())
    }

    pub(super) fn iter(mut self) -> impl Iterator<Item = u32> {
        std::iter::from_fn(move || {
            let value = self.first_from(0)?;
            self.0 &= self.0 - 1;
            Some(value)
        })
    }
}

impl FromIterator<u32> for Set {
    fn from_iter<I: IntoIterator<Item = u32>>(values: I) -> Self {
        Self(values.into_iter().fold(0, |mask, value| mask | 1 << value))
    }
}
