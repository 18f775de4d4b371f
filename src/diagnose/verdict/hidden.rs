//! Failures that may come from what the sandbox hides, for which it records no denial.

use std::sync::LazyLock;

use regex::Regex;

use super::{Analysis, NAMED};
use crate::diagnose::denied::mentions;
use crate::diagnose::{Diagnosis, WhyVerdict};
use crate::sandbox::Exit;

/// These often fail without a word if they find no process.
const PROCESS_LISTERS: [&str; 8] = [
    "ps", "pgrep", "pkill", "pidof", "killall", "lsof", "fuser", "ipcs",
];

impl Analysis<'_> {
    /// What to say in place of `found`, if that blames the command itself or names no cause.
    pub(super) fn hidden_cause(&self, found: &Diagnosis) -> Option<Diagnosis> {
        let is_doubtful = match found.verdict {
            WhyVerdict::NotSandbox => self.facts.unreachable.is_empty(),
            WhyVerdict::Unknown => self.known.is_none() && self.facts.exit != Exit::TimedOut,
            _ => false,
        };
        let causes = [
            Self::withheld_login,
            Self::unseen_process,
            Self::hidden_owner,
        ];
        is_doubtful.then(|| causes.iter().find_map(|cause| cause(self)))?
    }

    fn withheld_login(&self) -> Option<Diagnosis> {
        static LOGIN_FAILED: LazyLock<Regex> = LazyLock::new(|| {
            let pattern = r"(?i-u)\bunauthori[sz]ed\b|\bauthentication (failed|required)|bad credentials|locate credentials|(missing|no|invalid) (api[ _-]?key|token)|permission denied \(publickey";
            Regex::new(pattern).expect("a valid pattern")
        });
        let withheld = &self.facts.withheld;
        if withheld.is_empty() || !LOGIN_FAILED.is_match(&self.errors) {
            return None;
        }
        let mut names = withheld[..withheld.len().min(NAMED)].join(", ");
        if withheld.len() > NAMED {
            names += &format!(" and {} more", withheld.len() - NAMED);
        }
        let cause = format!(
            "{}. A login failed, and the sandbox withholds variables that look like credentials: {names}.",
            self.ended
        );
        let fix = "If the command needs one of them, do this step outside the sandbox, unless the policy's owner lists it in `env.pass`.";
        Some(Diagnosis::new(WhyVerdict::Unknown, cause, fix))
    }

    fn hidden_owner(&self) -> Option<Diagnosis> {
        static WRONG_OWNER: LazyLock<Regex> = LazyLock::new(|| {
            let pattern = r"(?i-u)\b(owner|owned|uid|gid)\b(?u:.)*\b(nobody|nogroup|65534)\b|\b(must be|should be|not) owned by (root|uid 0)\b";
            Regex::new(pattern).expect("a valid pattern")
        });
        let cause = format!(
            "{}. Its error is about an owner, and on Linux other users' files appear in the sandbox to belong to nobody.",
            self.ended
        );
        let fix = "If `ls -l` outside shows the right owner, do this step outside the sandbox.";
        (WRONG_OWNER.is_match(&self.errors))
            .then(|| Diagnosis::new(WhyVerdict::Unknown, cause, fix))
    }

    fn unseen_process(&self) -> Option<Diagnosis> {
        let is_run = |program: &&str| mentions(&self.facts.command, program);
        let program =
            (PROCESS_LISTERS.into_iter().find(is_run)).filter(|_| self.known.is_none())?;
        let cause = format!(
            "{}. It runs {program}, which on Linux sees only what was started in this sandbox.",
            self.ended
        );
        let fix = "To look at anything else, do this step outside the sandbox.";
        Some(Diagnosis::new(WhyVerdict::Unknown, cause, fix))
    }
}
