//! From the facts of a run to a verdict. Nothing here looks at the machine.
//!
//! Most commands are denied something that they never miss, so a denial is taken for the
//! cause only if the command's output or way of failing points at it.

mod hidden;

use super::denied::{Denied, mentions};
use super::{Diagnosis, WhyVerdict, error_text, why_text};
use crate::sandbox::proxy::Failure;
use crate::sandbox::{Exit, Ungranted};

/// How many denials a cause names before it counts the rest.
const NAMED: usize = 3;
/// How many of the last refusals in the output are read.
const MAX_REFUSALS: usize = 200;
/// Without one of these in its error, a refused host was more likely an update check.
const NETWORK_WORDS: &str = "403 proxy tunnel connect network fetch download socket timed timeout \
    health resolve resolution getaddrinfo unknownhost";

const DOUBTFUL_SUCCESS: &str =
    "The command exited with status 0, but a pipe may hide a failure, or its result be wrong:";

/// What one run showed.
#[derive(Clone, Debug)]
pub struct Facts {
    pub exit: Exit,
    /// The command's words, joined.
    pub command: String,
    /// Both streams, as plain text.
    pub output: String,
    pub denials: Vec<Denied>,
    pub ungranted: Vec<Ungranted>,
    /// Allowed hosts that did not exist or did not answer.
    pub unreachable: Vec<Failure>,
    /// The variables that were kept from the command.
    pub withheld: Vec<String>,
    pub templates: Vec<&'static str>,
    /// Why denials may be missing.
    pub gap: Option<String>,
}

#[derive(Debug)]
pub struct Conclusion<'a> {
    pub diagnosis: Diagnosis,
    /// The denials that a remedy should lift.
    pub to_grant: Vec<&'a Denied>,
}

pub fn conclude(facts: &Facts) -> Conclusion<'_> {
    let case = Analysis::new(facts);
    match facts.exit {
        Exit::Code(0) => case.success(),
        _ => case.failure(),
    }
}

/// The cause, once a run has shown that the command works if `denials` are granted.
pub fn proven_cause(facts: &Facts, denials: &[&Denied]) -> String {
    let opening = match facts.exit {
        Exit::Code(0) => DOUBTFUL_SUCCESS.to_owned(),
        _ => format!("{}:", ending(facts.exit)),
    };
    cause(&opening, denials)
}

struct Analysis<'a> {
    facts: &'a Facts,
    /// Without the known noise, and what fails outside too.
    denials: Vec<&'a Denied>,
    /// The output without its warnings, which a program prints about what it can do without.
    errors: String,
    /// The errors that say something was refused, and the paths that they are about.
    refusals: String,
    /// The known error that the output holds.
    known: Option<Diagnosis>,
    /// How a cause begins.
    ended: String,
}

