//! `[…]` in a pattern. A policy has no character classes, so they are spelled out.

/// More entries than this for one setting would make the policy hard to read.
const MAX_SPELLINGS: usize = 64;

/// Every spelling of `pattern` with one member for each class. A class that is negated or too
/// large becomes `?`.
pub fn spellings(pattern: &str) -> Vec<String> {
    let mut spellings = vec![String::new()];
    let mut rest = pattern;
    while let Some((before, class, after)) = first_class(rest) {
        let few = |members: &Vec<char>| members.len() * spellings.len() <= MAX_SPELLINGS;
        let members = members(class).filter(few).unwrap_or(vec!['?']);
        let extend = |start: &String| {
            members
                .iter()
                .map(|c| format!("{start}{before}{c}"))
                .collect::<Vec<_>>()
        };
        spellings = spellings.iter().flat_map(extend).collect();
        rest = after;
    }
    // A class never matches the names `.` and `..`, as that of `[...slug]` otherwise would.
    let is_possible = |spelling: &String| {
        let mut names = spelling.split('/').zip(pattern.split('/'));
        names.all(|(name, written)| name == written || !matches!(name, "." | ".."))
    };
    let spellings = spellings.into_iter().map(|start| start + rest);
    spellings.filter(is_possible).collect()
}

fn first_class(pattern: &str) -> Option<(&str, &str, &str)> {
    let (before, rest) = pattern.split_once('[')?;
    let (class, after) = rest.split_once(']')?;
    (!class.is_empty() && !class.contains('/')).then_some((before, class, after))
}

fn members(class: &str) -> Option<Vec<char>> {
    let mut members = Vec::new();
    let mut rest = &class.chars().collect::<Vec<_>>()[..];
    while !rest.is_empty() {
        let (range, length) = match *rest {
            [low, '-', high, ..] => (low..=high, 3),
            _ => (rest[0]..=rest[0], 1),
        };
        members.extend(range.take(MAX_SPELLINGS + 1));
        rest = &rest[length..];
        if members.len() > MAX_SPELLINGS {
            return None;
        }
    }
    members.dedup();
    // Spelled out, these would be a separator or a wildcard.
    members.retain(|c| !matches!(c, '/' | '*' | '?'));
    (!class.starts_with(['!', '^']) && !members.is_empty()).then_some(members)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classes_are_spelled_out_while_they_are_few() {
        assert_eq!(spellings("k[1-2].[ch]"), ["k1.c", "k1.h", "k2.c", "k2.h"]);
        assert_eq!(spellings("[!a]x[ -~]"), ["?x?"]);
        assert_eq!(spellings("app/[...a]"), ["app/a"]);
        assert_eq!(spellings("../id[._]key"), ["../id.key", "../id_key"]);
        assert_eq!(spellings("a[b"), ["a[b"]);
    }
}
