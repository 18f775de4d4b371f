//! `--verify`: runs the command with the fix, and corrects the diagnosis by the result.

use super::check::{Check, CheckStatus};
use super::denied::{Denied, groups};
use super::remedy::{self, Remedy};
use super::report::Observed;
use super::verdict::{Facts, conclude, proven_cause};
use super::why_command::{CommandRun, Launcher, WhyCommand};
use super::{Diagnosis, WhyVerdict};
use crate::learn::Advisor;
use crate::measure::grow::grow;
use crate::measure::shrink::Trial;
use crate::sandbox::Exit;
use crate::sandbox::session::SessionError;

/// One denial often hides the next. A command that needs more rounds than this is one for `learn`.
const MAX_ROUNDS: usize = 5;
/// How many runs may go into making a fix smaller.
const MAX_NARROWING_RUNS: usize = 16;

pub struct Verifier<'a> {
    pub why_command: &'a WhyCommand<'a>,
    pub launch: Launcher<'a>,
    pub first: &'a CommandRun,
    pub advisor: Advisor,
    pub observed: &'a mut Observed,
}

/// A remedy, and the denials that it ends.
struct Fix {
    remedy: Remedy,
    denials: Vec<Denied>,
}

/// Chooses the denials of a failed run that the next run is granted.
type Choice = fn(&Facts) -> Vec<&Denied>;

impl Verifier<'_> {
    /// Tries a variable if one is known, then grants for the denials that the verdict blames, and
    /// then grants for the others: a command can print a refusal and survive it, yet fail on
    /// another that it never mentions.
    pub fn verify(mut self, inferred: Diagnosis) -> Result<Diagnosis, SessionError> {
        let first = &self.first.facts;
        let denials = Vec::from_iter(blamed(first).into_iter().cloned());
        let cache_dir = remedy::cache_in_workspace(&self.advisor);
        if let Some(remedy) = remedy::by_variable(&self.advisor, &groups(&denials), &cache_dir)
            && matches!(self.trial(&remedy)?, Trial::Passed)
        {
            return Ok(self.confirmed(Fix { remedy, denials }));
        }
        let refuted = match self.grow(Vec::new(), first, blamed)? {
            Some((fix, Trial::Passed)) => return self.narrowed(fix),
            Some((fix, Trial::Failed(run))) => Some((fix, run)),
            None => None,
        };
        let (granted, last) = match &refuted {
            Some((fix, run)) => (fix.denials.clone(), &run.facts),
            None => (Vec::new(), first),
        };
        if first.exit != Exit::Code(0)
            && let Some((fix, Trial::Passed)) = self.grow(granted, last, blamed_or_local)?
        {
            return self.narrowed(fix);
        }
        if self.observed.verified.is_none() {
            let detail = "there is no fix to try, so the command ran once";
            let check = Check::new("verify", CheckStatus::Warning, detail);
            self.observed.checks.push(check);
        }
        Ok(match refuted {
            Some((fix, run)) => self.refuted(inferred, fix.remedy, &run),
            None => inferred,
        })
    }

    /// Runs with grants for `granted`, and for what is chosen from `last` and from each failed run
    /// after it. `None` if `last` has nothing new to grant.
    fn grow(
        &mut self,
        granted: Vec<Denied>,
        last: &Facts,
        choose: Choice,
    ) -> Result<Option<(Fix, Trial<CommandRun>)>, SessionError> {
        let Some(fix) = self.widened(&granted, choose(last)) else {
            return Ok(None);
        };
        let (mut state, mut rounds) = ((self, fix), MAX_ROUNDS);
        let result = grow(
            &mut state,
            &mut rounds,
            |(verifier, fix)| verifier.trial(&fix.remedy),
            |(verifier, fix), failed| {
                let wider = verifier.widened(&fix.denials, choose(&failed.facts));
                wider.map(|wider| *fix = wider).is_some()
            },
        )?;
        let trial = match result {
            Trial::Passed => Trial::Passed,
            Trial::Failed((_, run)) => Trial::Failed(run),
        };
        Ok(Some((state.1, trial)))
    }

    fn widened(&self, granted: &[Denied], mut more: Vec<&Denied>) -> Option<Fix> {
        more.retain(|new| !granted.iter().any(|old| old.is_same(new)));
        let has_more = !more.is_empty();
        let denials = granted.iter().chain(more).cloned().collect();
        self.fix_for(denials).filter(|_| has_more)
    }

    fn fix_for(&self, denials: Vec<Denied>) -> Option<Fix> {
        let remedy = remedy::by_grants(&self.advisor, &groups(&denials), Some(&self.first.name()))?;
        Some(Fix { remedy, denials })
    }

    /// Drops each grant that the command works without.
    fn narrowed(mut self, mut fix: Fix) -> Result<Diagnosis, SessionError> {
        let mut runs = 0..MAX_NARROWING_RUNS;
        for denial in fix.denials.clone() {
            let mut others = fix.denials.clone();
            others.retain(|other| !other.is_same(&denial));
            if let Some(smaller) = self.fix_for(others)
                && (smaller.remedy.policy == fix.remedy.policy
                    || runs.next().is_some()
                        && matches!(self.trial(&smaller.remedy)?, Trial::Passed))
            {
                fix = smaller;
            }
        }
        Ok(self.confirmed(fix))
    }

    fn trial(&mut self, remedy: &Remedy) -> Result<Trial<CommandRun>, SessionError> {
        let attempt = (self.why_command).attempt(self.launch, &remedy.applied, &remedy.target)?;
        self.advisor
            .note_directories(&attempt.run.outcome.evidence.directories);
        let facts = &attempt.facts;
        // Where the status was 0 from the start, only the output shows a change.
        let is_better = self.first.facts.exit != Exit::Code(0)
            || matches!(
                conclude(facts).diagnosis.verdict,
                WhyVerdict::NotSandbox | WhyVerdict::Harmless
            );
        let worked = facts.exit == Exit::Code(0) && is_better;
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

    fn confirmed(
        self,
        Fix {
            mut remedy,
            denials,
        }: Fix,
    ) -> Diagnosis {
        remedy.forget_made_directories();
        let fix = format!(
            "Add {}. With that, the command succeeded.",
            remedy.in_words()
        );
        self.observed.remedies = vec![remedy];
        self.observed.verified = Some(true);
        let cause = proven_cause(&self.first.facts, &Vec::from_iter(&denials));
        Diagnosis::new(WhyVerdict::Sandbox, cause, fix)
    }

    fn refuted(self, inferred: Diagnosis, remedy: Remedy, attempt: &CommandRun) -> Diagnosis {
        let (before, after) = (&self.first.facts, &attempt.facts);
        let next = conclude(after).diagnosis;
        let unchanged = (after.exit, &after.output) == (before.exit, &before.output);
        let is_innocent = match next.verdict {
            WhyVerdict::NotSandbox => {
                unchanged
                    || !after.unreachable.is_empty()
                    || inferred.verdict == WhyVerdict::Unknown
            }
            WhyVerdict::Unknown => unchanged,
            _ => false,
        };
        if is_innocent {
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

fn blamed(facts: &Facts) -> Vec<&Denied> {
    conclude(facts).to_grant
}

/// A host or a port is tried only if the output points at it.
fn blamed_or_local(facts: &Facts) -> Vec<&Denied> {
    let blamed = blamed(facts);
    let is_chosen = |denied: &&Denied| match denied.is_connection() {
        true => blamed.iter().any(|one| one.is_same(denied)),
        false => denied.is_grantable() && denied.group.noise.is_none(),
    };
    facts.denials.iter().filter(is_chosen).collect()
}
