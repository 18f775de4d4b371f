//! Rules on paths, as Landlock grants and as mounts.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::{fs, io};

use serde::{Deserialize, Serialize};

use super::{PROC, Right, Rights, SHARED_MEMORY, governs, is_private};
use crate::prefix_map::PrefixMap;
use crate::sandbox::linux::profile_query::ProfileQuery;
use crate::sbpl::{Action, Filter, PatternKind, Verdict, VnodeType};

/// Stands for whatever a directory may come to hold. No file has this name.
const ANY_CHILD: &str = "\0";

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct FilePlan {
    /// Parents come before their children, here and in `mounts`.
    pub grants: Vec<PathGrant>,
    pub mounts: Vec<Mount>,
    /// Directories that may be listed, with all below them, though their files are not granted.
    pub listed: Vec<PathBuf>,
    /// What lies in a writable directory and must not be moved or removed.
    pub pins: Vec<PathBuf>,
    /// Regular or absent files that may be read and not written, below no granted directory.
    pub read_alone: Vec<PathBuf>,
    /// Indices of `grants`, by their paths.
    by_path: PrefixMap<usize>,
}

/// Rights on a file, or on a directory and all below it.
#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PathGrant {
    pub path: PathBuf,
    pub directory: bool,
    pub rights: Rights,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Mount {
    pub path: PathBuf,
    pub directory: bool,
    pub view: View,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum View {
    /// As outside. This needs a mount only below a read-only or hidden path.
    Open,
    ReadOnly,
    Hidden,
}

impl View {
    pub fn stops(self, right: Right) -> bool {
        match self {
            View::Open => false,
            View::ReadOnly => right == Right::Write || right.is_on_entries(),
            View::Hidden => true,
        }
    }
}

impl FilePlan {
    pub fn plan(query: &ProfileQuery, can_mount: bool) -> FilePlan {
        let mut files = FilePlan::default();
        // The visited paths above the current one, each with all that Landlock grants there.
        let mut above: Vec<(&Path, Rights)> = Vec::new();
        for (path, is_allowed) in named_paths(query) {
            above.retain(|(directory, _)| path.starts_with(directory));
            let inherited = above.last().map_or(Rights::EMPTY, |&(_, rights)| rights);
            if !is_allowed && inherited == Rights::EMPTY && !files.lists(path) {
                continue;
            }
            let found = fs::symlink_metadata(path);
            let can_be_a_file = match &found {
                Ok(metadata) => metadata.is_file(),
                Err(error) => error.kind() == io::ErrorKind::NotFound,
            };
            if can_be_a_file && is_read_alone(query, path, inherited) {
                files.read_alone.push(path.to_owned());
            }
            let Ok(metadata) = found else {
                continue;
            };
            let node = NamedPath {
                query,
                path,
                kind: metadata.file_type().into(),
                inherited,
            };
            let allowed = node.allowed();
            files.grant(&node, allowed);
            files.list(&node, allowed);
            above.push((path, inherited | allowed));
            if can_mount && !path.starts_with(PROC) {
                files.restrict(&node, allowed);
            }
        }
        let paths = files
            .grants
            .iter()
            .map(|grant| grant.path.to_string_lossy());
        files.by_path = PrefixMap::new(paths.zip(0..));
        files
    }

    /// Whether Landlock lets `right` be used on `path`.
    pub fn grants(&self, path: &Path, right: Right) -> bool {
        let holder = path.ancestors().nth(right.is_on_entries().into());
        holder.is_some_and(|holder| self.rights_at(holder).contains(right))
    }

    /// Whether Landlock lets `right` be used on any path that begins with `stem`.
    pub(super) fn grants_with_stem(&self, stem: &str, right: Right) -> bool {
        let mut below = self.by_path.under(stem).flat_map(|(_, indices)| indices);
        self.rights_at(Path::new(stem)).contains(right)
            || below.any(|&index| self.grants[index].rights.contains(right))
    }

    pub fn grants_at_or_above(&self, path: &str) -> bool {
        self.rights_at(Path::new(path)) != Rights::EMPTY
    }

    /// The highest directory above `path` in which Landlock grants anything.
    pub fn top_grant_above<'p>(&self, path: &'p Path) -> Option<&'p Path> {
        let is_granted = |directory: &&Path| self.rights_at(directory) != Rights::EMPTY;
        path.ancestors().skip(1).take_while(is_granted).last()
    }

    pub fn hides(&self, path: &Path) -> bool {
        self.mount_over(path)
            .is_some_and(|mount| mount.view == View::Hidden)
    }

    /// The nearest mount at or above `path`.
    pub(super) fn mount_over(&self, path: &Path) -> Option<&Mount> {
        path.ancestors().find_map(|above| {
            let found = self
                .mounts
                .binary_search_by_key(&above, |mount| &mount.path);
            found.ok().map(|index| &self.mounts[index])
        })
    }

    pub fn lists(&self, directory: &Path) -> bool {
        self.listed.iter().any(|top| directory.starts_with(top))
    }

    fn rights_at(&self, path: &Path) -> Rights {
        let text = path.to_string_lossy();
        // Its path begins the text, so the two need not be compared again by component.
        let is_above = |grant: &&PathGrant| {
            let length = grant.path.as_os_str().len();
            length == 1 || matches!(text.as_bytes().get(length), None | Some(b'/'))
        };
        let candidates = self.by_path.along(&text).flatten();
        let above = candidates
            .map(|&index| &self.grants[index])
            .filter(is_above);
        above.map(|grant| grant.rights).collect()
    }

    /// Landlock's right to list reaches all below, so a directory there that may not be listed
    /// takes it away again.
    fn list(&mut self, node: &NamedPath, allowed: Rights) {
        if !node.is_directory() || (node.inherited | allowed).contains(Right::Read) {
            return;
        }
        if !node.allows(Right::Read) {
            self.listed.retain(|top| !node.path.starts_with(top));
        } else if node.query.lists_throughout(&node.path.join(ANY_CHILD)) {
            self.listed.push(node.path.to_owned());
        }
    }

    fn grant(&mut self, node: &NamedPath, allowed: Rights) {
        let is_new = !node.inherited.contains(allowed);
        // What is named below /dev/shm has to be carried into the sandbox's own.
        if is_new || (allowed != Rights::EMPTY && node.path.starts_with(SHARED_MEMORY)) {
            self.grants.push(PathGrant {
                path: node.path.to_owned(),
                directory: node.is_directory(),
                rights: allowed,
            });
        }
    }

    fn restrict(&mut self, node: &NamedPath, allowed: Rights) {
        let around = self
            .mount_over(node.path)
            .map_or(View::Open, |mount| mount.view);
        let is_excess = |right| node.inherited.contains(right) && !allowed.contains(right);
        let view = match node.kind {
            VnodeType::Symlink => around,
            _ if is_excess(Right::Read) => View::Hidden,
            VnodeType::Directory | VnodeType::RegularFile if is_excess(Right::Write) => {
                View::ReadOnly
            }
            _ if allowed == Rights::EMPTY => around,
            _ => View::Open,
        };
        let path = node.path.to_owned();
        if view != around && node.is_real() {
            self.mounts.push(Mount {
                path,
                directory: node.is_directory(),
                view,
            });
        } else if around == View::Open && node.must_stay() && node.is_real() {
            self.pins.push(path);
        }
    }
}

