//! Why a profile does not load.

use std::fmt;

use super::span::Span;

/// A profile that Seatbelt would refuse, or that is past one of sbgen's limits.
///
/// Displays the cause, the file, line and column, the source line and the way out.
#[derive(Clone, Debug)]
pub struct ProfileError {
    pub(super) problem: Problem,
    pub(super) span: Span,
}

impl fmt::Display for ProfileError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Details { message, fix, .. } = &*self.problem;
        write!(f, "{}\n  fix: {fix}", self.span.excerpt(message))
    }
}

impl std::error::Error for ProfileError {}

/// Text that names no operation, or no target of an operation.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct ParseError(pub(super) String);

/// An error that has no span yet. Boxed, so that the evaluator's results stay small.
pub(super) type Problem = Box<Details>;

#[derive(Clone, Debug)]
pub(super) struct Details {
    /// The code under which `lint` reports it.
    pub code: &'static str,
    pub message: String,
    pub fix: String,
}

/// The code of a problem after which nothing more is evaluated.
pub(super) const LIMIT: &str = "limit";

pub(super) fn problem(code: &'static str, message: impl ToString, fix: impl ToString) -> Problem {
    Box::new(Details {
        code,
        message: message.to_string(),
        fix: fix.to_string(),
    })
}

/// A form that is given the wrong number or kind of arguments.
pub(super) fn misuse(message: impl ToString) -> Problem {
    problem("invalid-argument", message, "correct the arguments")
}

pub(super) fn past_limit(what: &str, limit: usize) -> Problem {
    let message = format!("the profile is past the limit of {limit} {what}");
    let fix = "look for a definition that never ends, or simplify the profile";
    problem(LIMIT, message, fix)
}
