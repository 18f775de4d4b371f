//! The denies that hold inside any grant: credential stores, and files that run later outside.

mod credentials;
mod projects;
mod rules;

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::OsStr;
use std::path::{Path, PathBuf};

use super::catalogue::{CATALOGUE, CredentialStore, FoundAtLaunch, Group, ProtectedPaths};
use super::directory::children;
use super::git::{Effective, Survey};
use super::{AbsPath, Access, Document, Policy, PolicyFile, Region, Resolved, Scope, Target};
use projects::Projects;
use rules::DenyBuilder;

/// How many nested checkouts, and how many git directories, have rules of their own. Only those
/// get mounts on Linux. Patterns cover the rest.
const NAMED_TOPS: usize = 16;
const NAMED_GIT_DIRS: usize = 128;

/// How one policy changes the built-in lists.
pub struct Protection {
    pub unprotected: BTreeSet<&'static str>,
    /// As [`Document::worktrees`].
    pub worktrees: Vec<String>,
    credentials: Vec<CredentialStore>,
    protected: BTreeMap<String, ProtectedPaths>,
    /// With the variables that tools have outside the sandbox.
    outside: Target,
    /// With those that the user sets for the command, if any.
    inside: Vec<Target>,
}

impl Protection {
    /// `with_flags` has the values of `--env`.
    pub fn new(outside: Target, with_flags: &Target, policy: &Policy) -> Protection {
        let mut inside = Vec::from_iter((!policy.exact_env.is_empty()).then(|| with_flags.clone()));
        let sections = policy.sections(outside.os);
        let mut values = sections.flat_map(|section| &section.env.set).peekable();
        if values.peek().is_some() {
            let mut known = with_flags.clone();
            // It is new and empty in each run.
            known.env.remove(OsStr::new("TMPDIR"));
            let values = values
                .filter_map(|(name, value)| Some((name.into(), known.expand(value).ok()?.into())));
            let values = Vec::from_iter(values);
            known.env.extend(values);
            inside.push(known);
        }
        Protection {
            unprotected: BTreeSet::new(),
            worktrees: Vec::new(),
            credentials: Vec::new(),
            protected: BTreeMap::new(),
            outside,
            inside,
        }
    }

    pub fn add(&mut self, section: &Document) {
        self.credentials.extend_from_slice(&section.credentials);
        for (group, paths) in section.protected.clone() {
            self.protected.entry(group).or_default().extend(paths);
        }
    }

    /// `target`, if `--env` or the tools' settings have given it other variables than those outside.
    fn if_changed<'t>(&self, target: &'t Target) -> Option<&'t Target> {
        (target.env != self.outside.env).then_some(target)
    }

    /// Each place of a secret: by default, and as variables move it outside and inside the sandbox.
    pub fn secret_places(&self, written: &str) -> Vec<String> {
        let targets = [&self.outside].into_iter().chain(&self.inside);
        let mut places = Vec::from_iter(targets.flat_map(|target| target.all_places(written)));
        // Some variables, such as KUBECONFIG, hold several paths.
        let lists = places.iter().filter(|path| path.contains(":/"));
        let listed = lists.flat_map(|list| list.split(':').filter(|path| path.starts_with('/')));
        places.extend(Vec::from_iter(listed.map(str::to_owned)));
        places
    }
}

/// Finds the writable repositories, grants their git directories, and adds the built-in denies.
pub fn apply(resolved: &mut Resolved, protection: &Protection, files: &[PolicyFile]) {
    let is_protected = |group: &&Group| !protection.unprotected.contains(group.name.as_str());
    let groups = || CATALOGUE.groups.iter().filter(is_protected);
    let with_worktrees = groups().any(|group| group.also.contains(&FoundAtLaunch::Worktrees));
    let (projects, survey) = projects::find(resolved, &protection.outside, with_worktrees);
    credentials::hide(resolved, protection);
    let mut protector = Protector {
        rules: DenyBuilder::new(&resolved.target, resolved.granted(Access::Write)),
        warnings: BTreeSet::new(),
        target: &resolved.target,
        protection,
        projects: &projects,
        survey: &survey,
        with_worktrees,
    };
    for group in groups() {
        protector.listed(group);
        protector.globs(group);
        for &found in &group.also {
            protector.found_at_launch(group, found, files);
        }
    }
    let Protector {
        rules, warnings, ..
    } = protector;
    resolved.denies.extend(rules.denies);
    resolved.warnings.extend(warnings);
    resolved.survey = survey;
}

/// A setting or a variable names `/dev/null` to switch something off.
fn is_device(path: &AbsPath) -> bool {
    path.as_str().starts_with("/dev/") && !path.as_str().starts_with("/dev/shm/")
}

struct Protector<'a> {
    rules: DenyBuilder<'a>,
    warnings: BTreeSet<String>,
    target: &'a Target,
    protection: &'a Protection,
    projects: &'a Projects,
    survey: &'a Survey,
    with_worktrees: bool,
}

