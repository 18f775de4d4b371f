//! From a policy to concrete grants and denies for one target.

mod options;
mod paths;
mod repository;
mod writable;

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashSet};

use super::builtin::{self, Baseline, Template};
use super::catalogue::{Classifier, Sensitive};
use super::conditional::Conditional;
use super::given::Given;
use super::protect::Protection;
use super::{
    AbsPath, Access, Ancestors, Document, EnvValue, Extent, Network, NetworkSection, Origin,
    Override, PathSet, Policy, PolicyError, Resolved, ResolvedPath, Target, agent_home, matches,
    protect, secret, unprotect,
};
use crate::os::Os;
use repository::provide_repository;
use writable::refuse_writing_state;

impl Policy {
    /// For `Enforced` alone, so that nothing can change the result.
    pub(crate) fn resolve(&self, target: &Target) -> Result<Resolved, PolicyError> {
        let mut resolver = Resolver::new(self, target);
        resolver.apply(&builtin::runtime(target.os), &Origin::Runtime)?;
        resolver.apply(&builtin::named_by_environment(), &Origin::Environment)?;
        for entry in &Baseline::of(target.os).read {
            resolver.grant(entry, Access::Read, &Origin::Baseline)?;
        }
        // All templates come first, so that what the user wrote overrides them.
        for document in self.documents() {
            resolver.extend(document)?;
        }
        let passed = self.passed(target.os);
        for name in passed.filter(|name| target.variable(name).is_some()) {
            resolver.keep_variable(name);
        }
        resolver.grant_workspace();
        for file in &self.files {
            resolver.apply(&file.document, &Origin::PolicyFile(file.path.clone()))?;
        }
        resolver.apply(&self.flags, &Origin::Flag)?;
        resolver.hide_other_settings();
        resolver.check_writable_links()?;
        refuse_writing_state(&resolver.resolved, target)?;

        let mut resolved = resolver.resolved;
        resolved.network = Network::new(resolver.network, resolved.network.sockets);
        let exact = self
            .exact_env
            .iter()
            .map(|(name, value)| (name.clone(), EnvValue::Exact(value.clone())));
        resolved.set_env.extend(exact);
        let is_proxied = resolved.network.is_proxied() || (self.auto && !resolved.network.open);
        for conditional in resolver.conditionals {
            conditional.apply(&mut resolved, is_proxied, &resolver.variables_in_settings);
        }
        resolved.network.check()?;
        resolved.network.own_loopback =
            resolver.own_loopback && target.os == Os::Linux && !resolved.network.open;
        matches::grant_present_matches(&mut resolved);
        let installs = resolved.install_grants(&resolver.programs, Extent::Whole);
        resolved.grants.extend(installs);
        resolved.grant_search_path();
        protect::apply(&mut resolved, &resolver.protection, &self.files);
        agent_home::protect(&mut resolved, |group| {
            resolver.protection.unprotected.contains(group)
        });
        for path in &resolver.unprotected_paths {
            unprotect::lift(&mut resolved, path);
        }
        if let Some(origin) = resolver.repository_user {
            provide_repository(&mut resolved, &origin);
        }
        // A probe or a canary reaches no real service, and runs no source.
        if !self
            .overrides
            .iter()
            .any(|one| matches!(one, Override::OnlyHosts(_) | Override::NoSetup))
        {
            secret::resolve(self, &mut resolved, target)?;
        }
        matches::deny_present_matches(&mut resolved);
        matches::grant_by_entry(&mut resolved);
        warn_of_ineffective_settings(&mut resolved);
        // Without the variables that settings gave it, and without its cache of symlinks.
        resolved.target = target.clone();
        for one in &self.overrides {
            one.apply(&mut resolved);
        }
        Ok(resolved)
    }
}

