//! From a policy to concrete grants and denies for one target.

use std::cell::OnceCell;
use std::collections::{BTreeSet, HashSet};

use super::builtin::{self, Baseline, Template};
use super::catalogue::{CATALOGUE, Classifier, Sensitive};
use super::conditional::Conditional;
use super::git::Repository;
use super::given::Given;
use super::merge::append_lists;
use super::protect::Guards;
use super::{
    AbsPath, Access, Ancestors, Deny, Document, Entry, EnvValue, Exception, FileKind, FirstCopy,
    Grant, Network, NetworkSection, Origin, Override, PathSet, Policy, PolicyError, Region,
    Resolved, ResolvedPath, Scope, Target, agent_home, default_path, deny_spelling, is_path,
    matches, protect, secret, unprotect,
};
use crate::os::Os;
use crate::state;
use crate::text::shell_word;

impl Policy {
    /// For `Enforced` alone, so that nothing can change the result.
    pub(crate) fn resolve(&self, target: &Target) -> Result<Resolved, PolicyError> {
        let mut resolver = Resolver::new(self, target);
        resolver.apply(&builtin::runtime(target.os), &Origin::Runtime)?;
        resolver.apply(&builtin::named_by_environment(), &Origin::Environment)?;
        for entry in &Baseline::of(target.os)?.read {
            resolver.grant(entry, Access::Read, &Origin::Baseline)?;
        }
        // All templates come first, so that what the user wrote overrides them.
        for document in self.documents() {
            resolver.extend(document)?;
        }
        resolver.grant_workspace();
        for file in &self.files {
            resolver.apply(&file.document, &Origin::PolicyFile(file.path.clone()))?;
        }
        resolver.apply(&self.flags, &Origin::Flag)?;
        resolver.hide_other_settings();
        resolver.distrust_writable_links()?;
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
            conditional.apply(&mut resolved, is_proxied);
        }
        resolved.network.check()?;
        resolved.network.own_loopback =
            resolver.own_loopback && target.os == Os::Linux && !resolved.network.open;
        matches::grant_present_matches(&mut resolved);
        resolved.grant_installs(resolver.programs.iter().map(String::as_str));
        resolved.grant_search_path();
        protect::apply(&mut resolved, &resolver.guards, &self.files);
        agent_home::protect(&mut resolved, |group| {
            resolver.guards.unprotected.contains(group)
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
        warn_of_idle_settings(&mut resolved);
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
    policy: &'a Policy,
    programs: BTreeSet<String>,
    pub guards: Guards,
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
            guards: Guards::new(outside, &target, policy),
            resolved: Resolved::empty(target),
            settings_files: HashSet::new(),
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

    /// As [`Resolver::classify`], less the groups that the user lifts.
    fn guard_of(&self, path: &AbsPath) -> Option<Sensitive> {
        self.classify(path).filter(|found| match found {
            Sensitive::Protected(group) => !self.given().unprotected.contains(&group.name),
            Sensitive::Credential(_) => true,
        })
    }

    /// Whether what a settings file says may decide a grant. It may not if a sandboxed command
    /// can write the file, since one run would then choose what the next may read.
    pub fn can_choose_grants(&mut self, file: &str) -> bool {
        let ResolvedPath { path, links } = self.resolved.target.follow(file);
        let is_writable =
            |step: &AbsPath| self.given().writable.holds(step) && self.guard_of(step).is_none();
        if !links.iter().chain([&path]).any(is_writable) {
            return true;
        }
        let warning = format!(
            "the paths that {file} names are not granted, since a sandboxed command can write that file; add any that are needed with --read"
        );
        if !self.resolved.warnings.contains(&warning) {
            self.resolved.warnings.push(warning);
        }
        false
    }

    /// Gives a variable the value that a tool's settings have for it, unless the user has set it.
    pub fn define(&mut self, variable: &str, value: &str) {
        if self.cache_variables.contains(variable) {
            return;
        }
        let Resolved {
            target,
            settings_env,
            ..
        } = &mut self.resolved;
        if target.variable(variable).is_none() || settings_env.contains_key(variable) {
            target.env.insert(variable.into(), value.into());
            settings_env.insert(variable.to_owned(), value.to_owned());
        }
    }

    /// A variable that the user gives with `--env` stays as it is.
    fn use_private_cache(&mut self, variable: &str, name: &str) {
        if self
            .given()
            .passed
            .iter()
            .any(|passed| passed.eq_ignore_ascii_case(variable))
        {
            return;
        }
        let Resolved {
            target,
            settings_env,
            set_env,
            ..
        } = &mut self.resolved;
        let path = state::caches(target).join(name).to_string();
        target.env.insert(variable.into(), path.as_str().into());
        settings_env.insert(variable.to_owned(), path.clone());
        set_env.insert(variable.to_owned(), EnvValue::Exact(path));
        self.cache_variables.insert(variable.to_owned());
    }

    /// The sections of `document` that apply.
    fn sections<'d>(&self, document: &'d Document) -> Vec<&'d Document> {
        let auto = document.auto.as_deref().filter(|_| self.policy.auto);
        let parts = [document].into_iter().chain(auto);
        parts
            .flat_map(|part| part.sections(self.resolved.target.os))
            .collect()
    }

