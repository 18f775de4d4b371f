//! `--verify`: runs the command with the fix, and corrects the diagnosis by the result.

use super::check::{Check, CheckStatus};
use super::remedy::{self, Remedy};
use super::report::Observed;
use super::verdict::conclude;
use super::why_command::{CommandRun, WhyCommand};
use super::{Diagnosis, WhyVerdict};
use crate::denial::Group;
use crate::learn::Advisor;
use crate::measure::grow::grow;
use crate::measure::shrink::Trial;
use crate::sandbox::Exit;
use crate::sandbox::session::SessionError;

/// One denial often hides the next. A command that needs more rounds than this is one for `learn`.
const MAX_ROUNDS: usize = 3;
/// How many runs may go into making a fix smaller.
const MAX_NARROWING_RUNS: usize = 8;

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
        mut denials: Vec<Group>,
    ) -> Result<Diagnosis, SessionError> {
        let cache_dir = remedy::cache_in_workspace(&self.advisor);
        if let Some(remedy) = remedy::by_variable(&self.advisor, &denials, &cache_dir)
            && matches!(self.trial(&remedy)?, Trial::Passed)
        {
            return Ok(self.confirmed(inferred, remedy));
        }
        let program = self.first.name();
        let by_grants = |advisor: &Advisor, denials: &[Group]| {
            remedy::by_grants(advisor, denials, Some(&program))
        };
        let Some(remedy) = by_grants(&self.advisor, &denials) else {
            let detail = "there is no fix to try, so the command ran once";
            let check = Check::new("verify", CheckStatus::Warning, detail);
            self.observed.checks.push(check);
            return Ok(inferred);
        };
        let (mut state, mut rounds) = ((self, remedy), MAX_ROUNDS);
        let result = grow(
            &mut state,
            &mut rounds,
            |(verifier, remedy)| verifier.trial(remedy),
            |(verifier, remedy), failed| {
                let mut next = conclude(&failed.facts).groups_to_grant();
                next.retain(|next| {
                    !denials
                        .iter()
                        .any(|old| old.to_string() == next.to_string())
                });
                denials.extend_from_slice(&next);
                let wider = by_grants(&verifier.advisor, &denials).filter(|_| !next.is_empty());
                wider.map(|wider| *remedy = wider).is_some()
            },
        )?;
        let (mut verifier, mut remedy) = state;
        if let Trial::Failed((_, failed)) = result {
            return Ok(verifier.refuted(inferred, remedy, &failed));
        }
        let mut runs = 0..MAX_NARROWING_RUNS;
        for denial in denials.clone() {
            let mut others = denials.clone();
            others.retain(|other| other.to_string() != denial.to_string());
            let Some(smaller) = by_grants(&verifier.advisor, &others) else {
                continue;
            };
            if smaller.policy == remedy.policy
                || runs.next().is_some() && matches!(verifier.trial(&smaller)?, Trial::Passed)
            {
                (remedy, denials) = (smaller, others);
            }
        }
        Ok(verifier.confirmed(inferred, remedy))
    }

    fn trial(&mut self, remedy: &Remedy) -> Result<Trial<CommandRun>, SessionError> {
        let attempt = self.why_command.attempt(&remedy.applied, &remedy.target)?;
        self.advisor
            .note_directories(&attempt.run.outcome.evidence.directories);
        let facts = &attempt.facts;
        let unhindered = matches!(
            conclude(facts).diagnosis.verdict,
            WhyVerdict::NotSandbox | WhyVerdict::Harmless
        );
        let worked = facts.exit == Exit::Code(0) && unhindered;
        let detail = format!("with {}: {}", remedy.in_words(), facts.exit);
        let (status, trial) = match worked {
            true => (CheckStatus::Ok, Trial::Passed),
            false => (CheckStatus::Warning, Trial::Failed(attempt)),
        };
        self.observed
            .checks
            .push(Check::new("verify", status, detail));
        self.observed.verified = Some(worked);
        Ok(trial)
    }

    fn confirmed(self, inferred: Diagnosis, mut remedy: Remedy) -> Diagnosis {
        remedy.forget_made_directories();
        let fix = format!(
            "Add {}. With that, the command succeeded.",
            remedy.in_words()
        );
        self.observed.remedies = vec![remedy];
        self.observed.verified = Some(true);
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
        self.observed.remedies = Vec::from_iter((!unchanged).then_some(remedy));
        Diagnosis { fix, ..inferred }
    }
}