impl<'a> Analysis<'a> {
    fn new(facts: &'a Facts) -> Analysis<'a> {
        let is_warning = |line: &str| {
            ["warning:", "Warning:", " warn ", " WARN "]
                .iter()
                .any(|label| line.contains(label))
        };
        let lines: Vec<_> = facts
            .output
            .lines()
            .filter(|line| !is_warning(line))
            .collect();
        let refusals = error_text::find(&lines).rev().take(MAX_REFUSALS);
        let refusals: Vec<_> = refusals
            .flat_map(|found| found.paths.into_iter().chain([found.line]))
            .collect();
        let errors = lines.join("\n").trim().to_owned();
        let is_given = |known: &Diagnosis| {
            known
                .template
                .as_deref()
                .is_some_and(|name| facts.templates.contains(&name))
        };
        Analysis {
            facts,
            denials: facts
                .denials
                .iter()
                .filter(|denied| denied.group.noise.is_none() && !denied.fails_outside)
                .collect(),
            refusals: refusals.join("\n"),
            known: why_text::known_error(&errors).map(|known| match is_given(&known) {
                true => Diagnosis {
                    verdict: WhyVerdict::Unknown,
                    fix: "The template for that is in use already; `sbgen templates` says what it needs of you.".to_owned(),
                    template: None,
                    ..known
                },
                false => known,
            }),
            errors,
            ended: ending(facts.exit),
        }
    }

    fn success(&self) -> Conclusion<'a> {
        if let Some(ungranted) = self.ungranted_in(&self.refusals) {
            return attribute_to_ungranted(ungranted, DOUBTFUL_SUCCESS);
        }
        if self.denials.is_empty() {
            let cause =
                "The command succeeded in the sandbox, and no denial that matters was recorded.";
            return Diagnosis::new(WhyVerdict::NotSandbox, cause, "Nothing, under this policy.")
                .into();
        }
        if let Some(harmless) = self.known_as(WhyVerdict::Harmless) {
            return harmless.clone().into();
        }
        let noticed =
            self.select(|denied| denied.is_named_in(&self.refusals) || denied.hides_project_file());
        attribute_to(noticed, DOUBTFUL_SUCCESS).unwrap_or_else(|| {
            let denials = list(&self.denials);
            let caveat = "A denied read can change an answer without a word.";
            let cause = format!("The command succeeded, although {denials}. {caveat}");
            Diagnosis::new(
                WhyVerdict::Harmless,
                cause,
                "Nothing, if the result is right.",
            )
            .into()
        })
    }

