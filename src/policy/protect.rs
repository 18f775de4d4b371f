//! The denies that hold inside any grant: credential stores, and files that run later outside.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::catalogue::{
    CATALOGUE, CredentialStore, FoundAtLaunch, Group, ProtectedGlob, ProtectedPaths,
};
use super::git::{self, Config, Repository};
use super::{
    AbsPath, Access, Deny, Document, Exception, Glob, Grant, Origin, PathSet, PolicyFile, Region,
    Resolved, ResolvedPath, Scope, Target,
};

/// How one policy changes the built-in lists.
#[derive(Default)]
pub struct Guards {
    pub unprotected: BTreeSet<&'static str>,
    credentials: Vec<CredentialStore>,
    protected: BTreeMap<String, ProtectedPaths>,
}

impl Guards {
    pub fn add(&mut self, section: &Document) {
        self.credentials.extend_from_slice(&section.credentials);
        for (group, paths) in section.protected.clone() {
            self.protected.entry(group).or_default().extend(paths);
        }
    }
}

/// Finds the writable repositories, grants their git directories, and adds the built-in denies.
pub fn apply(resolved: &mut Resolved, guards: &Guards, files: &[PolicyFile]) {
    let projects = find_projects(resolved);
    hide_credentials(resolved, &guards.credentials);
    let mut protector = Protector {
        writable: resolved.granted(Access::Write),
        target: &resolved.target,
        denies: Vec::new(),
        warnings: BTreeSet::new(),
        seen: HashSet::new(),
    };
    for group in CATALOGUE
        .groups
        .iter()
        .filter(|group| !guards.unprotected.contains(group.name.as_str()))
    {
        let mut paths = group.paths.clone();
        paths.extend(
            guards
                .protected
                .get(&group.name)
                .cloned()
                .unwrap_or_default(),
        );
        for path in paths
            .home
            .iter()
            .flat_map(|path| resolved.target.all_places(path))
        {
            protector.path(group, &path);
        }
        for top in &projects {
            protector.project(group, &paths.project, top);
        }
        for repository in &resolved.repositories {
            protector.repository(group, &paths.git, repository);
        }
        for &found in &group.also {
            protector.found_at_launch(group, found, &resolved.repositories, files);
        }
    }
    resolved.warnings.extend(protector.warnings);
    resolved.denies.extend(protector.denies);
}

/// Fills in `repositories`, and returns the top of the workspace and of each checkout.
fn find_projects(resolved: &mut Resolved) -> BTreeSet<AbsPath> {
    let target = resolved.target.clone();
    let mut projects = BTreeSet::from([target.workspace.clone()]);
    let given = |grant: &&Grant| grant.access == Access::Write && grant.region.is_tree();
    let roots = resolved
        .grants
        .iter()
        .filter(given)
        .filter_map(|grant| match grant.origin {
            Origin::Workspace => Some(target.workspace.to_string()),
            Origin::Flag | Origin::PolicyFile(_) => Some(grant.named.to_string()),
            _ => None,
        });
    for root in roots.collect::<BTreeSet<_>>() {
        let Some(root) = AbsPath::real(root.as_ref()) else {
            // On the machine that the profile is for, it may well be a repository.
            let assumed = Repository::plain(&AbsPath::from_text(&root));
            let is_elsewhere = !target.is_host() || !target.workspace.as_path().exists();
            resolved
                .repositories
                .extend(is_elsewhere.then_some(assumed));
            continue;
        };
        let nested = git::nested_clones(&root);
        for repository in Repository::at(&root)
            .into_iter()
            .chain(nested.iter().map(Repository::plain))
        {
            grant_git_dir(resolved, &root, &repository);
            projects.extend(repository.top.clone());
            resolved.repositories.push(repository);
        }
    }
    projects
}

/// Git in a linked worktree or a submodule writes outside the checkout.
fn grant_git_dir(resolved: &mut Resolved, root: &AbsPath, repository: &Repository) {
    if root.contains(&repository.common_dir) {
        return;
    }
    let ResolvedPath { path, links } = resolved.target.follow(repository.common_dir.as_str());
    if repository.verified {
        let grant = Grant::new(
            Region::subpath(path),
            Access::Write,
            Origin::Workspace,
            format!("the git directory of {root}"),
        );
        resolved.grants.push(Grant { links, ..grant });
    } else if !resolved.granted(Access::Write).holds(&path) {
        resolved.warnings.push(format!(
            "{root}/.git points at {path}, which does not point back, so it is not granted; if it is this checkout's git directory, pass it to --write"
        ));
    }
}

