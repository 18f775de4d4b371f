//! The tests that a filter makes on a path or a name.
//!
//! A *key* is a path in the one spelling that patterns compare. A pattern's *stem* is the key with
//! which each of its matches begins.

use std::borrow::Cow;

use super::error::{Problem, problem};
use super::regex::Regex;
use super::span::Span;
use crate::os::{Os, fold_path};

/// How two spellings of a path are compared.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum PathMatching {
    /// Ignoring case and Unicode normalisation form, as macOS does.
    #[default]
    Folded,
    /// Byte for byte, as Linux does.
    Exact,
}

impl PathMatching {
    /// The one spelling that stands for all that equal `text`.
    pub(super) fn key(self, text: &str) -> Cow<'_, str> {
        match self {
            PathMatching::Exact => text.into(),
            PathMatching::Folded => fold_path(text),
        }
    }
}

impl From<Os> for PathMatching {
    fn from(os: Os) -> PathMatching {
        match os {
            Os::Macos => PathMatching::Folded,
            Os::Linux => PathMatching::Exact,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum PatternKind {
    Literal,
    /// A path and all below it.
    Subpath,
    /// Any text that begins so, whether or not a component ends there.
    Prefix,
    Regex,
}

impl PatternKind {
    pub(super) fn name(self) -> &'static str {
        match self {
            PatternKind::Literal => "literal",
            PatternKind::Subpath => "subpath",
            PatternKind::Prefix => "prefix",
            PatternKind::Regex => "regex",
        }
    }
}

#[derive(Debug)]
pub struct Pattern {
    pub kind: PatternKind,
    /// As the profile spells it.
    pub text: String,
    pub(super) span: Span,
    /// The key with which every match begins, if it differs from `text`.
    stem: Option<String>,
    pub(super) regex: Option<Box<Regex>>,
}

impl Pattern {
    pub(super) fn new(
        kind: PatternKind,
        text: &str,
        matching: PathMatching,
        span: Span,
    ) -> Result<Pattern, Problem> {
        if kind == PatternKind::Subpath && text.is_empty() {
            let fix = "name a directory, or leave the filter out";
            return Err(problem("invalid-filter", "empty subpath pattern", fix));
        }
        let regex = (kind == PatternKind::Regex).then(|| Regex::parse(text, matching));
        let regex = regex.transpose()?.map(Box::new);
        let stem = match &regex {
            Some(regex) => regex.prefix().into(),
            None if has_trailing_slash(kind, text) => matching.key(&text[..text.len() - 1]),
            None => matching.key(text),
        };
        Ok(Pattern {
            kind,
            text: text.to_owned(),
            span,
            stem: (stem != text).then(|| stem.into_owned()),
            regex,
        })
    }

    /// The key with which every match begins. For a regex it may be empty.
    pub fn stem(&self) -> &str {
        self.stem.as_deref().unwrap_or(&self.text)
    }

    /// The stem in the profile's own spelling.
    pub(super) fn spelled_stem(&self) -> Cow<'_, str> {
        if has_trailing_slash(self.kind, &self.text) {
            return Cow::Borrowed(&self.text[..self.text.len() - 1]);
        } else if self.kind != PatternKind::Regex {
            return Cow::Borrowed(&self.text);
        }
        match Regex::parse(&self.text, PathMatching::Exact) {
            Ok(exact) if exact.prefix().eq_ignore_ascii_case(self.stem()) => {
                exact.prefix().to_owned().into()
            }
            _ => self.stem().into(),
        }
    }

    /// Whether the pattern matches a key; for one of uncertain meaning, whether it might.
    pub(super) fn matches(&self, key: &str) -> bool {
        let stem = self.stem();
        match self.kind {
            PatternKind::Literal => key == stem,
            PatternKind::Subpath => is_within(key, stem),
            PatternKind::Prefix => key.starts_with(stem),
            PatternKind::Regex => {
                key.starts_with(stem) && self.regex.as_ref().is_some_and(|one| one.matches(key))
            }
        }
    }

    /// Whether the pattern plainly matches all that `other` does.
    pub(super) fn covers(&self, other: &Pattern) -> bool {
        let stem_decides = match (self.kind, other.kind) {
            _ if self.is_uncertain() => false,
            (_, PatternKind::Literal) => true,
            (PatternKind::Prefix, _) | (PatternKind::Subpath, PatternKind::Subpath) => true,
            (PatternKind::Subpath, _) => other.stem().len() > self.stem().len(),
            (PatternKind::Literal | PatternKind::Regex, _) => false,
        };
        stem_decides && self.matches(other.stem())
    }

    /// Whether a match says only that the kernel might match.
    pub(super) fn is_uncertain(&self) -> bool {
        has_trailing_slash(self.kind, &self.text)
            || self.regex.as_ref().is_some_and(|regex| regex.uncertain)
    }

    /// What the pattern means, wherever it stands.
    fn identity(&self) -> (PatternKind, &str) {
        match self.kind {
            _ if self.kind == PatternKind::Regex || self.is_uncertain() => (self.kind, &self.text),
            _ => (self.kind, self.stem()),
        }
    }
}

/// No Mac has been seen to match such a path or not to, and Apple's own profiles have some.
pub(super) fn has_trailing_slash(kind: PatternKind, text: &str) -> bool {
    matches!(kind, PatternKind::Literal | PatternKind::Subpath)
        && text.len() > 1
        && text.starts_with('/')
        && text.ends_with('/')
        && !text.ends_with("//")
}

/// Whether `path` is `directory` or lies below it. Neither is normalised, as Seatbelt does not.
pub(super) fn is_within(path: &str, directory: &str) -> bool {
    let rest = path.strip_prefix(directory);
    rest.is_some_and(|rest| rest.is_empty() || rest.starts_with('/') || directory == "/")
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Pattern) -> bool {
        self.identity() == other.identity()
    }
}

impl Eq for Pattern {}

impl std::hash::Hash for Pattern {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        self.identity().hash(state);
    }
}
