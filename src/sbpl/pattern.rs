//! The tests that a filter makes on a path or a name.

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
        if self.kind != PatternKind::Regex {
            return Cow::Borrowed(&self.text);
        }
        match Regex::parse(&self.text, PathMatching::Exact) {
            Ok(exact) if exact.prefix().eq_ignore_ascii_case(self.stem()) => {
                exact.prefix().to_owned().into()
            }
            _ => self.stem().into(),
        }
    }

    /// Whether the pattern matches a key; for a regex of uncertain meaning, whether it might.
    pub(super) fn matches(&self, key: &str) -> bool {
        let stem = self.stem();
        key.strip_prefix(stem).is_some_and(|rest| match self.kind {
            PatternKind::Literal => rest.is_empty(),
            PatternKind::Subpath => rest.is_empty() || rest.starts_with('/') || stem == "/",
            PatternKind::Prefix => true,
            PatternKind::Regex => self.regex.as_ref().is_some_and(|regex| regex.matches(key)),
        })
    }

    /// Whether a match says only that the kernel might match.
    pub(super) fn is_uncertain(&self) -> bool {
        self.regex.as_ref().is_some_and(|regex| regex.uncertain)
    }

    /// What the pattern means, wherever it stands.
    fn identity(&self) -> (PatternKind, &str) {
        match self.kind {
            PatternKind::Regex => (self.kind, &self.text),
            _ => (self.kind, self.stem()),
        }
    }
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
