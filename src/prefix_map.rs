//! A map from strings that finds every key with which a text begins.

use std::ops::Range;

use serde::{Deserialize, Serialize};

/// Keys in sorted order, each linked to the longest other key that it begins with.
#[derive(Debug, Default, Serialize, Deserialize)]
pub struct PrefixMap<T> {
    nodes: Vec<Node<T>>,
}

#[derive(Debug, Serialize, Deserialize)]
struct Node<T> {
    key: Box<str>,
    parent: Option<usize>,
    values: Vec<T>,
}

impl<T> PrefixMap<T> {
    /// The values of one key keep their order.
    pub fn new<S: AsRef<str>>(pairs: impl IntoIterator<Item = (S, T)>) -> PrefixMap<T> {
        let mut pairs: Vec<_> = pairs.into_iter().collect();
        pairs.sort_by(|a, b| a.0.as_ref().cmp(b.0.as_ref()));
        let mut map = PrefixMap { nodes: Vec::new() };
        for (key, value) in pairs {
            let key = key.as_ref();
            match map.nodes.last_mut() {
                Some(last) if *last.key == *key => last.values.push(value),
                _ => map.nodes.push(Node {
                    key: key.into(),
                    parent: map.longest_among(map.nodes.len(), key),
                    values: vec![value],
                }),
            }
        }
        map
    }

    /// The longest key of `text`, given that `count` keys sort at or before it.
    fn longest_among(&self, count: usize, text: &str) -> Option<usize> {
        let mut prefixes = self.prefixes(count.checked_sub(1));
        prefixes.find(|&index| text.starts_with(&*self.nodes[index].key))
    }

    fn prefixes(&self, first: Option<usize>) -> impl Iterator<Item = usize> {
        std::iter::successors(first, |&index| self.nodes[index].parent)
    }

    /// The values of each key that `text` begins with, longest key first.
    pub fn along(&self, text: &str) -> impl Iterator<Item = &[T]> {
        let count = self.nodes.partition_point(|node| *node.key <= *text);
        let prefixes = self.prefixes(self.longest_among(count, text));
        prefixes.map(|index| &self.nodes[index].values[..])
    }

    /// Each key that begins with `text`, in order, with its values.
    pub fn under(&self, text: &str) -> impl Iterator<Item = (&str, &[T])> {
        let nodes = self.nodes[self.range(text)].iter();
        nodes.map(|node| (&*node.key, &node.values[..]))
    }

    fn range(&self, text: &str) -> Range<usize> {
        let start = self.nodes.partition_point(|node| *node.key < *text);
        let length = self.nodes[start..].partition_point(|node| node.key.starts_with(text));
        start..start + length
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
