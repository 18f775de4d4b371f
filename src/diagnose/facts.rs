//! The facts of a finished run, with each denial traced to its rule.

use super::denied::Denied;
use super::verdict::Facts;
use super::{WhyVerdict, advice, why_text};
use crate::denial::{self, Group, Resource};
use crate::learn::{Advisor, Refusal};
use crate::policy::AbsPath;
use crate::sandbox::session::Run;
use crate::sbpl::{self, Operation, Profile};

/// A rule's filter can be a long pattern; its start and its comment identify it.
const LONGEST_RULE: usize = 120;

pub fn gather(run: &Run, command: &str, advisor: &Advisor) -> Facts {
    let outcome = &run.outcome;
    let workspace = advisor.target().real_workspace();
    let trace = |group: Group| {
        let refusal = advisor.advise(&group).err();
        Denied {
            short: short(&group.target_text(), &workspace, advisor.home()),
            rule: deciding_rule(run.enforced.profile(), &group),
            verdict: refusal
                .as_ref()
                .map_or(WhyVerdict::Sandbox, advice::verdict),
            fails_outside: matches!(refusal, Some(Refusal::Permissions)),
            advice: refusal.map(|refusal| advice::without_grant(&refusal, &group, advisor)),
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
        templates: run.enforced.policy().templates.to_vec(),
        gap: outcome.evidence.gap.clone(),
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
