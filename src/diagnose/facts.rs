//! The facts of a finished run, with each denial traced to its rule.

use std::fmt::Display;

use super::denied::Denied;
use super::verdict::Facts;
use super::{WhyVerdict, why_text};
use crate::denial::{self, Group, Resource};
use crate::learn::{Advisor, Refusal};
use crate::policy::catalogue::CATALOGUE;
use crate::policy::{AbsPath, Target};
use crate::sandbox::Evidence;
use crate::sandbox::session::Run;
use crate::sbpl::{self, Operation, Profile};
use crate::text::shell_word;

/// A rule's filter can be a long pattern; its start and its comment identify it.
const LONGEST_RULE: usize = 120;

pub fn gather(run: &Run, command: &str, advisor: &Advisor, target: &Target) -> Facts {
    let outcome = &run.outcome;
    let workspace = target.real_workspace();
    let trace = |group: Group| {
        let refusal = advisor.advise(&group).err();
        Denied {
            short: short(&group.target_text(), &workspace, advisor.home()),
            rule: deciding_rule(run.enforced.profile(), &group),
            verdict: refusal.as_ref().map_or(WhyVerdict::Sandbox, verdict),
            advice: refusal.map(|refusal| advice(&refusal, &group, &outcome.evidence)),
            group,
        }
    };
    let streams = [&outcome.stdout, &outcome.stderr].map(|bytes| String::from_utf8_lossy(bytes));
    Facts {
        exit: outcome.exit,
        command: command.to_owned(),
        output: why_text::plain(&streams.join("\n")),
        denials: denial::group(&outcome.evidence.denials)
            .into_iter()
            .map(trace)
            .collect(),
        ungranted: outcome.evidence.ungranted.iter().cloned().collect(),
        unreachable: run
            .failures
            .iter()
            .filter(|failure| failure.refused().is_none())
            .cloned()
            .collect(),
        withheld: run.dropped_env.clone(),
        gap: outcome.evidence.gap.clone(),
    }
}

fn verdict(refusal: &Refusal) -> WhyVerdict {
    match refusal {
        Refusal::Credential(_) | Refusal::Protected(_) | Refusal::Denied(_) => {
            WhyVerdict::Protected
        }
        Refusal::Truncated
        | Refusal::TooBroad(_)
        | Refusal::LocalAddress(_)
        | Refusal::DirectNetwork => WhyVerdict::Sandbox,
        Refusal::Escape(_) | Refusal::AlreadyAllowed | Refusal::NoGrant => WhyVerdict::NoFix,
        Refusal::SystemPolicy => WhyVerdict::NotSandbox,
    }
}

fn advice(refusal: &Refusal, group: &Group, evidence: &Evidence) -> String {
    let outside = |why: &dyn Display| {
        format!("Do this step outside the sandbox. No grant is offered: {why}.")
    };
    let path = &group.target_text();
    match refusal {
        // The refusal's own text would name the flag that lifts the protection.
        Refusal::Protected(protected) => outside(&format_args!(
            "it is in the protected group {}",
            protected.name
        )),
        Refusal::NoGrant if group.operation.starts_setuid_program() => {
            outside(&"setuid programs never start in a sandbox")
        }
        Refusal::SystemPolicy => {
            "Give the terminal access in System Settings, under Privacy & Security.".to_owned()
        }
        Refusal::TooBroad(directory)
            if CATALOGUE.places.temporary.hold(directory.as_str()) && directory.depth() <= 2 =>
        {
            format!("Have it use $TMPDIR: a grant would open all of {directory}.")
        }
        Refusal::TooBroad(directory) if group.operation == Operation::FILE_WRITE_CREATE => {
            let word = shell_word(path);
            let is_shared_itself = directory.as_str() == path;
            if is_shared_itself || evidence.directories.contains(path) {
                format!(
                    "Make it first with `mkdir -p {word}`, then ask again what is needed inside it: a grant to create it would open all of {directory}."
                )
            } else {
                format!(
                    "Make it first with `touch {word}`, then add `--write {word}`: a grant to create it would open all of {directory}."
                )
            }
        }
        Refusal::TooBroad(directory) => {
            format!("Point it at something narrower: a grant would open all of {directory}.")
        }
        _ if verdict(refusal) == WhyVerdict::Sandbox => {
            format!("No grant is derived from it: {refusal}.")
        }
        _ => outside(refusal),
    }
}

fn short(target: &str, workspace: &AbsPath, home: &AbsPath) -> String {
    let path = AbsPath::from_text(target);
    let from = |(start, name): (&AbsPath, &str)| Some(format!("{name}/{}", start.way_to(&path)?));
    let shortened = [(workspace, "."), (home, "~")].into_iter().find_map(from);
    shortened
        .filter(|_| target.starts_with('/'))
        .unwrap_or_else(|| target.to_owned())
}

/// The rule of the enforced profile that denied `group`.
fn deciding_rule(profile: &Profile, group: &Group) -> String {
    if group.origin == denial::DeniedBy::SystemPolicy {
        return "macOS itself, not the profile".to_owned();
    } else if matches!(group.target, Some(Resource::Host(_))) {
        return "the policy's domain lists, at the proxy".to_owned();
    }
    let decision = group.decided_by(profile);
    let denying = decision.filter(|decision| decision.verdict != sbpl::Verdict::Allow);
    match denying.and_then(|decision| decision.rule) {
        None => "the kernel, not a rule of the profile".to_owned(),
        Some(rule) if rule.operations() == [Operation::DEFAULT] => {
            "(deny default): nothing in the policy grants it".to_owned()
        }
        Some(rule) => {
            let mut text = rule.abridged(denying.and_then(|decision| decision.filter));
            // The message only tags this run's denials.
            if let Some(tag) = rule.message() {
                text = text.replace(&format!(" (with message \"{tag}\")"), "");
            }
            if text.len() > LONGEST_RULE {
                text = format!("{}…", &text[..text.floor_char_boundary(LONGEST_RULE)]);
            }
            format!("{text} [{}]", rule.reason().join(" "))
        }
    }
}
