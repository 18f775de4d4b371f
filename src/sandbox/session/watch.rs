//! Protected paths before and after a run. A mount can be lost and a new repository has no rules,
//! so whatever changed is reported, whoever changed it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::setting::Setting;
use crate::policy::git::{Hazard, MAX_DIRECTORIES, Repository};
use crate::policy::{AbsPath, Access, Deny, Exception, Origin, Resolved, Scope};
use crate::text::printable;

/// How far below a protected directory files are compared. Plugin trees go much deeper.
const DEPTH: usize = 3;

/// A protected path that is not as it was at launch.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    Appeared(PathBuf),
    /// With its state at launch.
    Changed(PathBuf, FileState),
    Vanished(PathBuf),
    /// A repository in which git would now run something that it did not at launch.
    Repository(PathBuf, Hazard),
    /// A key that names commands, in a file that has to stay writable.
    Setting(AbsPath, String),
    /// Such a file changed, and cannot be read as JSON.
    UnreadableSetting(AbsPath, String),
}

pub struct Watch {
    before: BTreeMap<PathBuf, FileState>,
    workspace: AbsPath,
    settings: Vec<Setting>,
}

/// Unlike the modification time, the change time cannot be set back.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum FileState {
    Directory,
    File {
        inode: u64,
        size: u64,
        changed: (i64, i64),
        links: u64,
    },
}

impl Watch {
    pub fn start(resolved: &Resolved) -> Watch {
        Watch {
            before: states(resolved),
            settings: Setting::all_writable(resolved),
            workspace: resolved.target.real_workspace(),
        }
    }

    /// Protected files that a hard link leaves unprotected, and those that git tracks, which break
    /// merges unless git is wrapped.
    pub fn warnings(&self, resolved: &Resolved, wraps_git: bool) -> Vec<String> {
        let mut warnings = Vec::new();
        for repository in resolved.repositories.iter().filter(|_| !wraps_git) {
            warnings.extend(self.tracked_warning(resolved, repository));
        }
        for (path, state) in &self.before {
            if matches!(state, FileState::File { links: 2.., .. }) {
                warnings.push(format!(
                    "protected {} has another hard link, which no rule covers",
                    printable(&path.to_string_lossy())
                ));
            }
        }
        warnings
    }

    fn tracked_warning(&self, resolved: &Resolved, repository: &Repository) -> Option<String> {
        let top = repository
            .top
            .as_ref()
            .filter(|top| **top == self.workspace)?;
        let present = protected(resolved).filter(|deny| {
            deny.region.glob.is_none() && self.before.contains_key(deny.region.path.as_path())
        });
        let in_tree =
            present.filter_map(|deny| Some((top.way_to(&deny.region.path)?, &deny.origin)));
        let candidates: BTreeMap<_, _> = in_tree
            .filter(|(path, _)| !path.starts_with(".git/"))
            .collect();
        let tracked = repository.tracked(candidates.keys().copied().collect());
        let groups = tracked.iter().filter_map(|path| match candidates[path] {
            Origin::Protected(group) => Some(format!("--unprotect {group}")),
            _ => None,
        });
        let flags = Vec::from_iter(groups.collect::<BTreeSet<_>>()).join(" ");
        (!tracked.is_empty()).then(|| {
            format!(
                "protected and tracked by git: {}. A merge or checkout that changes one stops halfway; run that outside, or pass {flags}",
                tracked.join(", ")
            )
        })
    }

    pub fn changes(self, resolved: &Resolved) -> Vec<Change> {
        let mut before = self.before;
        // These come first: only so many changes are shown.
        let writable = resolved.granted(Access::Write);
        let hazards = resolved
            .survey
            .new_hazards(&resolved.target, &writable)
            .into_iter();
        let mut changes =
            Vec::from_iter(hazards.map(|(place, hazard)| Change::Repository(place, hazard)));
        changes.extend(self.settings.into_iter().filter_map(Setting::change));
        for (path, state) in states(resolved) {
            match before.remove(&path) {
                None => changes.push(Change::Appeared(path)),
                Some(old) if old != state => changes.push(Change::Changed(path, old)),
                Some(_) => {}
            }
        }
        changes.extend(before.into_keys().map(Change::Vanished));
        changes
    }
}

