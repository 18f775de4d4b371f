//! What `why` reports. Its fields are the JSON output.

use std::time::SystemTime;

use serde::Serialize;

use super::check::{Check, CheckStatus};
use super::denied::Denied;
use super::remedy::Remedy;
use super::verdict::Facts;
use super::{Diagnosis, why_text};
use crate::enforced::Enforced;
use crate::policy::Policy;
use crate::sandbox::Exit;
use crate::sandbox::session::Run;

const FORMAT: u32 = 1;

#[derive(Debug, Serialize)]
pub struct WhyReport {
    format: u32,
    #[serde(flatten)]
    pub diagnosis: Diagnosis,
    #[serde(flatten)]
    pub basis: Basis,
}

#[derive(Debug, Serialize)]
#[serde(tag = "basis", rename_all = "kebab-case")]
pub enum Basis {
    /// Nothing was run.
    TextMatch {
        error: String,
        /// Lesser causes in the same text.
        also: Vec<Diagnosis>,
    },
    Measurement(Box<Observed>),
}

/// What a run showed. What a command that never started cannot show is absent.
#[derive(Debug, Default, Serialize)]
pub struct Observed {
    /// Quoted for a shell.
    pub command: String,
    pub backend: &'static str,
    pub policy: PolicyStamp,
    pub cwd: Option<String>,
    pub tmpdir: Option<String>,
    pub sandboxed: Option<bool>,
    pub exit_status: Option<u8>,
    pub hung: bool,
    pub stdout: String,
    pub stderr: String,
    pub checks: Vec<Check>,
    pub denials: Vec<Denied>,
    pub remedies: Vec<Remedy>,
    /// Whether a remedy worked, if any was tried.
    pub verified: Option<bool>,
}

/// Tells whether two reports, or a report and a running session, had the same policy.
#[derive(Debug, Default, Serialize)]
pub struct PolicyStamp {
    /// Of the profile that `sbgen render` prints for this host.
    pub sha256: String,
    pub templates: Vec<&'static str>,
    pub files: Vec<FileAge>,
}

#[derive(Debug, Serialize)]
pub struct FileAge {
    pub path: String,
    pub age_seconds: Option<u64>,
}

impl WhyReport {
    pub fn of_text(error: String) -> WhyReport {
        let mut causes = why_text::causes(&error).into_iter();
        WhyReport {
            format: FORMAT,
            diagnosis: causes.next().unwrap_or_else(why_text::unrecognised),
            basis: Basis::TextMatch {
                error,
                also: causes.collect(),
            },
        }
    }

    /// With the way to get the fix without a restart.
    pub fn with_ask_line(mut self) -> WhyReport {
        if let Basis::Measurement(observed) = &self.basis
            && let Some(flags) = observed
                .remedies
                .last()
                .and_then(|remedy| remedy.flags.as_ref())
        {
            self.diagnosis.fix +=
                &format!(" From inside: sbgen ask {flags} -- {}", observed.command);
        }
        self
    }

    pub(super) fn of_run(diagnosis: Diagnosis, observed: Observed) -> WhyReport {
        WhyReport {
            format: FORMAT,
            diagnosis,
            basis: Basis::Measurement(Box::new(observed)),
        }
    }
}

impl Observed {
    pub(super) fn new(command: String, backend: &'static str, policy: PolicyStamp) -> Observed {
        Observed {
            command,
            backend,
            policy,
            ..Observed::default()
        }
    }

    pub(super) fn record(&mut self, run: &Run, facts: &Facts) {
        let outcome = &run.outcome;
        self.cwd = Some(run.cwd.display().to_string());
        self.tmpdir = Some(run.temp_dir.to_string());
        if let Exit::Code(status) = outcome.exit {
            self.exit_status = Some(status);
        }
        self.hung = outcome.exit == Exit::TimedOut;
        self.stdout = String::from_utf8_lossy(&outcome.stdout).into_owned();
        self.stderr = String::from_utf8_lossy(&outcome.stderr).into_owned();
        self.denials.clone_from(&facts.denials);

        let ending = if outcome.exit == Exit::Code(0) {
            CheckStatus::Ok
        } else {
            CheckStatus::Problem
        };
        self.checks.extend([
            Check::new(
                "program",
                CheckStatus::Ok,
                run.program.display().to_string(),
            ),
            Check::new("directory", CheckStatus::Ok, run.cwd.display().to_string()),
            Check::new("exit", ending, outcome.exit.to_string()),
            denials_check(facts),
        ]);
        let warn = |name, text: String| Check::new(name, CheckStatus::Warning, text);
        self.checks.extend(
            facts
                .unreachable
                .iter()
                .map(|host| warn("network", host.to_string())),
        );
        self.checks.extend(
            outcome
                .warnings
                .iter()
                .map(|text| warn("launch", text.clone())),
        );
        self.checks.extend(
            run.changes
                .iter()
                .map(|change| warn("changes", change.to_string())),
        );
        if !facts.withheld.is_empty() {
            self.checks.push(Check::new(
                "variables",
                CheckStatus::Ok,
                format!("withheld: {}", facts.withheld.join(", ")),
            ));
        }
    }
}

fn denials_check(facts: &Facts) -> Check {
    let noise = facts
        .denials
        .iter()
        .filter(|denied| denied.group.noise.is_some())
        .count();
    let detail = format!(
        "{} in the whole process tree, besides {noise} known to be noise",
        facts.denials.len() - noise
    );
    match &facts.gap {
        Some(gap) => Check::new(
            "denials",
            CheckStatus::Warning,
            format!("{detail}; some may be missing: {gap}"),
        ),
        None => Check::new("denials", CheckStatus::Ok, detail),
    }
}

impl PolicyStamp {
    pub(super) fn of(policy: &Policy, enforced: &Enforced) -> PolicyStamp {
        let age = |path: &String| {
            let modified = std::fs::metadata(path)
                .and_then(|file| file.modified())
                .ok()?;
            Some(
                SystemTime::now()
                    .duration_since(modified)
                    .unwrap_or_default()
                    .as_secs(),
            )
        };
        PolicyStamp {
            sha256: crate::state::digest(enforced.text().as_bytes()),
            templates: enforced.policy().templates.clone(),
            files: policy
                .files
                .iter()
                .map(|file| FileAge {
                    path: file.path.clone(),
                    age_seconds: age(&file.path),
                })
                .collect(),
        }
    }
}
