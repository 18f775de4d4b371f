//! The one kind of pattern. `*` stands for any text within a name, and `**/` for any number of
//! directories. Every other character stands for itself.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::Scope;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Deserialize, Serialize)]
#[serde(transparent)]
pub struct Glob(String);

impl Glob {
    pub fn new(pattern: impl Into<String>) -> Glob {
        Glob(pattern.into())
    }

    pub fn as_str(&self) -> &str {
        &self.0
    }

    /// For the name of a variable, key or service, in which a slash is an ordinary character.
    pub fn matches_name(&self, name: &str) -> bool {
        matches_name(&self.0, name)
    }

    /// Whether `path` is a match, or lies as far beyond one as `scope` reaches.
    pub fn matches_path(&self, path: &str, scope: Scope) -> bool {
        matches_path(&self.0, path, scope)
    }

    /// Whether it matches at any depth.
    pub fn is_recursive(&self) -> bool {
        self.names().rev().skip(1).any(|name| name == "**")
    }

    /// A pattern for each component.
    pub fn names(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.0.split('/')
    }

    /// The end of a regex with the meaning of [`Glob::matches_path`]. It uses neither counts nor
    /// `(?:`, which Seatbelt is reported to compile and then misread.
    pub fn regex(&self, scope: Scope) -> String {
        let name = |name: &str| match name {
            "*" | "**" => "[^/]+".to_owned(),
            _ => Vec::from_iter(name.split('*').map(regex_escaped)).join("[^/]*"),
        };
        let mut names = self.names();
        let last = name(names.next_back().unwrap_or_default());
        let directories = names.map(|directory| match directory {
            "**" => "([^/]+/)*".to_owned(),
            _ => name(directory) + "/",
        });
        let end = match scope {
            Scope::Subpath => "(/|$)",
            Scope::Literal => "$",
            Scope::Prefix => "",
        };
        format!("{}{last}{end}", String::from_iter(directories))
    }
}

impl fmt::Display for Glob {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// `text` in a regex of Seatbelt's, which takes a backslash only before these characters.
pub fn regex_escaped(text: &str) -> String {
    let escaped = |c| r"\.*+?()|[]{}^$".contains(c).then_some('\\');
    String::from_iter(text.chars().flat_map(|c| escaped(c).into_iter().chain([c])))
}

fn matches_name(pattern: &str, name: &str) -> bool {
    let Some((head, pattern)) = pattern.split_once('*') else {
        return pattern == name;
    };
    let (middle, tail) = pattern.rsplit_once('*').unwrap_or(("", pattern));
    let between = name.strip_prefix(head).and_then(|t| t.strip_suffix(tail));
    between.is_some_and(|between| {
        let mut parts = middle.split('*');
        (parts.try_fold(between, |rest, part| Some(rest.split_once(part)?.1))).is_some()
    })
}

fn matches_path(pattern: &str, path: &str, scope: Scope) -> bool {
    let (name, below) = match path.split_once('/') {
        Some((name, below)) => (name, Some(below)),
        None => (path, None),
    };
    let goes_on = |pattern| below.is_some_and(|below| matches_path(pattern, below, scope));
    match (pattern.split_once('/'), scope) {
        (Some(("**", rest)), _) => matches_path(rest, path, scope) || goes_on(pattern),
        (Some((first, rest)), _) => matches_name(first, name) && goes_on(rest),
        (None, Scope::Subpath) => matches_name(pattern, name),
        (None, Scope::Literal) => matches_name(pattern, name) && below.is_none(),
        (None, Scope::Prefix) => matches_name(&format!("{pattern}*"), name),
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn a_star_stays_within_a_name() {
        let pattern = Glob::new("/proc/*/stat");
        assert!(pattern.matches_path("/proc/1/stat", Scope::Literal));
        assert!(!pattern.matches_path("/proc/1/task/2/stat", Scope::Subpath));
        assert!(Glob::new("*_auth*").matches_name("//host/:_authToken"));
        assert!(!Glob::new("a*a").matches_name("a"));
    }

    proptest! {
        #[test]
        fn the_regex_means_the_same(
            pattern in r"((\*\*|[ab.*]{1,3})/){0,2}[ab.*]{1,3}",
            path in "([ab.]{1,3}/){0,3}[ab.]{1,3}",
            scope in prop::sample::select(&[Scope::Subpath, Scope::Literal, Scope::Prefix]),
        ) {
            let glob = Glob::new(pattern);
            let regex = regex::Regex::new(&format!("^{}", glob.regex(scope))).unwrap();
            prop_assert_eq!(regex.is_match(&path), glob.matches_path(&path, scope));
        }
    }
}
