//! What one run of a probe left behind.

use std::path::PathBuf;
use std::sync::LazyLock;
use std::time::Duration;

use regex::Regex;

use super::probe::Home;
use super::probe_env::ProbeEnv;
use super::report::ReportedGrant;
use crate::denial::{self, Denial, Group};
use crate::sandbox::Exit;
use crate::sandbox::session::Run;
use crate::sbpl::Operation;
use crate::text::without_credentials;

/// A longer message would not fit a table.
const MAX_ERROR_LENGTH: usize = 200;

/// All text but that in `run` has placeholders for the run's own paths, so that runs compare.
pub struct Attempt {
    pub run: Run,
    /// The folder that the run's files were in.
    pub scratch: PathBuf,
    pub exit: Exit,
    pub stdout: String,
    pub stderr: String,
    pub groups: Vec<Group>,
    pub warnings: Vec<String>,
    /// Whether it was refused a listing of a directory above its workspace.
    pub listed_an_ancestor: bool,
    /// Where a decoy could be read.
    pub leak: Option<String>,
    pub templates: Vec<String>,
    pub grants: Vec<ReportedGrant>,
    pub time: Duration,
}

impl Attempt {
    pub fn new(run: Run, env: &ProbeEnv) -> Attempt {
        let (outcome, scratch) = (&run.outcome, &env.scratch);
        let placeholders = env.placeholders(Some(run.temp_dir.as_path()));
        let text = |bytes: &[u8]| {
            let plain = anstream::adapter::strip_str(&String::from_utf8_lossy(bytes)).to_string();
            // With files open in the user's own home, a tool can print a real password.
            match env.home {
                Home::Own => placeholders.apply(&without_credentials(&plain)),
                _ => placeholders.apply(&plain),
            }
        };
        let denials = &outcome.evidence.denials;
        let general = |denial: &Denial| Denial {
            target: denial
                .target
                .as_ref()
                .map(|target| placeholders.apply(&target.to_string()).into()),
            ..denial.clone()
        };
        let lists_an_ancestor = |denial: &Denial| {
            let is_above = |path| scratch.home.starts_with(path);
            denial.operation == Operation::FILE_READ_DATA && denial.path().is_some_and(is_above)
        };
        Attempt {
            scratch: scratch.root.clone(),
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
            leak: None,
            templates: Vec::new(),
            grants: Vec::new(),
            time: Duration::ZERO,
            run,
        }
    }

    pub fn printed(&self, text: &str) -> bool {
        self.stdout.contains(text) || self.stderr.contains(text)
    }

    /// The line that most likely says why it failed, or else its last.
    pub fn error_line(&self) -> String {
        let line = likeliest_error(&self.stderr, &self.stdout).or(last_lines(&self.stdout).next());
        String::from_iter(line.unwrap_or_default().chars().take(MAX_ERROR_LENGTH))
    }

    /// `problem`, and what the probe said of it.
    pub fn describe(&self, problem: &str) -> String {
        let said = self.error_line();
        match likeliest_error(&self.stderr, &self.stdout) {
            Some(_) => format!("{problem}: {said}"),
            None if said.is_empty() => problem.to_owned(),
            None => format!("{problem}, with no error message; its last line was {said:?}"),
        }
    }
}

/// The last line that reads like a refusal, or else like an error, or else the last on stderr.
fn likeliest_error<'a>(stderr: &'a str, stdout: &'a str) -> Option<&'a str> {
    static SIGNS: LazyLock<[Regex; 2]> = LazyLock::new(|| {
        [
            "(?i)not permitted|permission ?denied",
            r"(?i)error\b|cannot|can't|fail|fatal|not found",
        ]
        .map(|pattern| Regex::new(pattern).expect("a valid pattern"))
    });
    let lines = || last_lines(stderr).chain(last_lines(stdout));
    SIGNS
        .iter()
        .find_map(|sign| lines().find(|line| sign.is_match(line)))
        .or(last_lines(stderr).next())
}

/// The lines that have words, from the last to the first.
fn last_lines(output: &str) -> impl Iterator<Item = &str> {
    // Probes are meant to be refused the files with "decoy" in their names.
    let counts = |line: &&str| line.contains(char::is_alphanumeric) && !line.contains("decoy");
    output.lines().rev().filter(counts).map(str::trim)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_cause_is_picked_from_a_stack_trace() {
        let trace =
            "Error: EPERM: operation not permitted, lstat '/a'\n    at error (x.js)\nNode.js v22\n";
        assert_eq!(
            likeliest_error(trace, "out"),
            Some("Error: EPERM: operation not permitted, lstat '/a'")
        );
    }

    #[test]
    fn ordinary_output_is_not_taken_for_the_cause() {
        assert_eq!(likeliest_error("\n", "first\nlast\n"), None);
        assert_eq!(likeliest_error("no user\n", "last\n"), Some("no user"));
        assert_eq!(likeliest_error("", "1 failed\nlast\n"), Some("1 failed"));
    }
}
