//! Denials as other sandbox wrappers print them.

use std::sync::LazyLock;

use regex::Regex;

use super::record::LogRecord;
use super::{Denial, DeniedBy};
use crate::sbpl::Operation;

const FORMS: [&str; 2] = [
    // Codex's `sandbox --log-denials`.
    r"^\((?<process>[^/]{1,32}?)\) (?<operation>[a-z*-]+)( (?<target>.+))?$",
    // fence's monitor. The reader has skipped the first bracket.
    r"^fence:logstream\] [0-9:]+ ✗ (?<operation>[a-z*-]+)( (?<target>.+))? \((?<process>[^/]{1,32}):(?<pid>[0-9]+)\)$",
];

pub fn parse(line: &str) -> Option<LogRecord> {
    static PATTERNS: LazyLock<[Regex; 2]> =
        LazyLock::new(|| FORMS.map(|form| Regex::new(form).expect("the pattern is valid")));
    if ["=== Sandbox denials ===", "None found."].contains(&line) {
        return Some(LogRecord::Unrelated);
    }
    let found = PATTERNS.iter().find_map(|form| form.captures(line))?;
    Operation::named(&found["operation"])?;
    Some(LogRecord::Denial(Denial {
        process: found["process"].to_owned(),
        pid: found.name("pid").and_then(|pid| pid.as_str().parse().ok()),
        operation: found["operation"].to_owned().into(),
        target: found
            .name("target")
            .map(|target| target.as_str().to_owned().into()),
        protocol: None,
        count: 1,
        tag: None,
        origin: DeniedBy::Profile,
    }))
}
