//! Why a policy could not be loaded or resolved.

use crate::text::{FileError, TomlError, nearest};

#[derive(Debug, thiserror::Error)]
pub enum PolicyError {
    #[error(transparent)]
    File(#[from] FileError),
    #[error(transparent)]
    Toml(#[from] TomlError),
    #[error("{file}: {problem}")]
    Invalid { file: String, problem: String },
    #[error("unknown {kind} {name:?}; {hint}")]
    Unknown {
        kind: &'static str,
        name: String,
        hint: String,
    },
    #[error("cannot use the path {path:?}: {problem}")]
    BadPath { path: String, problem: String },
    #[error(
        "an open network has no proxy, so it cannot filter or forward by host name; \
         drop either the open mode or the domains, denied domains and forwards"
    )]
    OpenNetworkWithDomains,
    #[error(
        "{start:?}… is longer than the {limit} bytes that a profile's string can hold; name a directory further up"
    )]
    TooLong { start: String, limit: usize },
    #[error(
        "the profile for these {grants} grants, {denies} denies and {repositories} repositories is too large: \
         the limit is {limit_mib} MiB, and less with many globs; \
         name directories in place of their files, or work in a folder with fewer repositories"
    )]
    TooLarge {
        grants: usize,
        denies: usize,
        repositories: usize,
        limit_mib: usize,
    },
    #[error("a [[rule]] of the policy is not valid SBPL: {0}")]
    BadRule(String),
}

impl PolicyError {
    pub(super) fn unset(path: &str, variable: &str) -> PolicyError {
        PolicyError::BadPath {
            path: path.to_owned(),
            problem: format!(
                "{variable} has no value here (for another OS, none has); give a default as in ${{{variable}:-~/somewhere}}"
            ),
        }
    }

    pub(crate) fn unknown<'a>(
        kind: &'static str,
        name: &str,
        known: impl Iterator<Item = &'a str>,
    ) -> PolicyError {
        let known: Vec<&str> = known.collect();
        let choices = format!("choose from {}", known.join(", "));
        let hint = match nearest(name, known) {
            Some(meant) => format!("did you mean {meant:?}? Or {choices}"),
            None => choices,
        };
        PolicyError::Unknown {
            kind,
            name: name.to_owned(),
            hint,
        }
    }
}
