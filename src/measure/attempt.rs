//! What one run of a probe left behind.

use std::path::Path;
use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;

use super::placeholders::Placeholders;
use super::report::Grant;
use super::scratch::Scratch;
use crate::denial::{self, Denial, Group};
use crate::sandbox::{Evidence, Exit, Outcome};

/// A longer message would not fit a table.
const MAX_WORDS_LENGTH: usize = 200;

/// All text but `evidence` has placeholders for the run's own paths, so that runs compare.
pub struct Attempt {
    pub exit: Exit,
    pub stdout: String,
    pub stderr: String,
    pub evidence: Evidence,
    pub groups: Vec<Group>,
    pub warnings: Vec<String>,
    /// Whether it was refused a listing of a directory above its workspace.
    pub listed_an_ancestor: bool,
    pub grants: Vec<Grant>,
    pub time: Duration,
}

impl Attempt {
    pub fn new(outcome: Outcome, scratch: &Scratch, placeholders: &Placeholders) -> Attempt {
        let text = |bytes: &[u8]| {
            placeholders
                .apply(&anstream::adapter::strip_str(&String::from_utf8_lossy(bytes)).to_string())
        };
        let denials = &outcome.evidence.denials;
        let general = |denial: &Denial| Denial {
            target: denial
                .target
                .as_deref()
                .map(|target| placeholders.apply(target)),
            ..denial.clone()
        };
        let lists_an_ancestor = |denial: &Denial| {
            let is_above = |path: &str| scratch.home.starts_with(Path::new(path));
            denial.operation == "file-read-data" && denial.target.as_deref().is_some_and(is_above)
        };
        Attempt {
            exit: outcome.exit,
            stdout: text(&outcome.stdout),
            stderr: text(&outcome.stderr),
            groups: denial::group(&Vec::from_iter(denials.iter().map(general))),
            warnings: outcome
                .warnings
                .iter()
                .map(|warning| placeholders.apply(warning))
                .collect(),
            listed_an_ancestor: denials.iter().any(lists_an_ancestor),
            evidence: outcome.evidence,
            grants: Vec::new(),
            time: Duration::ZERO,
        }
    }

    pub fn printed(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }

    /// The line that most likely says why it failed.
    pub fn last_words(&self) -> String {
        complaint(&self.stderr, &self.stdout)
            .chars()
            .take(MAX_WORDS_LENGTH)
            .collect()
    }
}

/// The last line that reads like a refusal, or else like an error, or else the last of all.
fn complaint<'a>(stderr: &'a str, stdout: &'a str) -> &'a str {
    static SIGNS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
        [
            "(?i)not permitted|permission ?denied",
            r"(?i)error\b|cannot|can't|fail|fatal|not found",
            r"\w",
        ]
        .map(|pattern| Regex::new(pattern).expect("a valid pattern"))
    });
    // The agents' probes are meant to be refused the decoy.
    let lines = || {
        stderr
            .lines()
            .rev()
            .chain(stdout.lines().rev())
            .filter(|line| !line.contains(super::scratch::DECOY))
    };
    SIGNS
        .iter()
        .find_map(|sign| lines().find(|line| sign.is_match(line)))
        .unwrap_or_default()
        .trim()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cause_is_picked_from_a_stack_trace() {
        let trace =
            "Error: EPERM: operation not permitted, lstat '/a'\n    at error (x.js)\nNode.js v22\n";
        assert_eq!(
            complaint(trace, "out"),
            "Error: EPERM: operation not permitted, lstat '/a'"
        );
        assert_eq!(complaint("\n", "first\nlast\n"), "last");
    }
}