/// A path that a rule names, and that exists.
struct NamedPath<'a> {
    query: &'a ProfileQuery,
    path: &'a Path,
    kind: VnodeType,
    /// What Landlock grants here through the directories above.
    inherited: Rights,
}

impl NamedPath<'_> {
    fn is_directory(&self) -> bool {
        self.kind == VnodeType::Directory
    }

    fn allowed(&self) -> Rights {
        let child = self.path.join(ANY_CHILD);
        let allows = |&right: &Right| match self.kind {
            VnodeType::Symlink => false,
            VnodeType::Directory => self.allows_throughout(right, &child),
            _ => !right.is_on_entries() && self.allows(right),
        };
        Rights::ALL.iter().filter(allows).collect()
    }

    /// Whether a rule allows `right` on the whole directory. Literals and regexes do not count,
    /// for or against.
    fn allows_throughout(&self, right: Right, child: &Path) -> bool {
        let is_tree = |filter: &Filter| {
            plain_path(filter).is_some_and(|(_, kind)| kind != PatternKind::Literal)
        };
        let allows = |path: &Path| self.query.allows_by(right.operation(), path, is_tree);
        // A pattern may deny each entry and nothing inside them.
        allows(child) || allows(&child.join(ANY_CHILD))
    }

    fn allows(&self, right: Right) -> bool {
        self.query
            .decide(right.operation(), self.path, self.kind)
            .verdict
            == Verdict::Allow
    }

    fn must_stay(&self) -> bool {
        self.inherited.contains(Right::Unlink) && !self.allows(Right::Unlink)
    }

    /// A rule on a path that leads through a symlink matches nothing.
    fn is_real(&self) -> bool {
        self.path
            .parent()
            .is_some_and(|parent| parent.canonicalize().is_ok_and(|real| real == parent))
    }
}

/// Where the sandbox can change a directory above, it could choose the file that takes the path.
fn is_read_alone(query: &ProfileQuery, path: &Path, inherited: Rights) -> bool {
    let allows = |right: Right| {
        query
            .file(right.operation(), path, VnodeType::RegularFile)
            .is_ok()
    };
    inherited
        .iter()
        .all(|right| matches!(right, Right::Ioctl | Right::Connect))
        && allows(Right::Read)
        && !allows(Right::Write)
        && !is_private(path)
}

/// The path of a `literal`, `subpath` or `prefix`, if it is one that a file could have.
pub(super) fn plain_path(filter: &Filter) -> Option<(&Path, PatternKind)> {
    let Filter::Path(pattern) = filter else {
        return None;
    };
    let text = pattern
        .text
        .strip_suffix('/')
        .filter(|text| !text.is_empty())
        .unwrap_or(&pattern.text);
    let is_normal = text == "/"
        || text
            .strip_prefix('/')?
            .split('/')
            .all(|name| !matches!(name, "" | "." | ".."));
    (is_normal && pattern.kind != PatternKind::Regex).then_some((Path::new(text), pattern.kind))
}

/// Every path at which a verdict may change, and whether an allow names it.
fn named_paths(query: &ProfileQuery) -> BTreeMap<&Path, bool> {
    let mut paths = BTreeMap::from([(Path::new("/"), true)]);
    for rule in query.rules() {
        if !Rights::ALL
            .iter()
            .any(|right| governs(rule, right.operation()))
        {
            continue;
        }
        for filter in rule.filters() {
            filter.each_test(&mut |test| {
                if let Some((path, _)) = plain_path(test) {
                    *paths.entry(path).or_default() |= rule.action() == Action::Allow;
                }
            });
        }
    }
    paths
}
