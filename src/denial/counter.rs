//! Counting repeats in bounded memory.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::hash::Hash;

use serde::{Deserialize, Serialize};

use super::Denial;

/// Keeps one value for each of the first `LIMIT` keys, in the order first seen, with its count.
#[derive(Debug, Serialize, Deserialize)]
#[serde(bound(serialize = "V: Serialize", deserialize = "V: Deserialize<'de>"))]
pub struct Counter<K, V, const LIMIT: usize> {
    counts: Vec<(V, u64)>,
    #[serde(skip)]
    positions: HashMap<K, usize>,
    left_out: u64,
}

impl<K, V, const LIMIT: usize> Default for Counter<K, V, LIMIT> {
    fn default() -> Self {
        Counter {
            counts: Vec::new(),
            positions: HashMap::new(),
            left_out: 0,
        }
    }
}

impl<K: Eq + Hash, V, const LIMIT: usize> Counter<K, V, LIMIT> {
    /// Returns the value of `key`, which `first` makes if the key is new and there is room.
    pub fn add(&mut self, key: K, count: u64, first: impl FnOnce(&K) -> V) -> Option<&mut V> {
        let position = match self.positions.entry(key) {
            Entry::Occupied(known) => *known.get(),
            Entry::Vacant(new) if self.counts.len() < LIMIT => {
                self.counts.push((first(new.key()), 0));
                *new.insert(self.counts.len() - 1)
            }
            Entry::Vacant(_) => {
                self.left_out = self.left_out.saturating_add(count);
                return None;
            }
        };
        let (value, total) = &mut self.counts[position];
        *total = total.saturating_add(count);
        Some(value)
    }

    pub fn counts(&self) -> &[(V, u64)] {
        &self.counts
    }

    /// The sum of the counts that found no room.
    pub fn left_out(&self) -> u64 {
        self.left_out
    }
}

impl<K, const LIMIT: usize> Counter<K, Denial, LIMIT> {
    pub fn into_denials(self) -> Vec<Denial> {
        let counted = |(denial, count)| Denial { count, ..denial };
        self.counts.into_iter().map(counted).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_counter_still_counts() {
        let mut counter = Counter::<_, _, 2>::default();
        for (key, count) in [('b', 1), ('a', u64::MAX), ('c', 4), ('b', 2), ('a', 1)] {
            counter.add(key, count, char::to_ascii_uppercase);
        }
        assert_eq!(counter.counts(), [('B', 3), ('A', u64::MAX)]);
        assert_eq!(counter.left_out(), 4);
    }
}
