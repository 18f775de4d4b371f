//! Asking a profile what it allows.

use std::fmt;

use super::{Error, ErrorKind};
use crate::os::Os;
use crate::policy::AbsPath;
use crate::sbpl::{self, Loader, Operation, Verdict};

/// SBPL text that can be asked what it allows, on any host. It displays as that text.
#[derive(Debug)]
pub struct Profile {
    text: String,
    rules: sbpl::Profile,
    warnings: Vec<String>,
}

/// The answer of [`Profile::check`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Decision {
    /// Whether the access is allowed.
    pub verdict: Verdict,
    /// The line of the deciding rule, unless one of Seatbelt's own defaults decides.
    pub line: Option<usize>,
    /// The comment above that rule.
    pub reason: String,
}

impl Profile {
    /// Loads any profile that needs no parameters. Paths match as on `os`: macOS ignores case.
    pub fn parse(text: impl Into<String>, os: Os) -> Result<Profile, Error> {
        let text = text.into();
        let rules = Loader::new().path_matching(os).load("profile", &text);
        Ok(Profile {
            rules: rules.map_err(Error::of(ErrorKind::Profile))?,
            text,
            warnings: Vec::new(),
        })
    }

    pub(super) fn with_warnings(self, warnings: Vec<String>) -> Profile {
        Profile { warnings, ..self }
    }

    /// Decides an SBPL operation, such as `file-read-data`, as the kernel would. The target is an
    /// absolute path, a service's name, or `tcp:HOST:PORT`.
    ///
    /// In a path, `.`, `..` and extra slashes are removed. Symlinks are not followed.
    pub fn check(&self, operation: &str, target: &str) -> Result<Decision, Error> {
        let invalid = Error::of(ErrorKind::InvalidInput);
        let operation: Operation = operation.parse().map_err(invalid)?;
        let mut target = sbpl::Target::parse(operation, target).map_err(invalid)?;
        if let Some(path) = target.as_path() {
            if !path.starts_with('/') {
                let problem =
                    format!("a profile knows only absolute paths: make {path:?} absolute");
                return Err(Error::new(ErrorKind::InvalidInput, problem));
            }
            let path = AbsPath::from_text(path).to_string();
            target = target.with_path(path);
        }
        let decision = self.rules.decide(operation, &target);
        Ok(Decision {
            verdict: decision.verdict,
            line: decision.rule.map(sbpl::Rule::line),
            reason: decision
                .rule
                .map(|rule| rule.reason().join("\n"))
                .unwrap_or_default(),
        })
    }

    /// What rendering left out, a sentence each.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