    /// The strongest evidence first.
    fn failure(&self) -> Conclusion<'a> {
        let conclusion = self
            .named_denial()
            .or_else(|| self.named_ungranted())
            .or_else(|| self.named_failure_outside())
            .or_else(|| self.other_cause().map(Conclusion::from))
            .or_else(|| self.unrecorded_error().map(Conclusion::from))
            .or_else(|| self.likely_denial())
            .or_else(|| self.likely_ungranted())
            .or_else(|| self.possible_denial())
            .unwrap_or_else(|| self.without_denials().into());
        match self.hidden_cause(&conclusion.diagnosis) {
            Some(diagnosis) => Conclusion {
                diagnosis,
                ..conclusion
            },
            None => conclusion,
        }
    }

    fn named_denial(&self) -> Option<Conclusion<'a>> {
        // Beside an error of the command's own, only that error's line can point at a denial.
        let errors = self
            .known_as(WhyVerdict::NotSandbox)
            .map_or(&self.errors, |own| &own.quote);
        let opening = format!("{}:", self.ended);
        [&self.refusals, errors]
            .into_iter()
            .find_map(|text| attribute_to(self.select(|denied| denied.is_named_in(text)), &opening))
    }

    fn named_ungranted(&self) -> Option<Conclusion<'a>> {
        let ungranted = self.ungranted_in(&self.refusals)?;
        Some(attribute_to_ungranted(
            ungranted,
            &format!("{}:", self.ended),
        ))
    }

    /// Only if no other denial matters: one may have made the command fall back to this path.
    fn named_failure_outside(&self) -> Option<Conclusion<'a>> {
        if !self.denials.iter().all(|denied| self.is_incidental(denied)) {
            return None;
        }
        let named = (self.facts.denials.iter())
            .filter(|denied| denied.fails_outside && denied.is_named_in(&self.refusals));
        attribute_to(named.collect(), &format!("{}:", self.ended))
    }

    /// The causes that leave no denial behind.
    fn other_cause(&self) -> Option<Diagnosis> {
        let ended = &self.ended;
        if let Some(host) = self.facts.unreachable.first() {
            let cause = format!("{ended}, and the policy is not why: {host}.");
            return Some(Diagnosis::new(
                WhyVerdict::NotSandbox,
                cause,
                "Check the name, and that the server is up.",
            ));
        }
        if let Some(name) = self
            .facts
            .withheld
            .iter()
            .find(|name| mentions(&self.errors, name))
        {
            let cause = format!(
                "{ended} and names {name}, which the sandbox withholds because it looks like a credential."
            );
            let fix = "Do this step outside the sandbox, unless the policy's owner lists the variable in `env.pass`.";
            return Some(Diagnosis::new(WhyVerdict::Protected, cause, fix));
        }
        if let Some(own) = self.known_as(WhyVerdict::NotSandbox) {
            let unhindered = self
                .denials
                .iter()
                .all(|denied| !own.weak && self.is_incidental(denied));
            let cause = format!("{ended}. {}", own.cause);
            return unhindered.then(|| Diagnosis {
                cause,
                ..own.clone()
            });
        }
        self.known_as(WhyVerdict::NoFix).cloned()
    }

    /// A known error that needs no denial, unless a likely denial has a fix of its own.
    fn unrecorded_error(&self) -> Option<Diagnosis> {
        let known = self.known_as(WhyVerdict::Sandbox)?;
        let has_no_grant = |likely: Conclusion| {
            likely.diagnosis.verdict == WhyVerdict::Sandbox
                && likely.to_grant.iter().all(|denied| denied.advice.is_some())
        };
        (known.unrecorded && self.likely_denial().is_none_or(has_no_grant)).then(|| known.clone())
    }

    /// A denial that the output does not name, as a child's or a daemon's never is.
    fn likely_denial(&self) -> Option<Conclusion<'a>> {
        if self.known_as(WhyVerdict::NotSandbox).is_some() {
            return None;
        }
        let (silent, refused) = (self.errors.is_empty(), !self.refusals.is_empty());
        let mut candidates = self.select(|denied| {
            let asked_for = !self.is_incidental(denied) || denied.is_named_in(&self.facts.command);
            asked_for && (!denied.is_read() || silent || refused)
        });
        if candidates.is_empty() && refused {
            candidates.clone_from(&self.denials);
        }
        // Tools look into credential stores in passing, so a grant is the better first guess.
        if candidates.iter().any(|denied| denied.is_grantable()) {
            candidates.retain(|denied| denied.is_grantable());
        }
        attribute_to(candidates, &self.most_likely())
    }

    fn likely_ungranted(&self) -> Option<Conclusion<'a>> {
        let ungranted = self.facts.ungranted.first()?;
        let has_own_error = self.known_as(WhyVerdict::NotSandbox).is_some();
        (!has_own_error).then(|| attribute_to_ungranted(ungranted, &self.most_likely()))
    }

    fn most_likely(&self) -> String {
        format!(
            "{}. Its output names no denial, but most likely:",
            self.ended
        )
    }

    fn possible_denial(&self) -> Option<Conclusion<'a>> {
        let (ended, denials) = (&self.ended, list(&self.denials));
        let cause = format!("{ended}. Nothing in its output points at the sandbox, but {denials}.");
        let fix = "Look at the command's own error first.";
        // An error that needs no denial says more than a denial that nothing points at.
        let known = (self.known_as(WhyVerdict::Unknown)).filter(|known| known.unrecorded);
        (!self.denials.is_empty()).then(|| Conclusion {
            diagnosis: (known.cloned())
                .unwrap_or_else(|| Diagnosis::new(WhyVerdict::Unknown, cause, fix)),
            to_grant: self.select(Denied::is_grantable),
        })
    }

    fn without_denials(&self) -> Diagnosis {
        let (ended, gap) = (&self.ended, &self.facts.gap);
        let stands = |known: &Diagnosis| {
            (gap.is_some() || known.unrecorded) && known.verdict != WhyVerdict::Harmless
        };
        if let Some(known) = self.known.clone().filter(stands) {
            known
        } else if self.facts.exit == Exit::TimedOut {
            let cause = format!(
                "{ended}, and no denial was recorded. It may be slow, a server, or waiting for a terminal."
            );
            Diagnosis::new(
                WhyVerdict::Unknown,
                cause,
                "Raise --timeout, or try it with `sbgen run --log-denials`.",
            )
        } else if let Some(gap) = gap {
            let cause = format!("{ended}. No denial was recorded, but that proves nothing: {gap}.");
            let fix = "Run `sbgen doctor`; if you trust the command, compare with a run outside the sandbox.";
            Diagnosis::new(WhyVerdict::Unknown, cause, fix)
        } else {
            let mut cause = format!("{ended}, and the sandbox denied it nothing that matters.");
            if !self.refusals.is_empty() {
                cause += " The refusal in its output came from elsewhere, such as a file's mode.";
            }
            let fix = "Deal with the command's own error. If it works outside, it may need what is hidden without a denial: \
                other processes, who owns a file, or packages that were installed outside.";
            Diagnosis::new(WhyVerdict::NotSandbox, cause, fix)
        }
    }

    fn is_incidental(&self, denied: &Denied) -> bool {
        let about_network = || {
            let errors = self.errors.to_lowercase();
            errors.is_empty()
                || !self.refusals.is_empty()
                || NETWORK_WORDS.split(' ').any(|word| errors.contains(word))
        };
        denied.is_routine()
            || denied.is_connection() && self.facts.exit != Exit::TimedOut && !about_network()
    }

    fn ungranted_in(&self, text: &str) -> Option<&'a Ungranted> {
        let is_named = |ungranted: &&Ungranted| {
            let name = ungranted.path.rsplit('/').next();
            name.is_some_and(|name| mentions(text, name))
        };
        self.facts.ungranted.iter().find(is_named)
    }

    fn known_as(&self, verdict: WhyVerdict) -> Option<&Diagnosis> {
        self.known.as_ref().filter(|known| known.verdict == verdict)
    }

    fn select(&self, keep: impl Fn(&Denied) -> bool) -> Vec<&'a Denied> {
        self.denials
            .iter()
            .copied()
            .filter(|denied| keep(denied))
            .collect()
    }
}

