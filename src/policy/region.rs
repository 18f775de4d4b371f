//! Sets of paths that a rule can name.

use std::collections::BTreeSet;
use std::fmt;
use std::ops::Bound::{Included, Unbounded};

use serde::{Deserialize, Serialize};

use super::AbsPath;
use crate::os::{Os, fold_path};
use crate::text::wildcard_match;

/// How far a path in a policy reaches.
#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize,
)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    /// The path and everything below it.
    #[default]
    Subpath,
    /// The path alone.
    Literal,
    /// Every path that starts with these characters.
    Prefix,
}

/// A resolved path and its reach.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Region {
    pub path: AbsPath,
    /// A pattern below `path`, to whose matches `scope` then applies. `*` stays within a
    /// name, and `**/` stands for any number of directories.
    pub glob: Option<String>,
    pub scope: Scope,
}

impl Region {
    pub fn new(path: AbsPath, scope: Scope) -> Region {
        Region {
            path,
            glob: None,
            scope,
        }
    }

    pub fn subpath(path: AbsPath) -> Region {
        Region::new(path, Scope::Subpath)
    }

    pub fn glob(path: AbsPath, glob: &str, scope: Scope) -> Region {
        Region {
            path,
            glob: Some(glob.to_owned()),
            scope,
        }
    }

    /// Whether this is one path with everything below it.
    pub fn is_tree(&self) -> bool {
        self.glob.is_none() && self.scope == Scope::Subpath
    }
}

impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.path)?;
        if let Some(glob) = &self.glob {
            write!(f, "/{glob}")?;
        }
        f.write_str(if self.scope == Scope::Prefix { "*" } else { "" })
    }
}

/// Many regions, indexed so that "does one of them hold this path?" takes logarithmic time.
/// It serves to decide which rules a profile needs; what one allows is for the evaluator to say.
#[derive(Debug)]
pub struct PathSet {
    os: Os,
    /// Each ends in `/` unless it came from a prefix, so that one test serves both.
    prefixes: BTreeSet<String>,
    literals: BTreeSet<String>,
    /// Each with the key of its directory.
    globs: Vec<(String, String, Scope)>,
}

impl PathSet {
    pub fn new<'a>(os: Os, regions: impl IntoIterator<Item = &'a Region>) -> PathSet {
        let mut reach = PathSet {
            os,
            prefixes: BTreeSet::new(),
            literals: BTreeSet::new(),
            globs: Vec::new(),
        };
        for region in regions {
            reach.insert(region);
        }
        reach
    }

    pub fn insert(&mut self, region: &Region) {
        let mut key = self.key(&region.path);
        match (&region.glob, region.scope) {
            (Some(glob), scope) => self.globs.push((key, self.fold(glob), scope)),
            (None, Scope::Literal) => _ = self.literals.insert(key),
            (None, Scope::Subpath) => _ = self.prefixes.insert(key),
            (None, Scope::Prefix) => {
                key.pop();
                self.prefixes.insert(key);
            }
        }
    }

    pub fn holds(&self, path: &AbsPath) -> bool {
        let key = self.key(path);
        let in_glob = |(base, glob, scope): &(String, String, Scope)| {
            key.strip_prefix(base)
                .is_some_and(|names| glob_matches(glob, names, *scope))
        };
        if self.literals.contains(&key) || self.globs.iter().any(in_glob) {
            return true;
        }
        // The nearest entry at or before the key is its prefix, or shows how short one must be.
        let mut key = key.as_str();
        while let Some(before) = self
            .prefixes
            .range::<str, _>((Unbounded, Included(key)))
            .next_back()
        {
            if key.starts_with(before.as_str()) {
                return true;
            }
            let shared = key.chars().zip(before.chars()).take_while(|(a, b)| a == b);
            key = &key[..shared.map(|(c, _)| c.len_utf8()).sum()];
        }
        false
    }

    /// Whether a region holds `path`, or may hold something below it.
    pub fn touches(&self, path: &AbsPath) -> bool {
        let key = self.key(path);
        let below = |set: &BTreeSet<String>| {
            let mut from_key = set.range::<str, _>((Included(key.as_str()), Unbounded));
            from_key.next().is_some_and(|next| next.starts_with(&key))
        };
        // A pattern from above may match inside `path` without matching `path` itself.
        let glob_near = self
            .globs
            .iter()
            .any(|(base, ..)| base.starts_with(&key) || key.starts_with(base));
        self.holds(path) || below(&self.prefixes) || below(&self.literals) || glob_near
    }

    /// Folds case and Unicode forms where the kernel ignores them.
    fn fold(&self, text: &str) -> String {
        match self.os {
            Os::Macos => fold_path(text).into_owned(),
            Os::Linux => text.to_owned(),
        }
    }

    /// The folded path with a final slash.
    fn key(&self, path: &AbsPath) -> String {
        let mut key = self.fold(path.as_str());
        if !path.is_root() {
            key.push('/');
        }
        key
    }
}

/// Whether `glob` matches `names`, each of which ends in a slash.
fn glob_matches(glob: &str, names: &str, scope: Scope) -> bool {
    let Some((name, below)) = names.split_once('/') else {
        return false;
    };
    match (glob.split_once('/'), scope) {
        (Some(("**", rest)), _) => {
            glob_matches(rest, names, scope) || glob_matches(glob, below, scope)
        }
        (Some((first, rest)), _) => wildcard_match(first, name) && glob_matches(rest, below, scope),
        (None, Scope::Subpath) => wildcard_match(glob, name),
        (None, Scope::Literal) => wildcard_match(glob, name) && below.is_empty(),
        (None, Scope::Prefix) => wildcard_match(&format!("{glob}*"), name),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn path() -> impl Strategy<Value = AbsPath> {
        "(/(a|b|ab|a-|é)){0,3}".prop_map(|text| AbsPath::from_text(&text))
    }

    proptest! {
        #[test]
        fn the_index_agrees_with_a_search(trees in prop::collection::vec(path(), 0..6), prefix in path(), asked in path()) {
            prop_assume!(!prefix.is_root());
            let mut regions: Vec<_> = trees.iter().cloned().map(Region::subpath).collect();
            regions.push(Region::new(prefix.clone(), Scope::Prefix));
            let expected = trees.iter().any(|tree| tree.contains(&asked)) || asked.as_str().starts_with(prefix.as_str());
            prop_assert_eq!(PathSet::new(Os::Linux, &regions).holds(&asked), expected);
        }
    }

    #[test]
    fn a_pattern_touches_the_directories_that_it_may_match_in() {
        let pattern = Region::glob(AbsPath::from_text("/Users/me"), "**/config", Scope::Subpath);
        let reach = PathSet::new(Os::Macos, [&pattern]);
        assert!(reach.touches(&AbsPath::from_text("/Users/me/.ssh")));
        assert!(!reach.touches(&AbsPath::from_text("/Users/other/.ssh")));
    }

    #[test]
    fn macos_ignores_case_and_unicode_form() {
        let regions = [Region::subpath(AbsPath::from_text("/users/JOSE\u{301}"))];
        let asked = AbsPath::from_text("/Users/josé/x");
        assert!(PathSet::new(Os::Macos, &regions).holds(&asked));
        assert!(!PathSet::new(Os::Linux, &regions).holds(&asked));
    }
}
