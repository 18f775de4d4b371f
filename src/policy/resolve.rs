//! From a policy to concrete grants and denies for one target.

use std::collections::BTreeSet;

use super::builtin::{self, Baseline, Template};
use super::sensitive::{self, Classifier, Sensitive};
use super::{
    AbsPath, Access, Ancestors, Deny, Document, Entry, EnvValue, FirstCopy, Grant, Origin, Policy,
    PolicyError, Reach, Region, Resolved, Route, Scope, Target, git, matches, protect,
};
use crate::os::Os;

impl Policy {
    pub fn resolve(&self, target: &Target) -> Result<Resolved, PolicyError> {
        let mut resolver = Resolver::new(target.remembering_links());
        resolver.apply(&builtin::runtime(target.os), &Origin::Runtime)?;
        for entry in &Baseline::of(target.os)?.read {
            resolver.grant(entry, Access::Read, &Origin::Baseline)?;
        }
        // All templates come first, so that what the user wrote overrides them.
        for document in self
            .files
            .iter()
            .map(|file| &file.document)
            .chain([&self.flags])
        {
            resolver.extend(document)?;
        }
        resolver.provide_for_git()?;
        resolver.grant_workspace();
        for file in &self.files {
            resolver.apply(&file.document, &Origin::PolicyFile(file.path.clone()))?;
        }
        resolver.apply(&self.flags, &Origin::Flag)?;

        let Resolver {
            mut resolved,
            programs,
            unprotected,
            stored_paths,
        } = resolver;
        let exact = self
            .exact_env
            .iter()
            .map(|(name, value)| (name.clone(), EnvValue::Exact(value.clone())));
        resolved.set_env.extend(exact);
        resolved.network.check()?;
        distrust_writable_links(&mut resolved, &stored_paths)?;
        matches::grant_present_matches(&mut resolved);
        resolved.grant_installs(programs.iter().map(String::as_str));
        resolved.grant_search_path();
        protect::apply(&mut resolved, &unprotected, &self.files);
        matches::deny_present_matches(&mut resolved);
        warn_of_idle_settings(&mut resolved);
        resolved.target = target.clone();
        Ok(resolved)
    }
}

struct Resolver {
    resolved: Resolved,
    programs: BTreeSet<String>,
    unprotected: BTreeSet<&'static str>,
    /// The sockets and copies that policy files name, as written and as they lead.
    stored_paths: Vec<(String, Route)>,
}

impl Resolver {
    fn new(target: Target) -> Resolver {
        let resolved = Resolved {
            target,
            templates: Vec::new(),
            grants: Vec::new(),
            denies: Vec::new(),
            rules: Vec::new(),
            ancestors: Ancestors::default(),
            network: Default::default(),
            pass_env: Default::default(),
            set_env: Default::default(),
            copies: Vec::new(),
            repositories: Vec::new(),
            warnings: Vec::new(),
        };
        Resolver {
            resolved,
            programs: BTreeSet::new(),
            unprotected: BTreeSet::new(),
            stored_paths: Vec::new(),
        }
    }