fn protected(resolved: &Resolved) -> impl Iterator<Item = &Deny> {
    resolved
        .denies
        .iter()
        .filter(|deny| matches!(deny.origin, Origin::Protected(_)))
}

fn states(resolved: &Resolved) -> BTreeMap<PathBuf, FileState> {
    let mut states = BTreeMap::new();
    for root in protected(resolved).flat_map(fixed_paths) {
        record_tree(root.as_path(), DEPTH, &mut states);
    }
    states
}

/// The paths of a deny that can be told without a search.
fn fixed_paths(deny: &Deny) -> Vec<AbsPath> {
    let region = &deny.region;
    let Some(glob) = &region.glob else {
        return vec![region.path.clone()];
    };
    let directories = match &deny.exception {
        Some(Exception::Outside(directories)) => &directories[..],
        _ => std::slice::from_ref(&region.path),
    };
    let below = glob
        .names()
        .skip(directories[0].depth() - region.path.depth());
    let below = Vec::from_iter(below).join("/");
    if below.contains('*') || region.scope != Scope::Subpath {
        return Vec::new();
    }
    directories.iter().map(|one| one.join(&below)).collect()
}

fn record_tree(path: &Path, depth: usize, states: &mut BTreeMap<PathBuf, FileState>) {
    let Ok(found) = fs::symlink_metadata(path) else {
        return;
    };
    states.insert(path.to_owned(), FileState::of(&found));
    if found.is_dir() && depth > 0 {
        let children = fs::read_dir(path)
            .into_iter()
            .flatten()
            .flatten()
            .map(|child| child.path());
        // Git never runs its samples.
        for child in children.filter(|child| {
            child
                .extension()
                .is_none_or(|extension| extension != "sample")
        }) {
            record_tree(&child, depth - 1, states);
        }
    }
}

impl FileState {
    pub fn of(found: &Metadata) -> FileState {
        if found.is_dir() {
            return FileState::Directory;
        }
        FileState::File {
            inode: found.ino(),
            size: found.size(),
            changed: (found.ctime(), found.ctime_nsec()),
            links: found.nlink(),
        }
    }
}

impl fmt::Display for Change {
    /// On one line, whatever a command has put in a name.
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let happened = |path: &PathBuf, what| {
            let path = path.display();
            format!(
                "protected {path} {what} while the command ran; if that was not you, look at it"
            )
        };
        let line = match self {
            Change::Appeared(path) => happened(path, "appeared"),
            Change::Changed(path, _) => happened(path, "changed"),
            Change::Vanished(path) => happened(path, "vanished"),
            Change::Setting(file, key) => format!(
                "`{key}` changed in {file}; it can name commands that run outside the sandbox, so look at it"
            ),
            Change::UnreadableSetting(file, key) => format!(
                "{file} changed and cannot be read as JSON; its `{key}` can name commands that run outside the sandbox, so look at it"
            ),
            Change::Repository(place, hazard) => format!(
                "{}; look at it before you run git outside the sandbox",
                describe(place, hazard)
            ),
        };
        f.write_str(&printable(&line))
    }
}

fn describe(place: &Path, hazard: &Hazard) -> String {
    let shown = place.display();
    match hazard {
        Hazard::Command(command) => format!(
            "the repository {shown} now names a command, under {} in {}",
            command.key,
            command.file.display()
        ),
        Hazard::Program(file) => format!("the repository {shown} now runs {}", file.display()),
        Hazard::Unreadable(path) if path == place => {
            format!("{shown} cannot be checked, and may hide a repository")
        }
        Hazard::Unreadable(file) => {
            format!(
                "the repository {shown} obeys {}, which cannot be checked",
                file.display()
            )
        }
        Hazard::TooManyDirectories => {
            format!(
                "{shown} now has more than {MAX_DIRECTORIES} directories, which may hide a repository"
            )
        }
    }
}
