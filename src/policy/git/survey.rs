//! Every repository in the directories that the user made writable, and what git would run there.
//! One survey at launch says what to protect, and another at exit what is new.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::path::{Path, PathBuf};

use super::effective::{Command, Effective, real_directory};
use super::search::Tree;
use super::{AbsPath, Repository};
use crate::policy::{PathSet, Target};
use crate::state;
use crate::text::read_regular_file;

/// A rule holds 1,000 bytes, some of which the protected names need.
const MAX_PATH_BYTES: usize = 900;

#[derive(Debug, Default)]
pub struct Survey {
    /// Checkouts before git directories, and each kind from the top down.
    pub found: Vec<Found>,
    pub user: Effective,
    /// Directories that their mode keeps from being searched.
    pub closed: Vec<AbsPath>,
    /// Directories that may be or hold a repository, and that no rule can name.
    pub unnameable: Vec<PathBuf>,
    /// `.git` files that lead to no git directory.
    broken: Vec<AbsPath>,
    roots: BTreeSet<AbsPath>,
    trees: Vec<Tree>,
}

#[derive(Debug)]
pub struct Found {
    pub repository: Repository,
    pub place: Place,
    pub effective: Effective,
}

/// Where a repository is, from the writable directories.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Place {
    Root,
    Below,
    /// Its hooks and programs may still lie in one.
    Above,
    /// A linked worktree of a root, with its checkout somewhere else. Only its pointers are in reach.
    Elsewhere,
}

/// Why to look at a repository before running git there outside the sandbox.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Hazard {
    Command(Command),
    /// A hook, or a file that a command names.
    Program(PathBuf),
    Unreadable(PathBuf),
    TooManyDirectories,
}

impl Survey {
    /// `roots` have no symlinks in them.
    pub fn take(roots: BTreeSet<AbsPath>, target: &Target) -> Survey {
        let store = store(target);
        let is_outermost = |root: &&AbsPath| !root.ancestors().any(|above| roots.contains(&above));
        let trees = roots.iter().filter(is_outermost);
        let trees = Vec::from_iter(trees.map(|root| Tree::load(root, &store)));
        Survey::of(roots, trees, target)
    }

    fn of(roots: BTreeSet<AbsPath>, trees: Vec<Tree>, target: &Target) -> Survey {
        let trees = Vec::from_iter(trees.into_iter().map(Tree::search));
        let mut survey = Survey {
            user: Effective::of_user(target),
            ..Survey::default()
        };
        let mut places = BTreeMap::new();
        for tree in &trees {
            let above = tree.root.ancestors();
            let mut above = above.filter(|top| top.join(".git").as_path().exists());
            places.extend(above.next().map(|top| (top, Place::Above)));
            for path in tree.candidates() {
                match nameable(&path) {
                    Some(directory) => _ = places.insert(directory, Place::Below),
                    None if path.ends_with(".git") => {}
                    None => survey.unnameable.push(path),
                }
            }
            for path in &tree.closed {
                match nameable(path) {
                    Some(directory) => survey.closed.push(directory),
                    None => survey.unnameable.push(path.clone()),
                }
            }
            survey.unnameable.extend_from_slice(&tree.failed);
        }
        places.extend(roots.iter().map(|root| (root.clone(), Place::Root)));
        for (directory, place) in places {
            survey.add(&directory, place, target);
        }
        survey.add_other_worktrees(target);
        survey.found.sort_by_key(|one| {
            let depth = one.repository.directory().depth();
            (one.place, one.repository.top.is_none(), depth)
        });
        Survey {
            roots,
            trees,
            ..survey
        }
    }

    fn add(&mut self, directory: &AbsPath, place: Place, target: &Target) {
        let (checkout, dot_git) = (Repository::checkout(directory), directory.join(".git"));
        if checkout.is_none() && dot_git.as_path().symlink_metadata().is_ok() {
            self.broken.push(dot_git);
        }
        // Git takes the directory for a bare repository if its `.git` is no good, so both count.
        let is_covered = place == Place::Below && directory.name() == ".git";
        let bare = (!is_covered).then(|| Repository::bare(directory)).flatten();
        for repository in checkout.into_iter().chain(bare) {
            self.found.push(Found {
                effective: Effective::of(&repository, &self.user, target),
                repository,
                place,
            });
        }
    }

