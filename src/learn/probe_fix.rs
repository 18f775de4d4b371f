//! What the user should change so that a tool works with their own settings.

use super::runner::{Mode, Runner, passed};
use super::{Advisor, Candidate, Need, Refusal, Stuck, describe_refusals, find_grants};
use crate::measure::OwnCase;
use crate::os::Os;
use crate::sandbox::Observe;
use crate::sandbox::session::{Run, SessionError};

const ROUNDS: usize = 8;
/// How many of the denials that no grant can end are named.
const NAMED_REFUSALS: usize = 3;

/// The probe passed with the grants that this names. A registry's host is not tried, since no
/// probe may reach it.
pub fn find(mut own: &OwnCase) -> Result<Option<String>, SessionError> {
    let mut sentences = Vec::new();
    if own.is_broken() {
        sentences.push("No read grant helps. If the same works outside the sandbox, it needs a host, a socket or a write to your home directory, and `sbgen learn` finds which.".to_owned());
    } else if !own.passed() {
        let mut policy = own.policy.clone();
        let templates = own.missing_templates();
        policy.flags.extends.extend_from_slice(&templates);
        let mut flags = Vec::from_iter(templates.iter().map(|name| format!("`--template {name}`")));
        let mut advisor = Advisor::new(&policy, own.target())?;
        let mut result = Ok(Vec::new());
        if templates.is_empty() || !own.passes(&advisor, &[])? {
            let name = own.name();
            result = find_grants(&mut own, &mut advisor, name)?.map(|found| found.grants);
        }
        flags.extend(result.iter().flatten().map(|grant| grant.need.in_words()));
        sentences.extend((!flags.is_empty()).then(|| format!("Add {}.", flags.join(", "))));
        match result {
            Err(stuck) => sentences.push(why_stuck(stuck, &advisor)),
            Ok(_) if flags.is_empty() => sentences.push("It passed when run again.".to_owned()),
            Ok(_) => {}
        }
    }
    if !own.unlisted_registries.is_empty() {
        let hosts = own.unlisted_registries.iter().cloned();
        let flags = Vec::from_iter(hosts.map(|host| Need::Domain(host.into()).in_words()));
        sentences.push(format!("To reach its registry, add {}.", flags.join(", ")));
    }
    Ok(Some(sentences.join(" ")).filter(|fix| !fix.is_empty()))
}

fn why_stuck(mut stuck: Stuck, advisor: &Advisor) -> String {
    stuck
        .refused
        .retain(|(_, why)| !matches!(why, Refusal::AlreadyAllowed | Refusal::NoGrant));
    stuck.refused.truncate(NAMED_REFUSALS);
    let lines = describe_refusals(&stuck.refused, advisor.home());
    let refused = String::from_iter(lines.iter().map(|line| format!(" {line}.")));
    format!("No grant that sbgen would propose makes it pass.{refused}")
}

impl Runner for &OwnCase<'_> {
    fn run(
        &mut self,
        advisor: &Advisor,
        grants: &[Candidate],
        _: Mode,
    ) -> Result<Run, SessionError> {
        let policy = advisor.policy_with(grants.iter().map(|grant| &grant.need));
        // A probe must pass with `stat` refused, as on macOS, and also as `sbgen run` runs it.
        match self.run_under(&policy, Observe::AsSeatbelt)? {
            run if passed(&run) && Os::HOST == Os::Linux => {
                self.run_under(&policy, Observe::Denials)
            }
            run => Ok(run),
        }
    }

    fn rounds(&self) -> usize {
        ROUNDS
    }

    fn may_change_home(&self) -> bool {
        false
    }
}
