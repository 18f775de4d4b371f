//! One `(allow ...)` or `(deny ...)` of a profile.

use std::fmt;

use super::filter::Filter;
use super::operation::Operation;
use super::span::Span;

/// What a rule does when it matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Action {
    /// The operation goes ahead.
    Allow,
    /// The operation fails.
    Deny,
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Action::Allow => "allow",
            Action::Deny => "deny",
        })
    }
}

/// A `(with NAME ARGUMENT)`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Modifier {
    pub name: &'static str,
    pub argument: Option<String>,
}

/// One `(allow ...)` or `(deny ...)`. Displays as its source, on one line.
#[derive(Debug)]
pub struct Rule {
    pub(super) action: Action,
    pub(super) operations: Vec<Operation>,
    pub(super) filters: Vec<Filter>,
    pub(super) modifiers: Vec<Modifier>,
    pub(super) span: Span,
}

impl Rule {
    /// Whether the rule allows or denies.
    pub fn action(&self) -> Action {
        self.action
    }

    /// The operations that it names, with aliases resolved.
    pub fn operations(&self) -> &[Operation] {
        &self.operations
    }

    /// The name of the profile or import in which it stands.
    pub fn file(&self) -> &str {
        &self.span.file.name
    }

    /// The line on which it starts, counted from 1.
    pub fn line(&self) -> usize {
        self.span.line()
    }

    /// The comment lines directly above it, without their semicolons.
    pub fn reason(&self) -> Vec<&str> {
        self.span.comment()
    }

    /// The text of its `(with message ...)`.
    pub fn message(&self) -> Option<&str> {
        self.modifier("message")?.argument.as_deref()
    }

    /// The rule matches when any of these does, and always if there are none.
    pub(crate) fn filters(&self) -> &[Filter] {
        &self.filters
    }

    /// The rule on one line with its values filled in, and of its filters only `matched`.
    pub(crate) fn abridged(&self, matched: Option<&Filter>) -> String {
        let Some(matched) = matched else {
            return self.to_string();
        };
        let operations = Vec::from_iter(self.operations.iter().map(|one| one.name())).join(" ");
        let others = if self.filters == std::slice::from_ref(matched) {
            ""
        } else {
            " ..."
        };
        format!("({} {operations} {matched}{others})", self.action)
    }

    /// Whether `(with no-log)` keeps its denials out of the log.
    pub(crate) fn is_silent(&self) -> bool {
        self.modifier("no-report").is_some()
    }

    pub(super) fn modifier(&self, name: &str) -> Option<&Modifier> {
        self.modifiers.iter().find(|modifier| modifier.name == name)
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.span.text())
    }
}
