//! `--verify`: runs the command with the fix, and corrects the diagnosis by the result.

use super::check::{Check, CheckStatus};
use super::denied::Denied;
use super::remedy::{self, Remedy};
use super::report::Observed;
use super::verdict::conclude;
use super::why_command::{CommandRun, WhyCommand};
use super::{Diagnosis, WhyVerdict};
use crate::learn::Advisor;
use crate::sandbox::Exit;
use crate::sandbox::session::SessionError;

/// One denial often hides the next. A command that needs more rounds than this is one for `learn`.
const MAX_ROUNDS: usize = 4;

pub struct Verifier<'a> {
    pub why_command: &'a WhyCommand<'a>,
    pub first: &'a CommandRun,
    pub advisor: Advisor,
    pub observed: &'a mut Observed,
}

impl Verifier<'_> {
    /// Tries a variable if one is known, then grants for `denials` and for those that follow them.
    pub fn verify(
        mut self,
        inferred: Diagnosis,
        mut denials: Vec<Denied>,
    ) -> Result<Diagnosis, SessionError> {
        if let Some(remedy) = remedy::by_variable(&self.advisor, &self.why_command.target, &denials)
            && self.try_out(&remedy)?.is_none()
        {
            return Ok(self.confirmed(inferred, remedy));
        }
        let mut failed = None;
        for _ in 0..MAX_ROUNDS {
            let Some(remedy) = remedy::by_grants(
                &self.advisor,
                &self.why_command.target,
                &denials,
                &self.first.name(),
            ) else {
                break;
            };
            let Some(attempt) = self.try_out(&remedy)? else {
                return Ok(self.confirmed(inferred, remedy));
            };
            let known = denials.len();
            let mut next = conclude(&attempt.facts).to_grant;
            next.retain(|next| {
                denials
                    .iter()
                    .all(|old| old.group.to_string() != next.group.to_string())
            });
            denials.extend(next.into_iter().cloned());
            failed = Some((remedy, attempt));
            if denials.len() == known {
                break;
            }
        }
        Ok(match failed {
            Some((remedy, attempt)) => self.refuted(inferred, remedy, &attempt),
            None => {
                let detail = "there is no fix to try, so the command ran once";
                self.observed
                    .checks
                    .push(Check::new("verify", CheckStatus::Warning, detail));
                inferred
            }
        })
    }

    /// The attempt, if it failed.
    fn try_out(&mut self, remedy: &Remedy) -> Result<Option<CommandRun>, SessionError> {
        let attempt = self.why_command.attempt(&remedy.applied, &remedy.target)?;
        self.advisor
            .note_directories(&attempt.run.outcome.evidence.directories);
        let facts = &attempt.facts;
        let unhindered = matches!(
            conclude(facts).diagnosis.verdict,
            WhyVerdict::NotSandbox | WhyVerdict::Harmless
        );
        let worked = facts.exit == Exit::Code(0) && unhindered;
        let status = if worked {
            CheckStatus::Ok
        } else {
            CheckStatus::Warning
        };
        let detail = format!("with {}: {}", remedy.in_words(), facts.exit);
        self.observed
            .checks
            .push(Check::new("verify", status, detail));
        self.observed.verified = Some(worked);
        Ok((!worked).then_some(attempt))
    }

    fn confirmed(self, inferred: Diagnosis, mut remedy: Remedy) -> Diagnosis {
        remedy.forget_made_directories();
        let fix = format!(
            "Add {}. With that, the command succeeded.",
            remedy.in_words()
        );
        self.observed.remedies = vec![remedy];
        Diagnosis::new(WhyVerdict::Sandbox, inferred.cause, fix)
    }

    fn refuted(self, inferred: Diagnosis, remedy: Remedy, attempt: &CommandRun) -> Diagnosis {
        let (before, after) = (&self.first.facts, &attempt.facts);
        let next = conclude(after).diagnosis;
        let unchanged = (after.exit, &after.output) == (before.exit, &before.output);
        let beside_the_point =
            unchanged || !after.unreachable.is_empty() || inferred.verdict == WhyVerdict::Unknown;
        if next.verdict == WhyVerdict::NotSandbox && beside_the_point {
            self.observed.remedies.clear();
            let cause = format!("Granting what was denied does not help. {}", next.cause);
            return Diagnosis { cause, ..next };
        }
        let more = match next.verdict {
            WhyVerdict::Sandbox => "`sbgen learn` finds all that a command needs.",
            _ => &next.fix,
        };
        let fix = format!(
            "Adding {} is not enough. {} {more}",
            remedy.in_words(),
            next.cause
        );
        self.observed.remedies = vec![remedy];
        Diagnosis { fix, ..inferred }
    }
}
