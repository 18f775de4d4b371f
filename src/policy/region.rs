//! Sets of paths that a rule can name.

use std::borrow::Cow;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{AbsPath, Glob};
use crate::os::{Os, fold_path};
use crate::prefix_map::PrefixMap;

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

/// A set of paths: those that a resolved path, a scope and perhaps a glob stand for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Region {
    pub path: AbsPath,
    /// A pattern below `path`, to whose matches `scope` then applies.
    pub glob: Option<Glob>,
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
            glob: Some(Glob::new(glob)),
            scope,
        }
    }

    /// Whether this is one path with everything below it.
    pub fn is_tree(&self) -> bool {
        self.glob.is_none() && self.scope == Scope::Subpath
    }

    /// Compares byte for byte. [`PathSet`] compares as a kernel does.
    pub fn holds(&self, path: &AbsPath) -> bool {
        match (&self.glob, self.scope) {
            (None, Scope::Subpath) => self.path.contains(path),
            (None, Scope::Literal) => self.path == *path,
            (None, Scope::Prefix) => path.as_str().starts_with(self.path.as_str()),
            (Some(glob), scope) => (self.path.way_to(path))
                .is_some_and(|below| !below.is_empty() && glob.matches_path(below, scope)),
        }
    }
}

impl fmt::Display for Region {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.path)?;
        if let Some(glob) = &self.glob {
            write!(f, "{}{glob}", if self.path.is_root() { "" } else { "/" })?;
        }
        f.write_str(if self.scope == Scope::Prefix { "*" } else { "" })
    }
}

/// Many regions, indexed so that "does one of them hold this path?" takes logarithmic time.
/// It serves to decide which rules a profile needs; what one allows is for the evaluator to say.
#[derive(Debug)]
pub struct PathSet {
    os: Os,
    /// In the spelling that the kernel compares, by their paths.
    regions: PrefixMap<Region>,
}

impl PathSet {
    pub fn new<'a>(os: Os, regions: impl IntoIterator<Item = &'a Region>) -> PathSet {
        let keyed = regions.into_iter().map(|region| {
            if os != Os::Macos {
                return (Cow::from(region.path.as_str()), region.clone());
            }
            let region = Region {
                path: folded(os, &region.path).into_owned(),
                glob: (region.glob.as_ref()).map(|glob| Glob::new(fold_path(glob.as_str()))),
                scope: region.scope,
            };
            (region.path.to_string().into(), region)
        });
        let regions = PrefixMap::new(keyed);
        PathSet { os, regions }
    }

    pub fn holds(&self, path: &AbsPath) -> bool {
        let path = folded(self.os, path);
        let mut above = self.regions.along(path.as_str()).flatten();
        above.any(|region| region.holds(&path))
    }

    /// Whether a region holds `path`, or may hold something below it.
    pub fn touches(&self, path: &AbsPath) -> bool {
        let path = folded(self.os, path);
        // A pattern from above may match inside `path` without matching `path` itself.
        let reaches = |region: &Region| match region.glob {
            Some(_) => region.path.contains(&path),
            None => region.holds(&path),
        };
        let inside = [path.as_str().trim_end_matches('/'), "/"].concat();
        self.regions.along(path.as_str()).flatten().any(reaches)
            || self.regions.under(&inside).next().is_some()
    }
}

/// macOS ignores case and Unicode forms.
fn folded(os: Os, path: &AbsPath) -> Cow<'_, AbsPath> {
    match os {
        Os::Macos => Cow::Owned(AbsPath::from_text(&fold_path(path.as_str()))),
        Os::Linux => Cow::Borrowed(path),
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
        let set = PathSet::new(Os::Macos, [&pattern]);
        assert!(set.touches(&AbsPath::from_text("/Users/me/.ssh")));
        assert!(!set.touches(&AbsPath::from_text("/Users/other/.ssh")));
    }

    #[test]
    fn macos_ignores_case_and_unicode_form() {
        let regions = [Region::subpath(AbsPath::from_text("/users/JOSE\u{301}"))];
        let asked = AbsPath::from_text("/Users/josé/x");
        assert!(PathSet::new(Os::Macos, &regions).holds(&asked));
        assert!(!PathSet::new(Os::Linux, &regions).holds(&asked));
    }
}