fn ending(exit: Exit) -> String {
    match exit {
        Exit::TimedOut => "The command hung until the time limit".to_owned(),
        exit => format!("The command failed ({exit})"),
    }
}

fn cause(opening: &str, denials: &[&Denied]) -> String {
    let rule = denials
        .first()
        .map(|first| format!(" Decided by {}.", first.rule));
    format!("{opening} {}.{}", list(denials), rule.unwrap_or_default())
}

/// The verdict is that of the denial which is hardest to lift.
fn attribute_to<'a>(mut responsible: Vec<&'a Denied>, opening: &str) -> Option<Conclusion<'a>> {
    let first = *responsible.iter().min_by_key(|denied| denied.verdict)?;
    responsible.retain(|denied| denied.verdict == first.verdict);
    let cause = cause(opening, &responsible);
    let fix = first.advice.as_deref().unwrap_or("Grant it.");
    responsible.retain(|denied| denied.is_grantable());
    Some(Conclusion {
        diagnosis: Diagnosis::new(first.verdict, cause, fix),
        to_grant: responsible,
    })
}

fn attribute_to_ungranted(ungranted: &Ungranted, opening: &str) -> Conclusion<'static> {
    let cause = format!("{opening} {}.", ungranted.cause());
    Diagnosis::new(WhyVerdict::Sandbox, cause, ungranted.fix()).into()
}

fn list(denials: &[&Denied]) -> String {
    let mut named: Vec<_> = denials
        .iter()
        .take(NAMED)
        .map(ToString::to_string)
        .collect();
    if denials.len() > NAMED {
        named.push(format!("and {} more", denials.len() - NAMED));
    }
    named.join("; ")
}

impl From<Diagnosis> for Conclusion<'_> {
    fn from(diagnosis: Diagnosis) -> Self {
        Conclusion {
            diagnosis,
            to_grant: Vec::new(),
        }
    }
}

#[cfg(test)]
mod tests;
