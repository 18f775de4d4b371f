//! The result of a run.

use super::Denial;
use crate::sandbox::session::Run;
use crate::sandbox::{EnforcementStatus, Exit, Observe, process};

/// A command that has ended.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finished {
    /// How the command ended.
    pub exit: Exit,
    /// Its output, if that was captured.
    pub stdout: Vec<u8>,
    /// Its error output, if that was captured.
    pub stderr: Vec<u8>,
    /// Whether a captured stream was over 4 MiB. A line that says so then replaces its middle.
    pub is_truncated: bool,
    /// What was refused, with [`Command::record_denials`](super::Command::record_denials).
    pub denials: Vec<Denial>,
    /// Why `denials` may be incomplete. If this is set, an empty list proves nothing.
    pub denials_gap: Option<String>,
    /// How well this host enforced the policy.
    pub enforcement: EnforcementStatus,
    /// What the user should hear of: weaker enforcement, protected paths that changed.
    pub warnings: Vec<String>,
}

impl Finished {
    /// Whether the command exited with status 0.
    pub fn success(&self) -> bool {
        self.exit == Exit::Code(0)
    }

    pub(super) fn new(run: Run, observe: Observe, enforcement: EnforcementStatus) -> Finished {
        let outcome = run.outcome;
        let mut warnings = run.enforced.policy().warnings.clone();
        warnings.extend(outcome.warnings);
        warnings.extend(run.changes.iter().map(ToString::to_string));
        // Clients hide the body of the proxy's refusal, which is where the cause is named.
        if outcome.exit != Exit::Code(0) {
            warnings.extend(run.failures.iter().map(ToString::to_string));
        }
        let (denials, denials_gap) = match observe {
            Observe::Nothing => (Vec::new(), Some("denials were not recorded".to_owned())),
            _ => (outcome.evidence.denials, outcome.evidence.gap),
        };
        Finished {
            exit: outcome.exit,
            is_truncated: process::is_truncated(&outcome.stdout)
                || process::is_truncated(&outcome.stderr),
            stdout: outcome.stdout,
            stderr: outcome.stderr,
            denials: denials.into_iter().map(Denial::new).collect(),
            denials_gap,
            enforcement,
            warnings,
        }
    }
}
