//! Which directories get the protected names of a project, and which those of a git directory.

use std::collections::{BTreeSet, HashSet};

use crate::policy::git::{Found, MAX_DIRECTORIES, Place, Repository, Survey};
use crate::policy::{AbsPath, Access, Grant, Origin, Region, Resolved, ResolvedPath, Target};

/// Each list starts with what the user granted, and goes on from the top down.
#[derive(Default)]
pub struct Projects {
    /// The workspace, and each write grant of the user's that is a checkout.
    pub roots: Vec<AbsPath>,
    pub nested_tops: Vec<AbsPath>,
    pub git_dirs: Vec<AbsPath>,
    pub common_dirs: Vec<AbsPath>,
    /// The `.git` files and symlinks of the roots.
    pub git_files: Vec<AbsPath>,
    /// The workspace's own, if it is on this machine, where its worktrees can be listed.
    pub repository: Option<Repository>,
}

/// Surveys the writable directories, and grants the git directories that they need.
pub fn find(resolved: &mut Resolved, outside: &Target, with_worktrees: bool) -> (Projects, Survey) {
    let target = resolved.target.clone();
    let given = |grant: &&Grant| grant.access == Access::Write && grant.region.is_tree();
    let named = (resolved.grants.iter().filter(given)).filter_map(|grant| match grant.origin {
        Origin::Workspace => Some(&target.workspace),
        Origin::Flag | Origin::PolicyFile(_) => Some(&grant.named),
        _ => None,
    });
    let (mut projects, mut roots) = (Projects::default(), BTreeSet::new());
    projects.roots.push(target.real_workspace());
    let is_elsewhere = !target.is_host() || !target.workspace.as_path().exists();
    for root in BTreeSet::from_iter(named.cloned()) {
        match AbsPath::real(root.as_path()) {
            Some(real) => _ = roots.insert(real),
            // On the machine that the profile is for, it may well be a repository.
            None if is_elsewhere => projects.add(resolved, &Repository::plain(&root), Place::Root),
            None => {}
        }
    }
    let survey = Survey::take(roots, outside);
    for one in survey
        .found
        .iter()
        .filter(|one| is_protected(one, with_worktrees))
    {
        if one.place == Place::Root {
            grant_git_dir(resolved, one.repository.directory(), &one.repository);
        }
        projects.add(resolved, &one.repository, one.place);
    }
    for list in [
        &mut projects.roots,
        &mut projects.git_dirs,
        &mut projects.common_dirs,
    ] {
        let mut seen = HashSet::new();
        list.retain(|path| seen.insert(path.clone()));
    }
    resolved.warnings.extend(survey.partial().map(|root| {
        format!("{root} has more than {MAX_DIRECTORIES} directories, so repositories in the deepest are neither protected nor reported; grant less of it")
    }));
    resolved.warnings.extend(survey.unnameable.iter().map(|path| {
        format!("a repository in {path:?} cannot be protected, since that path is too long or not UTF-8; rename it")
    }));
    (projects, survey)
}

/// Whether what git would run in a repository is protected.
pub fn is_protected(found: &Found, with_worktrees: bool) -> bool {
    match found.place {
        Place::Root | Place::Above => true,
        Place::Below => with_worktrees || !found.repository.is_linked_worktree(),
        Place::Elsewhere => false,
    }
}

impl Projects {
    fn add(&mut self, resolved: &mut Resolved, repository: &Repository, place: Place) {
        let spelled = |path: &AbsPath| resolved.target.follow(path.as_str()).path;
        let top = repository.top.as_ref().map(spelled);
        match place {
            Place::Above | Place::Elsewhere => return,
            Place::Below => self.nested_tops.extend(top),
            Place::Root => {
                if top.as_ref() == self.roots.first() && repository.git_dir.as_path().exists() {
                    self.repository = Some(repository.clone());
                }
                self.roots.extend(top);
                let file = repository.top.as_ref().map(|top| top.join(".git"));
                self.git_files
                    .extend(file.filter(|file| *file != repository.git_dir));
            }
        }
        self.common_dirs.push(spelled(&repository.common_dir));
        if place == Place::Below && repository.is_linked_worktree() {
            // Patterns below the common directory cover the worktree's own.
            self.git_dirs.push(spelled(&repository.common_dir));
        } else {
            self.git_dirs
                .extend(repository.git_dirs().iter().map(spelled));
            resolved.repositories.push(repository.clone());
        }
    }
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
