//! What the user's own files and flags say, for templates to look at before those are applied.

use std::collections::{BTreeSet, HashSet};

use super::{AbsPath, Document, Entry, PathSet, Policy, Region, Target, is_path};
use crate::os::Os;

pub struct Given {
    /// The workspace, and the user's write grants.
    pub writable: PathSet,
    /// The variables that the user passes.
    pub passed: BTreeSet<String>,
    /// The groups whose protection the user lifts.
    pub unprotected: BTreeSet<String>,
    /// The single paths whose protection the user lifts.
    pub unprotected_paths: PathSet,
    denied: PathSet,
    named: HashSet<AbsPath>,
}

impl Policy {
    /// The variables that the user's own files and flags pass.
    pub(super) fn passed(&self, os: Os) -> impl Iterator<Item = &String> {
        self.sections(os).flat_map(|section| &section.env.pass)
    }
}

impl Given {
    /// An entry that cannot be placed is skipped here, and is an error once it is applied.
    pub fn new(policy: &Policy, target: &Target) -> Given {
        let sections = || policy.sections(target.os);
        let regions = |list: fn(&Document) -> &Vec<Entry>| {
            let of_entry = |entry: &Entry| {
                let paths = entry.paths(target).unwrap_or_default();
                Vec::from_iter(paths.iter().map(|path| entry.region(target, path, true).0))
            };
            Vec::from_iter(sections().flat_map(list).flat_map(of_entry))
        };
        let (read, mut write) = (regions(|one| &one.read), regions(|one| &one.write));
        let named = read.iter().chain(&write).map(|region| region.path.clone());
        let named = named.collect();
        write.push(Region::subpath(target.real_workspace()));
        let (paths, groups): (BTreeSet<_>, _) = sections()
            .flat_map(|section| section.unprotect.clone())
            .partition(|name| is_path(name));
        let paths = paths
            .iter()
            .filter_map(|written| target.place(written).ok());
        let paths = Vec::from_iter(paths.map(|path| Region::subpath(target.follow(&path).path)));
        Given {
            writable: PathSet::new(target.os, &write),
            passed: policy.passed(target.os).cloned().collect(),
            unprotected: groups,
            unprotected_paths: PathSet::new(target.os, &paths),
            denied: PathSet::new(target.os, &regions(|one| &one.deny)),
            named,
        }
    }

    /// Whether a grant names this very file.
    pub fn names(&self, file: &AbsPath) -> bool {
        self.named.contains(file)
    }

    pub fn denies(&self, file: &AbsPath) -> bool {
        self.denied.holds(file)
    }
}