    /// Applies the templates that `document` extends, each once.
    fn extend(&mut self, document: &Document) -> Result<(), PolicyError> {
        let sections = self.sections(document);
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
        let sections = self.sections(document);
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

    fn apply_paths(&mut self, section: &Document, origin: &Origin) -> Result<(), PolicyError> {
        for (entries, access) in [
            (&section.metadata, Access::Metadata),
            (&section.read, Access::Read),
            (&section.write, Access::Write),
        ] {
            for entry in entries {
                self.grant(entry, access, origin)?;
            }
        }
        for (entries, hides) in [(&section.deny, true), (&section.deny_write, false)] {
            for entry in entries {
                self.deny(entry, hides, origin)?;
            }
        }
        for written in section.unprotect.iter().filter(|name| is_path(name)) {
            let path = self.stored_path(written, &self.place(written)?);
            self.unprotected_paths.push(path);
        }
        let mut paths = Vec::new();
        for socket in &section.network.sockets {
            if socket.contains('*') {
                self.resolved.warnings.push(format!(
                    "the `*` in the socket {socket} is no wildcard; name the directory that holds the sockets"
                ));
            }
            let followed = self.resolved.target.follow(&self.place(socket)?);
            paths.push((socket.clone(), followed.clone()));
            self.resolved.network.sockets.push(followed);
        }
        for copy in &section.copy {
            let (from, to) = (self.place(&copy.from)?, self.place(&copy.to)?);
            let target = &self.resolved.target;
            paths.push((copy.from.clone(), target.follow(&from)));
            paths.push((copy.to.clone(), target.follow_to_link(&to)));
            self.resolved.copies.push(FirstCopy {
                from,
                to,
                why: copy.why.clone(),
            });
        }
        if matches!(origin, Origin::PolicyFile(_)) {
            self.stored_paths.extend(paths);
        }
        Ok(())
    }

    fn apply_options(&mut self, section: &Document, origin: &Origin) -> Result<(), PolicyError> {
        let resolved = &mut self.resolved;
        let invalid = |problem| PolicyError::Invalid {
            file: origin.to_string(),
            problem,
        };
        for rule in &section.rule {
            if let Some(problem) = rule.problem() {
                return Err(invalid(format!("the rule for {:?}: {problem}", rule.why)));
            }
            if origin.is_user() && !rule.deny.is_empty() {
                let problem = "a rule can only allow; what no rule allows is denied already";
                return Err(invalid(format!("the rule for {:?}: {problem}", rule.why)));
            }
            resolved.rules.push((origin.clone(), rule.clone()));
        }
        let conditional = section.conditional.iter().flat_map(|one| one.set.keys());
        let copies = section
            .settings
            .iter()
            .filter_map(|one| Some(&one.copy.as_ref()?.variable));
        let names = section.env.pass.iter().chain(section.env.set.keys());
        let homes = (section.home.iter())
            .flat_map(|home| home.variables.iter().chain(&home.parent_variables));
        let mut names = names
            .chain(conditional)
            .chain(copies)
            .chain(homes)
            .chain(section.env.options.keys())
            .chain(section.caches.keys());
        if let Some(name) = names.find(|name| name.is_empty() || name.contains(['=', '\0', '*'])) {
            return Err(invalid(format!(
                "{name:?} is not the name of an environment variable"
            )));
        }
        for name in section.unprotect.iter().filter(|name| !is_path(name)) {
            self.guards.unprotected.insert(&CATALOGUE.group(name)?.name);
        }
        // What templates guard is guarded always, and so is in the built-in lists.
        if origin.is_user() {
            self.guards.add(section);
            resolved.watched.extend_from_slice(&section.watched);
        }
        self.guards.worktrees.extend_from_slice(&section.worktrees);
        if section.repository {
            self.repository_user.get_or_insert_with(|| origin.clone());
        }
        self.conditionals.extend_from_slice(&section.conditional);
        resolved
            .redact_env
            .extend(section.env.redact.iter().cloned());
        append_lists(&mut resolved.arguments, &section.arguments);
        append_lists(&mut resolved.env_options, &section.env.options);
        resolved.opens_urls |= section.open_urls;
        self.own_loopback |= section.own_loopback;
        self.programs.extend(section.programs.iter().cloned());
        resolved.ancestors = section.ancestors.unwrap_or(resolved.ancestors);
        self.network.merge(section.network.clone());
        resolved.pass_env.extend(section.env.pass.iter().cloned());
        let values = section
            .env
            .set
            .iter()
            .map(|(name, value)| (name.clone(), EnvValue::Expandable(value.clone())));
        resolved.set_env.extend(values);
        Ok(())
    }

    fn deny(&mut self, entry: &Entry, hides: bool, origin: &Origin) -> Result<(), PolicyError> {
        let Resolved {
            target,
            denies,
            warnings,
            ..
        } = &mut self.resolved;
        let why = entry.why.as_deref().unwrap_or("denied");
        for written in entry.paths(target)? {
            warnings.extend(deny_spelling::check(entry, &written)?);
            for path in deny_spelling::paths(written, target) {
                let (region, links) = entry.region(target, &path, true);
                let spared = matches::exceptions(&region, &entry.except, target);
                denies.extend(
                    deny_spelling::regions(region)
                        .into_iter()
                        .map(|region| Deny {
                            hides,
                            seems_absent: entry.absent,
                            exception: (!spared.is_empty())
                                .then(|| Exception::Regions(spared.clone())),
                            links: links.clone(),
                            ..Deny::new(region, origin.clone(), why)
                        }),
                );
            }
        }
        Ok(())
    }

    pub fn grant(
        &mut self,
        entry: &Entry,
        access: Access,
        origin: &Origin,
    ) -> Result<(), PolicyError> {
        for path in entry.paths(&self.resolved.target)? {
            self.grant_path(entry, &path, access, origin);
        }
        Ok(())
    }

    /// Grants `path`, which is absolute, on the terms of `entry`.
    pub fn grant_path(&mut self, entry: &Entry, path: &str, access: Access, origin: &Origin) {
        let Resolved {
            target,
            grants,
            warnings,
            ..
        } = &mut self.resolved;
        let (region, links) = entry.region(target, path, access != Access::Metadata);
        let why = entry.why.as_deref().unwrap_or("granted");
        let first = Grant {
            entry: entry.label(),
            named: AbsPath::from_text(path),
            links,
            tools: entry.tools.clone(),
            evidence: entry.evidence,
            only_new: entry.only_new,
            create: (entry.create.then_some(FileKind::Directory))
                .or(entry.touch.then_some(FileKind::File)),
            ..Grant::new(region, access, origin.clone(), why)
        };
        let mut linked = Vec::new();
        if entry.follow_links
            && target.is_host()
            && !first.region.path.contains(&target.real_home())
        {
            for link in matches::symlinks_in(&first.region.path) {
                let ResolvedPath { path, links } = target.follow(link.as_str());
                if !first.region.path.contains(&path) && path.as_path().exists() {
                    let (region, links) =
                        (Region::subpath(path), [&first.links, &links[..]].concat());
                    linked.push(Grant {
                        region,
                        named: link,
                        links,
                        ..first.clone()
                    });
                }
            }
        }
        // The user's own entry means what it says. A variable or a link may be a mistake.
        let is_variable = entry.path.starts_with("${")
            && !entry.path.starts_with("${HOME}")
            && default_path(&entry.path).is_none_or(|path| path != "~");
        let is_chosen = origin.is_user() && !is_variable || *origin == Origin::Baseline;
        for (grant, is_chosen) in [(first, is_chosen)]
            .into_iter()
            .chain(linked.into_iter().map(|grant| (grant, false)))
        {
            let opens_home = || {
                let home = target.real_home();
                // A pattern is what the entry's writer chose, unless a variable says where it starts.
                let region = match grant.region.glob.as_ref() {
                    Some(glob) if is_variable && glob.is_recursive() => {
                        &Region::subpath(grant.region.path.clone())
                    }
                    _ => &grant.region,
                };
                region.path.depth() <= home.depth()
                    && region.scope != Scope::Literal
                    && PathSet::new(target.os, [region]).holds(&home)
            };
            if !is_chosen && access != Access::Metadata && opens_home() {
                warnings.push(format!(
                    "{origin}: {} is not granted, since it leads to {}, which holds the whole home directory",
                    grant.entry, grant.region.path
                ));
            } else {
                grants.push(grant);
            }
        }
    }

    fn grant_workspace(&mut self) {
        let target = &self.resolved.target;
        let ResolvedPath { path, links } = target.follow(target.workspace.as_str());
        let grant = Grant::new(
            Region::subpath(path),
            Access::Write,
            Origin::Workspace,
            "the files to work on",
        );
        self.resolved.grants.push(Grant { links, ..grant });
    }

    pub fn place(&self, written: &str) -> Result<String, PolicyError> {
        let placed = self.resolved.target.place(written);
        placed.map_err(|name| PolicyError::unset(written, name))
    }

    /// Where `placed` leads. The policy is refused if a sandboxed command could have chosen that.
    pub fn stored_path(&mut self, written: &str, placed: &str) -> AbsPath {
        let followed = self.resolved.target.follow(placed);
        self.stored_paths
            .push((written.to_owned(), followed.clone()));
        followed.path
    }

    /// A stored path that crosses a symlink which the sandbox can replace would let one run choose
    /// what the next is granted. Flags are exempt: whoever types one means the link as it is now.
    fn distrust_writable_links(&mut self) -> Result<(), PolicyError> {
        let writable = self.resolved.granted(Access::Write);
        let replaceable = |link: &AbsPath| {
            writable.holds(link) && !matches!(self.guard_of(link), Some(Sensitive::Protected(_)))
        };
        for (written, followed) in &self.stored_paths {
            if followed.links.iter().any(replaceable) {
                return Err(crosses_writable_link(written, &followed.path));
            }
        }
        let is_stored = |grant: &Grant| {
            matches!(
                grant.origin,
                Origin::Environment | Origin::Template(_) | Origin::PolicyFile(_)
            )
        };
        let (doubtful, trusted): (Vec<_>, Vec<_>) = (self.resolved.grants.iter().enumerate())
            .partition(|(_, grant)| is_stored(grant) && grant.links.iter().any(replaceable));
        let mut dropped = Vec::new();
        for (index, grant) in doubtful {
            let mut as_strong = trusted
                .iter()
                .filter(|(_, other)| other.access >= grant.access && other.region.is_tree());
            if as_strong.any(|(_, other)| other.region.path.contains(&grant.region.path)) {
                continue;
            }
            let error = crosses_writable_link(grant.named.as_str(), &grant.region.path);
            if grant.origin.is_user() {
                return Err(error);
            }
            dropped.push((index, format!("{}: {error}", grant.origin)));
        }
        for (index, warning) in dropped.into_iter().rev() {
            self.resolved.grants.remove(index);
            self.resolved.warnings.push(warning);
        }
        Ok(())
    }
}

/// Grants the objects that the writable repositories borrow, or says why git will not work.
fn provide_repository(resolved: &mut Resolved, origin: &Origin) {
    let target = &resolved.target;
    if !target.is_host() {
        return;
    }
    let is_top = |directory: &AbsPath| directory.join(".git").as_path().exists();
    let enclosing = target
        .workspace
        .ancestors()
        .take_while(|directory| !directory.contains(&target.home))
        .find(is_top);
    if let Some(top) = enclosing.filter(|_| !is_top(&target.workspace)) {
        resolved.warnings.push(format!(
            "git works here only if the whole repository is granted: --workspace {}",
            shell_word(top.as_str())
        ));
    }
    let readable = std::cell::LazyCell::new(|| resolved.granted(Access::Read));
    let mut alternates = Vec::from_iter(
        resolved
            .repositories
            .iter()
            .flat_map(Repository::alternates),
    );
    alternates.retain(|alternate| !readable.holds(&alternate.objects));
    for alternate in alternates {
        if alternate.verified {
            let (region, why) = (
                Region::subpath(alternate.objects),
                "objects that the repository borrows",
            );
            resolved.grants.push(Grant {
                entry: "<alternates>".to_owned(),
                ..Grant::new(region, Access::Read, origin.clone(), why)
            });
        } else {
            resolved.warnings.push(format!(
                "the repository borrows objects from {0}, which has no commit in common with it and is not granted; if you set that up, pass --read {0}",
                shell_word(alternate.objects.as_str())
            ));
        }
    }
}

/// A grant can open any other credential store by naming it. This one records what is trusted.
fn refuse_writing_state(resolved: &Resolved, target: &Target) -> Result<(), PolicyError> {
    let root = state::State::of(target).root;
    let mut written = resolved
        .grants
        .iter()
        .filter(|grant| grant.access == Access::Write);
    match written.find(|grant| root.contains(&grant.region.path)) {
        None => Ok(()),
        Some(grant) => Err(PolicyError::BadPath {
            path: grant.named.to_string(),
            problem: format!(
                "{root} is sbgen's own state, which no sandbox may write; grant another place, or move the state with SBGEN_STATE_DIR"
            ),
        }),
    }
}

fn crosses_writable_link(written: &str, destination: &AbsPath) -> PolicyError {
    PolicyError::BadPath {
        path: written.to_owned(),
        problem: format!(
            "it crosses a symlink that a sandboxed command could have replaced; if you trust where it leads, name {destination} itself"
        ),
    }
}

/// Tells the user of settings that will not do what they say.
fn warn_of_idle_settings(resolved: &mut Resolved) {
    let os = resolved.target.os;
    let denied = resolved.denies.iter().filter(|deny| {
        deny.hides && deny.origin.is_user() && deny.region.is_tree() && deny.exception.is_none()
    });
    let denied = PathSet::new(os, denied.map(|deny| &deny.region));
    for grant in &resolved.grants {
        if (grant.origin.is_user() || grant.origin == Origin::Workspace)
            && denied.holds(&grant.region.path)
        {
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