/// Denies each credential store as far as no grant names it. Naming goes by the named path,
/// so that a symlink elsewhere cannot stand in for the name.
fn hide_credentials(resolved: &mut Resolved, more: &[CredentialStore]) {
    let Resolved {
        target,
        grants,
        denies,
        ..
    } = resolved;
    let home = target.real_home();
    // Symlinks above the home directory, as in /tmp, do not make it another place.
    let by_text = |path: &AbsPath| {
        let in_home = target.home.way_to(path);
        in_home.map_or_else(|| path.clone(), |way| home.join(way))
    };
    let chosen = grants.iter_mut().filter(|grant| {
        grant.origin.is_user() || matches!(grant.origin, Origin::Template(_) | Origin::Workspace)
    });
    let mut chosen: Vec<_> = chosen.map(|grant| (by_text(&grant.named), grant)).collect();
    for store in CATALOGUE.credentials.iter().chain(more) {
        let places = store.paths.iter().flat_map(|path| target.all_places(path));
        for name in places.map(|path| by_text(&AbsPath::from_text(&path))) {
            let ResolvedPath { path, links } = target.follow(name.as_str());
            let mut opened = None;
            for (written, grant) in chosen
                .iter_mut()
                .filter(|(written, _)| name.contains(written) || path.contains(written))
            {
                grant.names_credential = true;
                if grant.region.is_tree() && (*written == name || *written == path) {
                    opened = opened.max(Some(grant.access));
                }
            }
            if opened != Some(Access::Write) {
                let deny = Deny::new(Region::subpath(path), Origin::Credential, &store.why);
                denies.push(Deny {
                    hides: opened != Some(Access::Read),
                    links,
                    ..deny
                });
            }
        }
    }
}

struct Protector<'a> {
    target: &'a Target,
    writable: PathSet,
    denies: Vec<Deny>,
    warnings: BTreeSet<String>,
    seen: HashSet<Region>,
}

impl Protector<'_> {
    fn project(&mut self, group: &'static Group, names: &[String], top: &AbsPath) {
        for name in names {
            self.path(group, top.join(name).as_str());
        }
        self.globs(group, top, &group.in_project);
    }

    fn repository(&mut self, group: &'static Group, names: &[String], repository: &Repository) {
        self.globs(group, &repository.common_dir, &group.in_git_dir);
        if names.is_empty() {
            return;
        }
        for git_dir in repository.git_dirs() {
            for name in names {
                self.path(group, git_dir.join(name).as_str());
            }
        }
    }

    fn found_at_launch(
        &mut self,
        group: &'static Group,
        found: FoundAtLaunch,
        repositories: &[Repository],
        files: &[PolicyFile],
    ) {
        let config = |repository: &Repository| Config::read(&repository.common_dir.join("config"));
        match found {
            FoundAtLaunch::PolicyFiles => {
                files.iter().for_each(|file| self.path(group, &file.path))
            }
            FoundAtLaunch::HooksPath => {
                for repository in repositories {
                    let top = repository.top.as_ref().unwrap_or(&repository.git_dir);
                    for config in [
                        config(repository),
                        Config::read(&self.target.home.join(".gitconfig")),
                    ] {
                        self.named_by_git(group, top, config.values("core.hookspath"));
                    }
                }
            }
            FoundAtLaunch::Includes => {
                for repository in repositories {
                    let config = config(repository);
                    self.named_by_git(group, &repository.common_dir, config.includes());
                    self.warnings.extend(config.is_malformed.then(|| format!(
                        "{}/config is malformed, so the hooks and includes that it names are not protected; `git config --list` shows where",
                        repository.common_dir
                    )));
                }
            }
            FoundAtLaunch::GitFile => {
                for repository in repositories {
                    let file = repository.top.as_ref().map(|top| top.join(".git"));
                    if let Some(file) = file.filter(|file| *file != repository.git_dir) {
                        let ResolvedPath { path, links } =
                            self.target.follow_to_link(file.as_str());
                        self.deny(group, Region::new(path, Scope::Literal), links, None);
                    }
                }
            }
        }
    }

    fn globs(&mut self, group: &'static Group, directory: &AbsPath, globs: &[ProtectedGlob]) {
        for one in globs {
            let directory = self.target.follow(directory.as_str()).path;
            let below = |glob: &Glob, scope| Region::glob(directory.clone(), glob.as_str(), scope);
            let files = (one.except.as_ref())
                .map(|glob| Exception::Regions(vec![below(glob, Scope::Literal)]));
            let exception = files.or(one.except_directories.then_some(Exception::Directories));
            self.deny(group, below(&one.glob, one.scope), Vec::new(), exception);
        }
    }

    fn named_by_git<'a>(
        &mut self,
        group: &'static Group,
        base: &AbsPath,
        paths: impl Iterator<Item = &'a str>,
    ) {
        for path in paths
            .filter_map(|path| self.target.expand(path).ok())
            .map(|path| base.join(&path))
        {
            // `hooksPath = /dev/null` and the like switch hooks off, and name nothing to protect.
            if !path.contains(base) && !path.as_str().starts_with("/dev/") {
                self.path(group, path.as_str());
            }
        }
    }

    fn path(&mut self, group: &'static Group, path: &str) {
        let followed = self.target.follow(path);
        self.deny(group, Region::subpath(followed.path), followed.links, None);
    }

    /// Only what the sandbox could otherwise change gets a rule.
    fn deny(
        &mut self,
        group: &'static Group,
        region: Region,
        links: Vec<AbsPath>,
        exception: Option<Exception>,
    ) {
        let exposed = self.writable.touches(&region.path)
            || links.iter().any(|link| self.writable.holds(link));
        if exposed && (self.seen.insert(region.clone()) || !links.is_empty()) {
            self.denies.push(Deny {
                links,
                exception,
                ..Deny::new(region, Origin::Protected(&group.name), &group.why)
            });
        }
    }
}
