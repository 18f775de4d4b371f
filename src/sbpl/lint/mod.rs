//! Finds the rules of a profile that do not do what they say.

mod exposure;
mod order;
mod paths;
mod spelling;

use std::collections::HashSet;
use std::sync::Arc;

pub use exposure::SensitivePaths;

use super::compare::{Comparison, Disagreement, regex_excess};
use super::decide::{Decision, Verdict};
use super::error::LIMIT;
use super::operation::Operation;
use super::profile::{Loader, Profile};
use super::rule::Rule;
use super::scheme;
use super::span::{SourceFile, Span};
use super::target::{Target, VnodeType};
use crate::finding::{Finding, Severity};

const MAX_ERRORS: usize = 50;
const SIMPLIFY_REGEXES: &str =
    "start each regex with ^ and a directory of its own, or use subpath and literal";

/// The findings in a profile, but not in its imports, in the order of its lines.
pub fn lint(loader: &Loader, name: &str, text: &str, places: &SensitivePaths) -> Vec<Finding> {
    let (profile, errors) = scheme::run(loader, SourceFile::new(name, text), MAX_ERRORS);
    let mut linter = Linter {
        profile: &profile,
        findings: Vec::new(),
        seen: HashSet::new(),
    };
    linter.check_spelling();
    linter.check_paths();
    // A profile that does not load allows nothing, so there is nothing more to check.
    if errors.is_empty() && linter.check_size() {
        linter.check_order();
        linter.check_links();
        linter.check_exposure(places);
    }
    for error in errors {
        let problem = *error.problem;
        linter.add(
            &error.span,
            Severity::Error,
            problem.code,
            problem.message,
            problem.fix,
        );
    }
    linter.findings.sort_by_key(|(offset, _)| *offset);
    linter.findings.into_iter().map(|both| both.1).collect()
}

struct Linter<'p> {
    profile: &'p Profile,
    /// Each with its offset in the file.
    findings: Vec<(usize, Finding)>,
    seen: HashSet<(usize, String)>,
}

impl<'p> Linter<'p> {
    /// Whether the profile is small enough to search. If it is not, that is a finding.
    fn check_size(&mut self) -> bool {
        let profile = self.profile;
        let mut owners = Operation::all().filter(|&one| profile.chain_owner(one) == one);
        let excess = owners.find_map(|one| Some((one, regex_excess(one, profile.chain(one))?)));
        let Some((operation, excess)) = excess else {
            return true;
        };
        let message = format!("what the profile allows was not checked: {operation} {excess}");
        self.warn(&self.span_of(None), LIMIT, message, SIMPLIFY_REGEXES);
        false
    }

    /// What a comparison found. If it could not try everything, that is a finding.
    fn disagreements<'c>(
        &mut self,
        operation: Operation,
        comparison: Comparison<'c>,
    ) -> Vec<Disagreement<'c>> {
        if let Some(reason) = comparison.incomplete {
            self.warn_of_partial_check(&format!("{operation} {reason}"), SIMPLIFY_REGEXES);
        }
        comparison.disagreements
    }

    fn warn_of_partial_check(&mut self, cause: &str, fix: &str) {
        let message = format!("what the profile allows was checked only in part: {cause}");
        self.warn(&self.span_of(None), LIMIT, message, fix);
    }

    fn warn(&mut self, span: &Span, code: &'static str, message: String, fix: impl ToString) {
        self.report(span, Severity::Warning, code, message, fix);
    }

    fn report(
        &mut self,
        span: &Span,
        severity: Severity,
        code: &'static str,
        message: String,
        fix: impl ToString,
    ) {
        if self.is_own(span) && self.seen.insert((span.bytes.start, message.clone())) {
            self.add(span, severity, code, message, fix.to_string());
        }
    }

    fn add(
        &mut self,
        span: &Span,
        severity: Severity,
        code: &'static str,
        message: String,
        fix: String,
    ) {
        let finding = Finding {
            code,
            severity,
            file: span.file.name.clone(),
            location: format!("{}:{}", span.line(), span.column()),
            message,
            fix,
        };
        self.findings.push((span.bytes.start, finding));
    }

    fn is_own(&self, span: &Span) -> bool {
        Arc::ptr_eq(&span.file, &self.profile.files[0])
    }

    /// Where to report on the whole profile: at `rule`, unless that is built in or imported.
    fn span_of(&self, rule: Option<&Rule>) -> Span {
        let own = rule.filter(|rule| self.is_own(&rule.span));
        own.map(|rule| rule.span.clone()).unwrap_or(Span {
            file: self.profile.files[0].clone(),
            bytes: 0..0,
        })
    }

    /// "line 3", or "line 3 of system.sb".
    fn line_of(&self, rule: &Rule) -> String {
        match self.is_own(&rule.span) {
            true => format!("line {}", rule.line()),
            false => format!("line {} of {}", rule.line(), rule.file()),
        }
    }

    fn on_file(&self, operation: Operation, path: &str) -> Decision<'p> {
        let target = Target::path(path).with_vnode_type(VnodeType::RegularFile);
        self.profile.decide(operation, &target)
    }

    fn allows(&self, operation: Operation, path: &str) -> bool {
        self.on_file(operation, path).verdict == Verdict::Allow
    }
}

/// A note if the thing `is_harmless`, else a warning.
fn note_if(is_harmless: bool) -> Severity {
    match is_harmless {
        true => Severity::Note,
        false => Severity::Warning,
    }
}