pub(super) struct Resolver<'a> {
    /// Its target also has the variables that `--env` and the tools' settings give.
    pub resolved: Resolved,
    /// The settings files that have been dealt with.
    pub settings_files: HashSet<AbsPath>,
    /// The variables for which those files have a key, whatever its value.
    pub variables_in_settings: HashSet<String>,
    policy: &'a Policy,
    programs: BTreeSet<String>,
    pub protection: Protection,
    unprotected_paths: Vec<AbsPath>,
    /// The variables that name private caches, which no settings override.
    cache_variables: HashSet<String>,
    network: NetworkSection,
    own_loopback: bool,
    conditionals: Vec<Conditional>,
    /// The first part of the policy that needs the workspace's repository.
    repository_user: Option<Origin>,
    /// The sockets and copies that policy files name, as written and as they lead.
    stored_paths: Vec<(String, ResolvedPath)>,
    // Most launches need neither of these.
    given: OnceCell<Given>,
    classifier: OnceCell<Classifier>,
}

impl<'a> Resolver<'a> {
    fn new(policy: &'a Policy, target: &Target) -> Resolver<'a> {
        let mut target = target.remembering_links();
        let outside = target.clone();
        // The tool will see these, so its template must. Its install is looked for as outside.
        let exact = policy.exact_env.iter().filter(|(name, _)| *name != "PATH");
        target
            .env
            .extend(exact.map(|(name, value)| (name.into(), value.into())));
        Resolver {
            protection: Protection::new(outside, &target, policy),
            resolved: Resolved::empty(target),
            settings_files: HashSet::new(),
            variables_in_settings: HashSet::new(),
            policy,
            programs: BTreeSet::new(),
            unprotected_paths: Vec::new(),
            cache_variables: HashSet::new(),
            network: NetworkSection::default(),
            own_loopback: policy.auto,
            conditionals: Vec::new(),
            repository_user: None,
            stored_paths: Vec::new(),
            given: OnceCell::new(),
            classifier: OnceCell::new(),
        }
    }

    pub fn given(&self) -> &Given {
        self.given
            .get_or_init(|| Given::new(self.policy, &self.resolved.target))
    }

    pub fn classify(&self, path: &AbsPath) -> Option<Sensitive> {
        let classifier = self
            .classifier
            .get_or_init(|| Classifier::new(&self.resolved.target));
        classifier.classify(path)
    }

    /// Applies the templates that `document` extends, each once.
    fn extend(&mut self, document: &Document) -> Result<(), PolicyError> {
        let sections = Vec::from_iter(self.policy.sections_of(document, self.resolved.target.os));
        // Before any entry that the variables move.
        for (variable, name) in sections.iter().flat_map(|section| &section.caches) {
            self.use_private_cache(variable, name);
        }
        for name in sections.iter().flat_map(|section| &section.extends) {
            let template = Template::named(name)?;
            if !self.resolved.templates.contains(&template.name) {
                let document = template.document();
                self.extend(&document)?;
                self.apply(&document, &Origin::Template(template.name))?;
                self.resolved.templates.push(template.name);
            }
        }
        Ok(())
    }

    fn apply(&mut self, document: &Document, origin: &Origin) -> Result<(), PolicyError> {
        let sections = Vec::from_iter(self.policy.sections_of(document, self.resolved.target.os));
        let sections = || sections.iter().copied();
        // These come first: they can say where the paths below are.
        for settings in sections().flat_map(|section| &section.settings) {
            self.provide_settings(settings, origin)?;
        }
        for section in sections() {
            self.apply_paths(section, origin)?;
            self.apply_options(section, origin)?;
            for home in &section.home {
                self.add_home(home, section, origin)?;
            }
        }
        Ok(())
    }
}

/// Tells the user of settings that will not do what they say.
fn warn_of_ineffective_settings(resolved: &mut Resolved) {
    let os = resolved.target.os;
    let denied = resolved.denies.iter().filter(|deny| {
        deny.hides && deny.origin.is_user() && deny.region.is_tree() && deny.exception.is_none()
    });
    let denied = PathSet::new(os, denied.map(|deny| &deny.region));
    for grant in &resolved.grants {
        if grant.origin.is_user_or_workspace() && denied.holds(&grant.region.path) {
            resolved.warnings.push(format!(
                "{} is granted inside a deny, and the deny wins",
                grant.region
            ));
        }
    }
    if os == Os::Linux && resolved.ancestors == Ancestors::List {
        resolved.warnings.push(
            "listing ancestors has no Landlock form, so on Linux they give metadata only"
                .to_owned(),
        );
    }
}
