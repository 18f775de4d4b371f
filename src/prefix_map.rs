//! A map from strings that finds every key with which a text begins.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Keys in sorted order, each linked to the longest other key that it begins with.
///
/// A launch builds many of these, so the keys share one allocation and the values another.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct PrefixMap<T> {
    nodes: Vec<Node>,
    keys: String,
    values: Vec<T>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Node {
    key: Range<usize>,
    values: Range<usize>,
    parent: Option<usize>,
}

impl<T> PrefixMap<T> {
    /// The values of one key keep their order.
    pub fn new<S: AsRef<str>>(pairs: impl IntoIterator<Item = (S, T)>) -> PrefixMap<T> {
        let mut pairs: Vec<_> = pairs.into_iter().collect();
        pairs.sort_by(|a, b| a.0.as_ref().cmp(b.0.as_ref()));
        let mut map = PrefixMap {
            nodes: Vec::with_capacity(pairs.len()),
            keys: String::with_capacity(pairs.iter().map(|(key, _)| key.as_ref().len()).sum()),
            values: Vec::with_capacity(pairs.len()),
        };
        for (key, value) in pairs {
            map.push(key.as_ref(), value);
        }
        map
    }

    /// `key` sorts at or after all the others.
    fn push(&mut self, key: &str, value: T) {
        match self.nodes.last_mut() {
            Some(last) if self.keys[last.key.clone()] == *key => last.values.end += 1,
            _ => {
                self.nodes.push(Node {
                    key: self.keys.len()..self.keys.len() + key.len(),
                    values: self.values.len()..self.values.len() + 1,
                    parent: self.longest_among(self.nodes.len(), key),
                });
                self.keys.push_str(key);
            }
        }
        self.values.push(value);
    }

    fn key(&self, node: &Node) -> &str {
        &self.keys[node.key.clone()]
    }

    fn values(&self, node: &Node) -> &[T] {
        &self.values[node.values.clone()]
    }

    /// The longest key of `text`, given that `count` keys sort at or before it.
    fn longest_among(&self, count: usize, text: &str) -> Option<usize> {
        let mut prefixes = self.prefixes(count.checked_sub(1));
        prefixes.find(|&index| text.starts_with(self.key(&self.nodes[index])))
    }

    fn prefixes(&self, first: Option<usize>) -> impl Iterator<Item = usize> {
        std::iter::successors(first, |&index| self.nodes[index].parent)
    }

    /// The values of each key that `text` begins with, longest key first.
    pub fn along(&self, text: &str) -> impl Iterator<Item = &[T]> {
        let count = self.nodes.partition_point(|node| self.key(node) <= text);
        let prefixes = self.prefixes(self.longest_among(count, text));
        prefixes.map(|index| self.values(&self.nodes[index]))
    }

    /// Each key that begins with `text`, in order, with its values.
    pub fn under(&self, text: &str) -> impl Iterator<Item = (&str, &[T])> {
        let from = &self.nodes[self.nodes.partition_point(|node| self.key(node) < text)..];
        let nodes = &from[..from.partition_point(|node| self.key(node).starts_with(text))];
        nodes.iter().map(|node| (self.key(node), self.values(node)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn lookups_agree_with_a_scan(
            keys in proptest::collection::vec("[ab]{0,4}", 0..12),
            text in "[ab]{0,5}",
        ) {
            let map = PrefixMap::new(keys.iter().map(|key| (key, key)));
            let mut sorted: Vec<_> = keys.iter().collect();
            sorted.sort();
            let along = sorted.iter().rev().filter(|key| text.starts_with(**key));
            assert!(map.along(&text).flatten().eq(along));
            let under = sorted.iter().filter(|key| key.starts_with(&text));
            assert!(map.under(&text).flat_map(|(_, values)| values).eq(under));
        }
    }
}
