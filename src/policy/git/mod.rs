//! Finding repositories and their git directories. This runs outside the sandbox on files that
//! the sandbox may have written, so it never starts git, which would obey their configuration.

mod alternates;
mod config;
mod effective;
mod index;
mod logins;
mod search;
mod survey;

use std::fs;

pub use config::Config;
pub use effective::Effective;
pub use logins::{is_login_variable, readable_logins};
pub use search::MAX_DIRECTORIES;
pub use survey::{Found, Hazard, Place, Survey};

use super::{AbsPath, children};
use crate::text::read_regular_file;

/// A checkout, or a bare repository. Paths are the host's own, with symlinks resolved.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Repository {
    /// The top of the checkout; none if the repository is bare.
    pub top: Option<AbsPath>,
    /// Holds `HEAD` and the index.
    pub git_dir: AbsPath,
    /// Holds objects, refs, hooks and configuration. It differs only in a linked worktree.
    pub common_dir: AbsPath,
    /// False if `.git` leads to a git directory that does not name this checkout as its own.
    pub verified: bool,
}

impl Repository {
    /// A plain clone at `top`, whether or not it is there.
    pub fn plain(top: &AbsPath) -> Repository {
        let git_dir = top.join(".git");
        Repository {
            top: Some(top.clone()),
            common_dir: git_dir.clone(),
            git_dir,
            verified: true,
        }
    }

    /// The repository whose top, or whose bare git directory, is `directory`.
    pub fn at(directory: &AbsPath) -> Option<Repository> {
        Repository::checkout(directory).or_else(|| Repository::bare(directory))
    }

    /// The repository whose git directory is `directory`. Those of linked worktrees are left to
    /// their checkouts.
    fn bare(directory: &AbsPath) -> Option<Repository> {
        let has_common_dir = || {
            let has = |name| directory.join(name).as_path().exists();
            has("HEAD") && has("commondir") && !is_worktree_dir(directory)
        };
        (is_git_dir(directory) || has_common_dir()).then(|| Repository {
            top: None,
            git_dir: directory.clone(),
            common_dir: directory.clone(),
            verified: true,
        })
    }

    /// The repository whose top is `directory`.
    fn checkout(directory: &AbsPath) -> Option<Repository> {
        let dot_git = directory.join(".git");
        let found = fs::symlink_metadata(&dot_git).ok()?;
        if found.is_dir() {
            return Some(Repository::plain(directory));
        }
        let git_dir = if dot_git.as_path().is_dir() {
            AbsPath::real(dot_git.as_path())?
        } else {
            follow(&dot_git, "gitdir: ")?
        };
        let common_dir = owner_of_worktree(&git_dir, &dot_git);
        let verified = common_dir.is_some() || is_submodule_of(&git_dir, directory);
        Some(Repository {
            top: Some(directory.clone()),
            common_dir: common_dir.unwrap_or(git_dir.clone()),
            git_dir,
            verified,
        })
    }

    /// Its top or, if it is bare, its git directory.
    pub fn directory(&self) -> &AbsPath {
        self.top.as_ref().unwrap_or(&self.git_dir)
    }

    pub fn is_linked_worktree(&self) -> bool {
        self.git_dir != self.common_dir
    }

    /// Where git takes configuration and hooks from. Git follows `commondir` even if that
    /// directory does not point back, so this can differ from `common_dir`.
    pub fn config_dir(&self) -> AbsPath {
        follow(&self.git_dir.join("commondir"), "").unwrap_or_else(|| self.git_dir.clone())
    }

    /// The git directories of its linked worktrees.
    pub fn worktree_dirs(&self) -> Vec<AbsPath> {
        subdirectories(&self.common_dir.join("worktrees"))
    }

    /// Its own git directories and those of its submodules.
    pub fn git_dirs(&self) -> Vec<AbsPath> {
        let mut found = vec![
            self.common_dir.clone(),
            self.config_dir(),
            self.git_dir.clone(),
        ];
        found.dedup();
        let mut pending: Vec<_> = found.iter().map(|own| own.join("modules")).collect();
        while let Some(directory) = pending.pop() {
            for child in subdirectories(&directory) {
                if is_git_dir(&child) {
                    pending.push(child.join("modules"));
                    found.push(child);
                } else {
                    pending.push(child);
                }
            }
        }
        found
    }

    /// Those of `paths`, relative to the top, that are or hold a tracked file.
    pub fn tracked<'a>(&self, paths: Vec<&'a str>) -> Vec<&'a str> {
        if paths.is_empty() {
            return paths;
        }
        let config = Config::read(self.common_dir.join("config"));
        let hash_length = if config
            .values("extensions.objectformat")
            .any(|name| name == "sha256")
        {
            32
        } else {
            20
        };
        let index = self.git_dir.join("index");
        let bytes = index
            .as_path()
            .is_file()
            .then(|| fs::read(&index).ok())
            .flatten();
        index::tracked(&bytes.unwrap_or_default(), hash_length, paths)
    }
}

/// Whether `directory` is where a repository keeps the `HEAD` of a linked worktree.
fn is_worktree_dir(directory: &AbsPath) -> bool {
    directory.join("..").name() == "worktrees" && is_git_dir(&directory.join("../.."))
}

/// The common directory, if `git_dir` is the administrative directory of the worktree at `dot_git`.
/// The pointer back lies in the repository, where a stranger's checkout cannot have put it.
fn owner_of_worktree(git_dir: &AbsPath, dot_git: &AbsPath) -> Option<AbsPath> {
    let common_dir = is_worktree_dir(git_dir).then(|| git_dir.join("../.."))?;
    let agree = follow(&git_dir.join("gitdir"), "")? == *dot_git
        && follow(&git_dir.join("commondir"), "")? == common_dir;
    agree.then_some(common_dir)
}

fn is_submodule_of(git_dir: &AbsPath, top: &AbsPath) -> bool {
    let config = Config::read(git_dir.join("config"));
    let worktree = config.values("core.worktree").last();
    is_git_dir(git_dir)
        && worktree
            .and_then(|path| AbsPath::real(&git_dir.as_path().join(path)))
            .as_ref()
            == Some(top)
}

fn is_git_dir(directory: &AbsPath) -> bool {
    ["HEAD", "objects", "refs"]
        .iter()
        .all(|name| directory.join(name).as_path().exists())
}

/// The path that a one-line file names after `label`.
fn follow(file: &AbsPath, label: &str) -> Option<AbsPath> {
    let text = read_regular_file(file.as_path())?;
    AbsPath::real(
        &file
            .parent()?
            .as_path()
            .join(text.strip_prefix(label)?.trim_end_matches(['\r', '\n'])),
    )
}

/// Sorted, and without symlinks.
fn subdirectories(directory: &AbsPath) -> Vec<AbsPath> {
    let directories = children(directory)
        .into_iter()
        .filter(|(_, kind)| kind.is_dir());
    directories.map(|(path, _)| path).collect()
}
