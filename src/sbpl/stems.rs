//! A map from strings that finds every key with which a text begins.

use std::ops::Range;

/// Keys in sorted order, each linked to the longest other key that it begins with.
#[derive(Debug)]
pub(super) struct Stems<T> {
    nodes: Vec<Node<T>>,
}

#[derive(Debug)]
struct Node<T> {
    stem: Box<str>,
    parent: Option<usize>,
    values: Vec<T>,
}

impl<T> Stems<T> {
    /// The values of one stem keep their order.
    pub fn new<S: AsRef<str>>(pairs: impl IntoIterator<Item = (S, T)>) -> Stems<T> {
        let mut pairs: Vec<_> = pairs.into_iter().collect();
        pairs.sort_by(|a, b| a.0.as_ref().cmp(b.0.as_ref()));
        let mut stems = Stems { nodes: Vec::new() };
        for (stem, value) in pairs {
            let stem = stem.as_ref();
            match stems.nodes.last_mut() {
                Some(last) if *last.stem == *stem => last.values.push(value),
                _ => stems.nodes.push(Node {
                    stem: stem.into(),
                    parent: stems.longest_among(stems.nodes.len(), stem),
                    values: vec![value],
                }),
            }
        }
        stems
    }

    /// The longest stem of `text`, given that `count` stems sort at or before it.
    fn longest_among(&self, count: usize, text: &str) -> Option<usize> {
        let mut lineage = self.lineage(count.checked_sub(1));
        lineage.find(|&index| text.starts_with(&*self.nodes[index].stem))
    }

    fn lineage(&self, first: Option<usize>) -> impl Iterator<Item = usize> {
        std::iter::successors(first, |&index| self.nodes[index].parent)
    }

    /// The values of each stem that `text` begins with, longest stem first.
    pub fn along(&self, text: &str) -> impl Iterator<Item = &[T]> {
        let count = self.nodes.partition_point(|node| *node.stem <= *text);
        let lineage = self.lineage(self.longest_among(count, text));
        lineage.map(|index| &self.nodes[index].values[..])
    }

    /// Each stem that begins with `text`, in order, with its values.
    pub fn under(&self, text: &str) -> impl Iterator<Item = (&str, &[T])> {
        let nodes = self.nodes[self.range(text)].iter();
        nodes.map(|node| (&*node.stem, &node.values[..]))
    }

    fn range(&self, text: &str) -> Range<usize> {
        let start = self.nodes.partition_point(|node| *node.stem < *text);
        let length = self.nodes[start..].partition_point(|node| node.stem.starts_with(text));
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
            let stems = Stems::new(keys.iter().map(|key| (key, key)));
            let mut sorted: Vec<_> = keys.iter().collect();
            sorted.sort();
            let along = sorted.iter().rev().filter(|key| text.starts_with(**key));
            assert!(stems.along(&text).flatten().eq(along));
            let under = sorted.iter().filter(|key| key.starts_with(&text));
            assert!(stems.under(&text).flat_map(|(_, values)| values).eq(under));
        }
    }
}
