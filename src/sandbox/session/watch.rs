//! Protected paths before and after a run. A mount can be lost and a new repository has no rules,
//! so whatever changed is reported, whoever changed it.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::fs::{self, Metadata};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use super::setting::Setting;
use crate::policy::git::{self, Repository};
use crate::policy::{AbsPath, Deny, Origin, Resolved};

/// How far below a protected directory files are compared. Plugin trees go much deeper.
const DEPTH: usize = 3;

/// A protected path that is not as it was at launch.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Change {
    Appeared(PathBuf),
    Changed(PathBuf),
    Vanished(PathBuf),
    /// The command may have written its configuration.
    NewRepository(AbsPath),
    /// A key that names commands, in a file that has to stay writable.
    Setting(AbsPath, String),
}

pub struct Watch {
    roots: Vec<AbsPath>,
    before: BTreeMap<PathBuf, FileState>,
    workspace: AbsPath,
    known_checkouts: BTreeSet<AbsPath>,
    settings: Vec<Setting>,
}

/// Unlike the modification time, the change time cannot be set back.
#[derive(Debug, PartialEq, Eq)]
enum FileState {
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
        let roots: Vec<_> = protected(resolved)
            .map(|deny| deny.region.path.clone())
            .collect();
        Watch {
            before: states(&roots),
            roots,
            settings: Setting::all_writable(resolved),
            workspace: resolved.target.real_workspace(),
            known_checkouts: resolved
                .repositories
                .iter()
                .filter_map(|repository| repository.top.clone())
                .collect(),
        }
    }

    /// Protected files that git tracks, which break merges, or that a hard link leaves unprotected.
    pub fn warnings(&self, resolved: &Resolved) -> Vec<String> {
        let mut warnings = Vec::new();
        for repository in &resolved.repositories {
            warnings.extend(self.tracked_warning(resolved, repository));
        }
        for (path, state) in &self.before {
            if matches!(state, FileState::File { links: 2.., .. }) {
                warnings.push(format!(
                    "protected {} has another hard link, which no rule covers",
                    path.display()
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
        let present =
            protected(resolved).filter(|deny| self.before.contains_key(deny.region.path.as_path()));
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

    pub fn changes(self) -> Vec<Change> {
        let mut before = self.before;
        let mut changes = Vec::new();
        for (path, state) in states(&self.roots) {
            match before.remove(&path) {
                None => changes.push(Change::Appeared(path)),
                Some(old) if old != state => changes.push(Change::Changed(path)),
                Some(_) => {}
            }
        }
        changes.extend(before.into_keys().map(Change::Vanished));
        let changed = self.settings.into_iter().filter(Setting::has_changed);
        changes.extend(changed.map(|setting| Change::Setting(setting.file, setting.key)));
        let own = Repository::at(&self.workspace).and_then(|repository| repository.top);
        let checkouts = own.into_iter().chain(git::nested_clones(&self.workspace));
        changes.extend(
            checkouts
                .filter(|top| !self.known_checkouts.contains(top))
                .map(Change::NewRepository),
        );
        changes
    }
}

fn protected(resolved: &Resolved) -> impl Iterator<Item = &Deny> {
    resolved
        .denies
        .iter()
        .filter(|deny| matches!(deny.origin, Origin::Protected(_)) && deny.region.glob.is_none())
}

fn states(roots: &[AbsPath]) -> BTreeMap<PathBuf, FileState> {
    let mut states = BTreeMap::new();
    for root in roots {
        record_tree(root.as_path(), DEPTH, &mut states);
    }
    states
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
    fn of(found: &Metadata) -> FileState {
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
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (path, happened) = match self {
            Change::Appeared(path) => (path, "appeared"),
            Change::Changed(path) => (path, "changed"),
            Change::Vanished(path) => (path, "vanished"),
            Change::Setting(file, key) => {
                return write!(
                    f,
                    "`{key}` changed in {file}; it can name commands that run outside the sandbox, so look at it"
                );
            }
            Change::NewRepository(top) => {
                return write!(
                    f,
                    "a repository appeared in {top}; read its .git/config before you run git there outside the sandbox"
                );
            }
        };
        write!(
            f,
            "protected {} {happened} while the command ran; if that was not you, look at it",
            path.display()
        )
    }
}
