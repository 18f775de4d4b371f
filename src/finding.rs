//! What `lint` reports, whichever kind of file it read.

use std::fmt;

use serde::Serialize;

/// Something in a file that does not do what it says.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Finding {
    /// Stable and kebab-case: scripts match on it.
    pub code: &'static str,
    pub severity: Severity,
    pub file: String,
    /// `LINE:COLUMN` in a profile, or the path of a key in a settings file.
    pub location: String,
    /// What is wrong, with a concrete example.
    pub message: String,
    pub fix: String,
}

/// Most serious first. Notes alone leave the exit status at 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Severity {
    Error,
    Warning,
    Note,
}

impl fmt::Display for Severity {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