    /// Applies the templates that `document` extends, each once.
    fn extend(&mut self, document: &Document) -> Result<(), PolicyError> {
        for name in document
            .sections(self.resolved.target.os)
            .flat_map(|section| &section.extends)
        {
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
        for section in document.sections(self.resolved.target.os) {
            self.apply_paths(section, origin)?;
            self.apply_settings(section, origin)?;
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
                let (region, links) = self.region(entry, entry.scope != Scope::Prefix)?;
                let why = entry.why.as_deref().unwrap_or("denied");
                self.resolved.denies.push(Deny {
                    hides,
                    links,
                    ..Deny::new(region, origin.clone(), why)
                });
            }
        }
        let mut paths = Vec::new();
        for socket in &section.network.sockets {
            let route = self.resolved.target.route(&self.place(socket)?);
            paths.push((socket.clone(), route.clone()));
            self.resolved.network.sockets.push(route);
        }
        for copy in &section.copy {
            let (from, to) = (self.place(&copy.from)?, self.place(&copy.to)?);
            let target = &self.resolved.target;
            paths.push((copy.from.clone(), target.route(&from)));
            paths.push((copy.to.clone(), target.route_to_link(&to)));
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

    fn apply_settings(&mut self, section: &Document, origin: &Origin) -> Result<(), PolicyError> {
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
        let mut names = section.env.pass.iter().chain(section.env.set.keys());
        if let Some(name) = names.find(|name| name.is_empty() || name.contains(['=', '\0', '*'])) {
            return Err(invalid(format!(
                "{name:?} is not the name of an environment variable"
            )));
        }
        for name in &section.unprotect {
            self.unprotected.insert(&sensitive::group(name)?.name);
        }
        self.programs.extend(section.programs.iter().cloned());
        resolved.ancestors = section.ancestors.unwrap_or(resolved.ancestors);
        resolved.network.merge(&section.network);
        resolved.pass_env.extend(section.env.pass.iter().cloned());
        let values = section
            .env
            .set
            .iter()
            .map(|(name, value)| (name.clone(), EnvValue::Expandable(value.clone())));
        resolved.set_env.extend(values);
        Ok(())
    }

    fn grant(&mut self, entry: &Entry, access: Access, origin: &Origin) -> Result<(), PolicyError> {
        let (region, links) = self.region(
            entry,
            access != Access::Metadata && entry.scope != Scope::Prefix,
        )?;
        let why = entry.why.as_deref().unwrap_or("granted");
        self.resolved.grants.push(Grant {
            written: entry.path.clone(),
            links,
            tools: entry.tools.clone(),
            create: entry.create,
            ..Grant::new(region, access, origin.clone(), why)
        });
        Ok(())
    }

    /// What the `git` template cannot say as data: git stops at an include that it may not read.
    fn provide_for_git(&mut self) -> Result<(), PolicyError> {
        let Resolved {
            target,
            templates,
            warnings,
            ..
        } = &mut self.resolved;
        if !templates.contains(&"git") || !target.is_host() {
            return Ok(());
        }
        let is_top = |directory: &AbsPath| directory.join(".git").as_path().exists();
        let enclosing = target
            .workspace
            .ancestors()
            .take_while(|directory| !directory.contains(&target.home))
            .find(is_top);
        if let Some(top) = enclosing.filter(|_| !is_top(&target.workspace)) {
            warnings.push(format!(
                "git works here only if the whole repository is granted: --workspace {top}"
            ));
        }
        for file in git::files_named_by_user_config(target) {
            let entry = Entry::new(file.as_str()).because("your git configuration names it");
            self.grant(&entry, Access::Read, &Origin::Install("git".to_owned()))?;
        }
        Ok(())
    }

    fn grant_workspace(&mut self) {
        let target = &self.resolved.target;
        let Route { path, links } = target.route(target.workspace.as_str());
        let grant = Grant::new(
            Region::subpath(path),
            Access::Write,
            Origin::Workspace,
            "the files to work on",
        );
        self.resolved.grants.push(Grant { links, ..grant });
    }

    fn region(
        &self,
        entry: &Entry,
        follow_last_link: bool,
    ) -> Result<(Region, Vec<AbsPath>), PolicyError> {
        let (target, path) = (&self.resolved.target, self.place(&entry.path)?);
        let route = if follow_last_link || entry.glob.is_some() {
            target.route(&path)
        } else {
            target.route_to_link(&path)
        };
        // A prefix that ends in a slash means what is below; without the slash it would mean more.
        let below = entry.scope == Scope::Prefix && entry.glob.is_none() && path.ends_with('/');
        let scope = if below { Scope::Subpath } else { entry.scope };
        Ok((
            Region {
                path: route.path,
                glob: entry.glob.clone(),
                scope,
            },
            route.links,
        ))
    }

    fn place(&self, written: &str) -> Result<String, PolicyError> {
        self.resolved.target.place(written).map_err(|name| PolicyError::BadPath {
            path: written.to_owned(),
            problem: format!("{name} has no value here (for another OS, none has); give a default as in ${{{name}:-~/somewhere}}"),
        })
    }
}

/// A stored path that crosses a symlink which the sandbox can replace would let one run choose
/// what the next is granted. Flags are exempt: whoever types one means the link as it is now.
fn distrust_writable_links(
    resolved: &mut Resolved,
    stored_paths: &[(String, Route)],
) -> Result<(), PolicyError> {
    let writable = resolved.reach(Access::Write);
    let classifier = std::cell::LazyCell::new(|| Classifier::new(&resolved.target));
    let replaceable = |link: &&AbsPath| {
        writable.holds(link) && !matches!(classifier.classify(link), Some(Sensitive::Protected(_)))
    };
    for (written, route) in stored_paths {
        if route.links.iter().any(|link| replaceable(&link)) {
            return Err(crosses_writable_link(written, &route.path));
        }
    }
    let stored =
        |grant: &Grant| matches!(grant.origin, Origin::Template(_) | Origin::PolicyFile(_));
    let (doubtful, trusted): (Vec<_>, Vec<_>) =
        resolved.grants.iter().enumerate().partition(|(_, grant)| {
            stored(grant) && grant.links.iter().any(|link| replaceable(&link))
        });
    let mut dropped = Vec::new();
    for (index, grant) in doubtful {
        let mut as_strong = trusted
            .iter()
            .filter(|(_, other)| other.access >= grant.access && other.region.is_tree());
        if as_strong.any(|(_, other)| other.region.path.contains(&grant.region.path)) {
            continue;
        }
        let error = crosses_writable_link(&grant.written, &grant.region.path);
        if grant.origin.is_user() {
            return Err(error);
        }
        resolved.warnings.push(format!("{}: {error}", grant.origin));
        dropped.push(index);
    }
    for index in dropped.into_iter().rev() {
        resolved.grants.remove(index);
    }
    Ok(())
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
    let denied = resolved
        .denies
        .iter()
        .filter(|deny| deny.hides && deny.origin.is_user() && deny.region.is_tree());
    let denied = Reach::new(os, denied.map(|deny| &deny.region));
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
    for deny in resolved
        .denies
        .iter()
        .filter(|deny| deny.origin == Origin::Flag)
    {
        let path = &deny.region.path;
        if path.as_str().contains(['*', '?', '$']) && !path.as_path().exists() {
            resolved.warnings.push(format!(
                "--deny takes {path} letter for letter, and there is no such file; for a pattern, use `glob` in a policy file"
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
