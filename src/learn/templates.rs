//! Templates in place of the grants that they cover.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::advisor::Advisor;
use super::{Candidate, Need};
use crate::enforced::Enforced;
use crate::policy::builtin::{TEMPLATES, Template};
use crate::policy::{Document, Resolved};
use crate::sbpl::Action;

/// A template that could be proposed.
pub(super) struct Offer {
    name: &'static str,
    /// The templates that it adds, itself included.
    brings: Vec<Template>,
    size: usize,
    enforced: Enforced,
}

impl Advisor {
    /// `grants`, with those that a template covers replaced by it. A tool's template is proposed
    /// only if that tool ran: it is the `command`, one of the processes that were denied, or a
    /// program that could not start. Without a `command`, any tool may have run.
    pub fn prefer_templates(
        &self,
        mut grants: Vec<Candidate>,
        command: Option<&str>,
    ) -> Vec<Candidate> {
        let parts = grants.iter().flat_map(|grant| &grant.parts);
        let unstarted = Vec::from_iter(parts.clone().filter_map(|part| self.denied_program(part)));
        let processes = parts.flat_map(|part| &part.cause.processes);
        let names = processes.map(String::as_str).chain(command);
        // npm renames its process to `npm pack`.
        let ran: BTreeSet<_> = names.filter_map(|name| name.split(' ').next()).collect();
        let is_unstarted = |name: &str| {
            let found = self.target().find_program(name);
            found.is_some_and(|path| unstarted.contains(&&self.target().follow(&path).path))
        };
        let has_run = |name: &String| {
            ran.contains(name.as_str()) || (!unstarted.is_empty() && is_unstarted(name))
        };
        // A template without `programs`, such as `fonts`, may be what any program needs.
        let is_relevant = |template: &Template| {
            command.is_none()
                || self.gather(template, |part| &part.programs).is_empty()
                || self.programs_of(template).iter().any(has_run)
        };
        let relevant =
            (TEMPLATES.iter().zip(&self.offers)).filter(|(template, _)| is_relevant(template));
        let offers =
            relevant.flat_map(|(template, offer)| offer.get_or_init(|| self.offer(template)));
        let offers: Vec<_> = offers.collect();

        // A template without a tool opens a service, so another may not bring it along unasked.
        let is_asked_for = |brought: &Template| {
            let covers = |offer: &&Offer| offer.name == brought.name && offer.count(&grants) > 0;
            !self.programs_of(brought).is_empty() || offers.iter().any(covers)
        };
        let fitting = offers
            .iter()
            .filter(|offer| offer.brings.iter().all(is_asked_for));
        let fitting: Vec<_> = fitting.collect();

        let mut templates = Vec::new();
        while let Some(best) = (fitting.iter().filter(|offer| offer.count(&grants) > 0))
            .min_by_key(|offer| (Reverse(offer.count(&grants)), offer.size))
        {
            let covered = grants.extract_if(.., |grant| best.covers(grant));
            templates.push(Candidate {
                need: Need::Template(best.name),
                parts: covered.flat_map(|grant| grant.parts).collect(),
            });
        }
        templates.extend(grants);
        templates
    }

    fn offer(&self, template: &Template) -> Option<Offer> {
        let policy = self.policy_with([&Need::Template(template.name)]);
        let enforced = Enforced::new(&policy, self.target()).ok()?;
        let (before, resolved) = (self.enforced.policy(), enforced.policy());
        let is_new = |template: &&Template| {
            resolved.templates.contains(&template.name)
                && !before.templates.contains(&template.name)
        };
        let brings: Vec<_> = TEMPLATES.iter().filter(is_new).copied().collect();
        let unprotects =
            |template: &Template| !self.gather(template, |part| &part.unprotect).is_empty();
        if brings.is_empty() || brings.iter().any(unprotects) || opens_more(before, resolved) {
            return None;
        }
        Some(Offer {
            name: template.name,
            brings,
            size: resolved.grants.len() + resolved.rules.len(),
            enforced,
        })
    }

    fn programs_of(&self, template: &Template) -> Vec<String> {
        let mut programs = self.gather(template, |part| &part.programs);
        programs.extend(self.gather(template, |part| &part.other_programs));
        programs
    }

    /// One list of a template, from all of its sections that apply.
    fn gather(&self, template: &Template, list: fn(&Document) -> &Vec<String>) -> Vec<String> {
        let document = template.document();
        let sections = document.sections(self.target().os);
        sections.flat_map(list).cloned().collect()
    }
}

impl Offer {
    /// Goes by the verdict for what is not a symlink. A denial does not give the kind of file, and
    /// every writable grant refuses a symlink at its top.
    fn covers(&self, grant: &Candidate) -> bool {
        grant.parts.iter().all(|part| {
            part.cause
                .decided_by(self.enforced.profile())
                .is_some_and(|found| found.otherwise == Action::Allow)
        })
    }

    fn count(&self, grants: &[Candidate]) -> usize {
        grants.iter().filter(|grant| self.covers(grant)).count()
    }
}

/// Whether `after` reaches credentials or a network that `before` does not.
fn opens_more(before: &Resolved, after: &Resolved) -> bool {
    let credentials = |resolved: &Resolved| {
        let named = resolved
            .grants
            .iter()
            .filter(|grant| grant.names_credential);
        (
            named.count(),
            resolved.pass_env.len(),
            resolved.copies.len(),
        )
    };
    after.network != before.network || credentials(after) != credentials(before)
}

#[cfg(test)]
mod tests {
    use super::super::advisor::tests::{advisor, denial};
    use crate::os::Os;

    fn proposed(denials: &[&str]) -> Vec<String> {
        let advisor = advisor(Os::Macos);
        let denials: Vec<_> = denials.iter().map(|line| denial(line)).collect();
        let grants = advisor.merge_grants(&advisor.propose(&denials).wanted);
        let grants = advisor.prefer_templates(grants, Some("sh"));
        grants.iter().map(|grant| grant.need.to_string()).collect()
    }

    #[test]
    fn a_template_replaces_what_it_covers_and_nothing_else() {
        let denials = [
            "node file-write-create /Users/me/.npm/_cacache",
            "node file-read-data /Users/me/data.json",
        ];
        assert_eq!(
            proposed(&denials),
            ["template node", "read /Users/me/data.json"]
        );
    }

    #[test]
    fn a_template_that_brings_compiler_caches_is_proposed() {
        let denials = ["cmake file-read-data /opt/homebrew/include/zlib.h"];
        assert_eq!(proposed(&denials), ["template cmake"]);
    }

    #[test]
    fn a_template_that_brings_fonts_is_proposed() {
        let denials = ["playwright file-read-data /Users/me/Library/Caches/ms-playwright/a"];
        assert_eq!(proposed(&denials), ["template chromium"]);
    }

    #[test]
    fn the_template_of_a_tool_that_did_not_run_is_not_proposed() {
        let denials = ["cat file-read-data /Users/me/.gitconfig"];
        assert_eq!(proposed(&denials), ["read /Users/me/.gitconfig"]);
    }

    #[test]
    fn udp_is_not_proposed_for_a_port_whose_protocol_is_unknown() {
        let denials = [
            "t network-outbound remote:127.0.0.1:5432",
            "t network-bind local:127.0.0.1:3000",
        ];
        let proposed = proposed(&denials);
        assert_eq!(proposed, ["connect 5432", "listen 3000"]);
    }

    #[test]
    fn a_template_with_hosts_or_logins_is_not_proposed() {
        let denials = ["claude file-write-create /Users/me/.claude/todos"];
        assert_eq!(proposed(&denials), ["write /Users/me/.claude/todos"]);
    }
}