impl<'a> Protector<'a> {
    fn listed(&mut self, group: &'static Group) {
        let (rules, projects) = (&mut self.rules, self.projects);
        let mut paths = group.paths.clone();
        paths.extend((self.protection.protected.get(&group.name).cloned()).unwrap_or_default());
        let changed = self.protection.if_changed(self.target);
        for written in &paths.home {
            let mut places = self.protection.outside.all_places(written);
            places.extend(changed.iter().flat_map(|target| target.all_places(written)));
            for path in BTreeSet::from_iter(places) {
                rules.path(group, Path::new(&path));
            }
        }
        rules.names(group, &paths.project, &projects.roots, usize::MAX);
        rules.names(group, &paths.project, &projects.nested_tops, NAMED_TOPS);
        rules.names(group, &paths.git, &projects.git_dirs, NAMED_GIT_DIRS);
    }

    fn globs(&mut self, group: &'static Group) {
        let (rules, projects) = (&mut self.rules, self.projects);
        let is_lifted =
            group.also.contains(&FoundAtLaunch::Worktrees) && !self.protection.worktrees.is_empty();
        // Where a tool adds worktrees, the pointers of those that exist are named instead.
        let mut spared = Vec::new();
        let adding = projects.repository.as_ref().filter(|_| is_lifted);
        if let Some(repository) = adding {
            for path in &self.protection.worktrees {
                let directory = repository.directory().join(path);
                let pointers = children(&directory)
                    .into_iter()
                    .map(|(top, _)| top.join(".git"));
                for pointer in pointers.filter(|one| {
                    one.as_path()
                        .symlink_metadata()
                        .is_ok_and(|found| !found.is_dir())
                }) {
                    rules.entry(group, &pointer);
                }
                spared.push(Region::glob(
                    projects.roots[0].join(path),
                    "*/.git",
                    Scope::Literal,
                ));
            }
            let existing = repository.worktree_dirs();
            let existing = Vec::from_iter(
                existing
                    .iter()
                    .map(|one| self.target.follow(one.as_str()).path),
            );
            let inside = group.in_git_dir.iter().filter_map(|one| {
                Some((one.glob.as_str().strip_prefix("worktrees/*/")?, one.scope))
            });
            rules.patterns(group, &Vec::from_iter(inside), &existing);
        }
        for root in &projects.roots {
            for one in &group.in_project {
                rules.glob(group, root, one, spared.clone());
            }
        }
        let adding = adding.map(|one| self.target.follow(one.common_dir.as_str()).path);
        let mut others = projects
            .common_dirs
            .iter()
            .filter(|one| Some(*one) != adding.as_ref());
        for common_dir in others.by_ref().take(NAMED_TOPS) {
            for one in &group.in_git_dir {
                rules.glob(group, common_dir, one, Vec::new());
            }
        }
        let patterns = group
            .in_git_dir
            .iter()
            .map(|one| (one.glob.as_str(), one.scope));
        rules.patterns(
            group,
            &Vec::from_iter(patterns),
            &Vec::from_iter(others.cloned()),
        );
    }

    fn found_at_launch(
        &mut self,
        group: &'static Group,
        found: FoundAtLaunch,
        files: &[PolicyFile],
    ) {
        match found {
            FoundAtLaunch::PolicyFiles => {
                files
                    .iter()
                    .for_each(|file| self.rules.path(group, Path::new(&file.path)));
            }
            FoundAtLaunch::Programs => {
                for effective in self.effective() {
                    self.named_by_git(group, &effective.hook_directories);
                    self.named_by_git(group, &effective.programs);
                }
            }
            FoundAtLaunch::ConfigFiles => {
                for effective in self.effective() {
                    self.named_by_git(group, &effective.files);
                    self.warnings.extend(effective.unreadable.iter().map(|file| format!(
                        "{file:?} is unreadable or malformed, or names an unknown user or a path that is not UTF-8, so what it has git run is not protected; `git config --list` shows any error"
                    )));
                }
            }
            FoundAtLaunch::GitFile => {
                self.projects
                    .git_files
                    .iter()
                    .for_each(|file| self.rules.entry(group, file));
            }
            FoundAtLaunch::ClosedDirectories => {
                for directory in &self.survey.closed {
                    self.rules.path(group, directory.as_path());
                    self.warnings.insert(format!(
                        "{:?} is read-only, since its mode could hide a repository; `chmod u+rx` lifts that",
                        directory.as_str()
                    ));
                }
            }
            FoundAtLaunch::Worktrees => {}
        }
    }

    fn effective(&self) -> impl Iterator<Item = &'a Effective> + use<'a> {
        let with_worktrees = self.with_worktrees;
        let found = self.survey.found.iter();
        let found = found.filter(move |one| projects::is_protected(one, with_worktrees));
        [&self.survey.user]
            .into_iter()
            .chain(found.map(|one| &one.effective))
    }

    fn named_by_git(&mut self, group: &'static Group, paths: &[PathBuf]) {
        for path in paths {
            let real = self.target.follow(&path.to_string_lossy()).path;
            let is_project = self.projects.roots.iter().any(|root| real.contains(root))
                || real.join(".git").as_path().exists();
            if is_project {
                self.warnings.insert(format!(
                    "git's configuration or a hook names {:?}, which is not protected, since it holds a whole project; give the hooks a directory of their own",
                    real.as_str()
                ));
            } else {
                self.rules.path(group, path);
            }
        }
    }
}
