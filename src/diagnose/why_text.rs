//! `why --error`: what an error text says by itself, from whichever sandbox and machine.

use std::collections::HashSet;

use super::error_text::{self, Errno, RefusalLine};
use super::refused_path::TextSource;
use super::{Diagnosis, WhyVerdict, signature};
use crate::policy::Access;

/// Enough to show that a text has several causes; a log of thousands repeats a few.
const MAX_REFUSALS: usize = 50;
/// A line with more paths than this is a list, of which the end is read.
const MAX_PATHS: usize = 8;

/// Terminal output as plain lines: no colour codes, and no carriage returns.
pub fn plain(output: &str) -> String {
    let text = anstream::adapter::strip_str(output).to_string();
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// Every cause that `text` suggests, the one that matters most first.
pub fn causes(text: &str) -> Vec<Diagnosis> {
    find_causes(text, true)
}

/// The first cause that is a known error text.
pub fn known_error(text: &str) -> Option<Diagnosis> {
    let mut causes = find_causes(text, false).into_iter();
    causes.find(|cause| cause.signature.is_some())
}

fn find_causes(text: &str, with_paths: bool) -> Vec<Diagnosis> {
    let text = plain(text);
    let matches = signature::find(&text);
    let explained: HashSet<_> = (matches.iter())
        .flat_map(|found| text[found.lines.clone()].lines())
        .collect();
    let lines = Vec::from_iter(text.lines().filter(|line| !explained.contains(line)));
    let (placed, unplaced): (Vec<_>, Vec<_>) = error_text::find(&lines)
        .rev()
        .take(MAX_REFUSALS)
        .partition(|refusal| !refusal.paths.is_empty());
    let paths = placed
        .iter()
        .flat_map(|refusal| refusal.paths.iter().copied());
    let mut source = TextSource::new(paths.chain(matches.iter().filter_map(|found| found.path)));

    let mut causes = Vec::new();
    for found in matches {
        let write = RefusalLine {
            line: "",
            errno: Errno::NotPermitted,
            paths: Vec::new(),
            access: Some(Access::Write),
        };
        let by_path = found.path.map(|path| source.diagnose(path, &write));
        let protected = by_path.filter(|path| path.verdict == WhyVerdict::Protected);
        let connect = RefusalLine {
            line: "connect",
            access: None,
            ..write
        };
        let by_socket = found.socket.map(|path| source.diagnose(path, &connect));
        let closed = by_socket.filter(|socket| socket.verdict < WhyVerdict::Sandbox);
        causes.push(protected.or(closed).unwrap_or(found.diagnosis));
    }
    if !placed.is_empty() || !unplaced.is_empty() {
        // A missing file or module is often what a refusal leads to.
        causes.retain(|known| known.verdict != WhyVerdict::NotSandbox);
    }
    for mut refusal in placed.iter().filter(|_| with_paths).cloned() {
        refusal.paths.reverse();
        refusal.paths.truncate(MAX_PATHS);
        let diagnoses = refusal
            .paths
            .iter()
            .map(|path| source.diagnose(path, &refusal));
        causes.extend(diagnoses.min_by_key(|diagnosis| diagnosis.verdict));
    }
    if placed.is_empty() {
        causes.extend(unplaced.first().map(without_path));
    }
    causes.sort_by_key(|diagnosis| (diagnosis.weak, diagnosis.verdict));
    causes.dedup();
    causes
}

/// The answer for a text that suggests no cause.
pub fn unrecognised() -> Diagnosis {
    let cause = "The text matches no known error, and nothing in it says that access was refused.";
    Diagnosis::new(WhyVerdict::Unknown, cause, MEASURE)
}

pub(super) const MEASURE: &str = "Run `sbgen why -- COMMAND`, which sees the denials themselves.";

fn without_path(refusal: &RefusalLine) -> Diagnosis {
    let cause = format!(
        "Something was refused, as a sandbox would, but the text does not say what: {}",
        refusal.line.trim()
    );
    Diagnosis::new(WhyVerdict::Unknown, cause, MEASURE)
}

#[cfg(test)]
mod tests;
