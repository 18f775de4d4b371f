//! `why --error`: what an error text says by itself, from whichever sandbox and machine.

use std::collections::HashSet;

use super::error_text::{self, Errno, RefusalLine};
use super::refused_path::classify;
use super::{Diagnosis, WhyVerdict, signature};

/// Enough to show that a text has several causes; a log of thousands repeats a few.
const MAX_REFUSALS: usize = 50;

/// Terminal output as plain lines: no colour codes, and no carriage returns.
pub fn plain(output: &str) -> String {
    let text = anstream::adapter::strip_str(output).to_string();
    text.replace("\r\n", "\n").replace('\r', "\n")
}

/// Every cause that `text` suggests, the one that matters most first.
pub fn causes(text: &str) -> Vec<Diagnosis> {
    let text = plain(text);
    let matches = signature::find(&text);
    let (mut causes, mut explained) = (Vec::new(), Vec::new());
    for found in matches {
        explained.push(found.lines);
        let refused = found
            .path
            .map(|path| classify(path, Some(error_text::Access::Write), Errno::NotPermitted));
        causes.push(
            refused
                .filter(|path| path.verdict == WhyVerdict::Protected)
                .unwrap_or(found.diagnosis),
        );
    }

    let explained: HashSet<_> = explained
        .into_iter()
        .flat_map(|lines| text[lines].lines())
        .collect();
    let lines: Vec<_> = text
        .lines()
        .filter(|line| !explained.contains(line))
        .collect();
    let (placed, unplaced): (Vec<_>, Vec<_>) = error_text::find(&lines)
        .rev()
        .take(MAX_REFUSALS)
        .partition(|refusal| !refusal.paths.is_empty());
    if !placed.is_empty() || !unplaced.is_empty() {
        // A missing file or module is often what a refusal leads to.
        causes.retain(|known| known.verdict != WhyVerdict::NotSandbox);
    }
    causes.extend(placed.iter().filter_map(by_path));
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

const MEASURE: &str = "Run `sbgen why -- COMMAND`, which sees the denials themselves.";

fn by_path(refusal: &RefusalLine) -> Option<Diagnosis> {
    let likeliest_first = refusal.paths.iter().rev();
    let diagnoses = likeliest_first.map(|path| classify(path, refusal.access, refusal.errno));
    diagnoses.min_by_key(|diagnosis| diagnosis.verdict)
}

fn without_path(refusal: &RefusalLine) -> Diagnosis {
    let cause = format!(
        "Something was refused, as a sandbox would, but the text does not say what: {}",
        refusal.line.trim()
    );
    Diagnosis::new(WhyVerdict::Unknown, cause, MEASURE)
}

#[cfg(test)]
mod tests;