    fn add_other_worktrees(&mut self, target: &Target) {
        let roots = self.found.iter().filter(|one| one.place == Place::Root);
        let mut others = BTreeSet::from_iter(roots.flat_map(|one| one.repository.worktree_dirs()));
        for one in &self.found {
            others.remove(&one.repository.git_dir);
        }
        for git_dir in others {
            let repository = Repository {
                top: None,
                common_dir: git_dir.join("../.."),
                git_dir,
                verified: true,
            };
            self.found.push(Found {
                effective: Effective::of(&repository, &self.user, target),
                repository,
                place: Place::Elsewhere,
            });
        }
    }

    /// The roots that were too large to search to the end.
    pub fn partial(&self) -> impl Iterator<Item = &AbsPath> {
        let partial = self.trees.iter().filter(|tree| tree.is_partial);
        partial.map(|tree| &tree.root)
    }

    /// The first hazard of each repository that has one which it did not have in this survey.
    /// `writable` is where a command may have put programs.
    pub fn new_hazards(&self, target: &Target, writable: &PathSet) -> Vec<(PathBuf, Hazard)> {
        let now = Survey::of(self.roots.clone(), self.trees.clone(), target);
        for tree in &now.trees {
            // Without it the next launch is slower, and no less safe.
            let _ = tree.save(&store(target));
        }
        let mut known: HashSet<_> = self.hazards().flat_map(|(_, all)| all).collect();
        // These have no rules, so they count each time.
        known.retain(
            |one| !matches!(one, Hazard::Unreadable(path) if self.unnameable.contains(path)),
        );
        known.extend(hazards_of(&now.user));
        let is_writable = |path: &Path| {
            let mut names = [real_directory(path)]
                .into_iter()
                .chain(path.canonicalize());
            names.any(|name| writable.holds(&AbsPath::from_text(&name.to_string_lossy())))
        };
        let workspace = target.real_workspace();
        let protected = known.clone();
        // A new worktree has the tracked hooks that the workspace had at launch.
        let is_copy = |directory: &Path, program: &Path| {
            program.strip_prefix(directory).is_ok_and(|way| {
                let own = workspace.as_path().join(way);
                protected.contains(&Hazard::Program(own.clone()))
                    && read_regular_file(program)
                        .is_some_and(|text| Some(text) == read_regular_file(&own))
            })
        };
        let mut new = Vec::new();
        for (directory, mut all) in now.hazards() {
            all.retain(|hazard| match hazard {
                _ if known.contains(hazard) => false,
                Hazard::Program(path) => is_writable(path) && !is_copy(&directory, path),
                _ => true,
            });
            new.extend(all.first().map(|hazard| (directory, hazard.clone())));
            known.extend(all);
        }
        let newly_partial = now
            .partial()
            .filter(|root| !self.partial().any(|old| old == *root));
        let newly_partial = newly_partial.map(|root| root.as_path().to_owned());
        new.extend(newly_partial.map(|root| (root, Hazard::TooManyDirectories)));
        new
    }

    fn hazards(&self) -> impl Iterator<Item = (PathBuf, Vec<Hazard>)> {
        let of_found = |one: &Found| {
            let directory = one.repository.directory().as_path().to_owned();
            (directory, hazards_of(&one.effective))
        };
        let unread = self.closed.iter().chain(&self.broken).map(AbsPath::as_path);
        let unread = unread.chain(self.unnameable.iter().map(PathBuf::as_path));
        self.found
            .iter()
            .map(of_found)
            .chain(unread.map(unreadable))
    }
}

fn hazards_of(effective: &Effective) -> Vec<Hazard> {
    let commands = effective.commands.iter().cloned().map(Hazard::Command);
    let programs = effective.hooks.iter().chain(&effective.programs);
    let programs = programs.filter(|path| path.symlink_metadata().is_ok());
    let unreadable = effective.unreadable.iter().cloned().map(Hazard::Unreadable);
    let programs = programs.map(|path| Hazard::Program(real_directory(path)));
    commands.chain(programs).chain(unreadable).collect()
}

fn unreadable(path: &Path) -> (PathBuf, Vec<Hazard>) {
    (path.to_owned(), vec![Hazard::Unreadable(path.to_owned())])
}

fn nameable(path: &Path) -> Option<AbsPath> {
    let text = path.to_str().filter(|text| text.len() <= MAX_PATH_BYTES);
    text.map(AbsPath::from_text)
}

/// Where searches are saved. A list depends on its root alone, so all workspaces share them.
fn store(target: &Target) -> AbsPath {
    state::root(target).join("directories")
}
