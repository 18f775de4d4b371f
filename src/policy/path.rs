//! Absolute paths as profiles spell them.

use std::fmt;
use std::path::Path;

/// An absolute UTF-8 path with no `.`, `..`, doubled or trailing slash. Seatbelt compares rule
/// strings as they stand, so any other spelling would match nothing.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct AbsPath(String);

impl AbsPath {
    pub fn root() -> AbsPath {
        AbsPath("/".to_owned())
    }

    /// `text` from the root, normalised without a look at the file system.
    pub fn from_text(text: &str) -> AbsPath {
        AbsPath::root().join(text)
    }

    /// The host's own name for an existing path.
    pub fn real(path: &Path) -> Option<AbsPath> {
        Some(AbsPath::from_text(path.canonicalize().ok()?.to_str()?))
    }

    /// `text` from here, or from the root if it is absolute, normalised by its text.
    pub fn join(&self, text: &str) -> AbsPath {
        let start = if text.starts_with('/') { "/" } else { &self.0 };
        let mut path = AbsPath(String::with_capacity(start.len() + 1 + text.len()));
        path.0.push_str(start);
        for name in text.split('/') {
            path.push(name);
        }
        path
    }

    /// Takes one step: into `name`, nowhere for `.`, or up for `..`.
    pub fn push(&mut self, name: &str) {
        match name {
            "" | "." => {}
            ".." => self.0.truncate(parent(&self.0).map_or(1, str::len)),
            _ => {
                if !self.is_root() {
                    self.0.push('/');
                }
                self.0.push_str(name);
            }
        }
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    pub fn as_path(&self) -> &Path {
        Path::new(&self.0)
    }

    pub fn is_root(&self) -> bool {
        self.0.len() == 1
    }

    /// Whether this is where macOS or Linux usually keeps some user's home directory.
    pub fn is_a_home(&self) -> bool {
        crate::os::is_a_home(&self.0)
    }

    /// The home directory that this path is or lies in, whoever's it is.
    pub fn enclosing_home(&self) -> Option<AbsPath> {
        self.upward().find(AbsPath::is_a_home)
    }

    /// This path with `~` for `home`, or for anyone else's home directory.
    pub fn with_tilde(&self, home: Option<&AbsPath>) -> String {
        let homes = home.cloned().into_iter().chain(self.enclosing_home());
        let mut spelled = homes.filter_map(|home| self.spelled_from(&home, "~"));
        spelled.next().unwrap_or_else(|| self.to_string())
    }

    /// The last component; empty for the root.
    pub fn name(&self) -> &str {
        self.0.rsplit('/').next().unwrap_or_default()
    }

    pub fn depth(&self) -> usize {
        self.0.split('/').filter(|name| !name.is_empty()).count()
    }

    pub fn parent(&self) -> Option<AbsPath> {
        self.ancestors().next()
    }

    /// The proper ancestors, nearest first.
    pub fn ancestors(&self) -> impl Iterator<Item = AbsPath> {
        std::iter::successors(parent(&self.0), |path| parent(path))
            .map(|path| AbsPath(path.to_owned()))
    }

    /// This path, and then its ancestors.
    pub fn upward(&self) -> impl Iterator<Item = AbsPath> {
        std::iter::once(self.clone()).chain(self.ancestors())
    }

    /// The relative path from here down to `other`; empty if they are the same.
    pub fn way_to<'a>(&self, other: &'a AbsPath) -> Option<&'a str> {
        let rest = other.0.strip_prefix(&self.0)?;
        if self.is_root() || rest.is_empty() {
            Some(rest)
        } else {
            rest.strip_prefix('/')
        }
    }

    /// This path with `name`, such as `~`, in place of `start`, if it lies there.
    pub fn spelled_from(&self, start: &AbsPath, name: &str) -> Option<String> {
        Some(match start.way_to(self)? {
            "" => name.to_owned(),
            way => format!("{name}/{way}"),
        })
    }

    /// Whether `other` is this path or lies below it.
    pub fn contains(&self, other: &AbsPath) -> bool {
        self.way_to(other).is_some()
    }
}

pub(super) fn parent(path: &str) -> Option<&str> {
    let slash = path.rfind('/').filter(|_| path.len() > 1)?;
    Some(&path[..slash.max(1)])
}

impl AsRef<Path> for AbsPath {
    fn as_ref(&self) -> &Path {
        self.as_path()
    }
}

impl fmt::Display for AbsPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_spelling_becomes_one() {
        for text in ["/a/b", "/a//b/", "/a/./c/../b", "/../a/b"] {
            assert_eq!(AbsPath::from_text(text).as_str(), "/a/b");
        }
    }

    #[test]
    fn containment_goes_by_component() {
        let path = AbsPath::from_text;
        assert!(path("/").contains(&path("/a")) && path("/a").contains(&path("/a/b")));
        assert!(!path("/a").contains(&path("/ab")));
        assert_eq!(
            path("/a/b").ancestors().collect::<Vec<_>>(),
            [path("/a"), path("/")]
        );
    }
}
