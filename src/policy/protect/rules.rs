//! The denies of the protected groups.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::path::Path;
use std::sync::Arc;

use super::is_device;
use crate::policy::catalogue::{Group, ProtectedGlob};
use crate::policy::directory::children;
use crate::policy::{
    AbsPath, Deny, Exception, Glob, Origin, PathSet, Region, ResolvedPath, Scope, Target,
};

/// How much of a rule's text the directories of one set of patterns may take.
const MAX_DIRECTORY_BYTES: usize = 6 * 1024;

pub struct DenyBuilder<'a> {
    pub denies: Vec<Deny>,
    target: &'a Target,
    writable: PathSet,
    seen: HashSet<Region>,
    /// The names in each directory that patterns cover.
    listings: HashMap<AbsPath, HashSet<String>>,
}

impl<'a> DenyBuilder<'a> {
    pub fn new(target: &'a Target, writable: PathSet) -> DenyBuilder<'a> {
        DenyBuilder {
            denies: Vec::new(),
            target,
            writable,
            seen: HashSet::new(),
            listings: HashMap::new(),
        }
    }

    /// Protects `names` in each of `directories`. The first `named` get a rule for each name, and
    /// the rest share patterns, so that the profile does not grow with the product of the two.
    pub fn names(
        &mut self,
        group: &'static Group,
        names: &[String],
        directories: &[AbsPath],
        named: usize,
    ) {
        let (first, rest) = directories.split_at(named.min(directories.len()));
        for directory in first {
            names
                .iter()
                .for_each(|name| self.name(group, directory, name));
        }
        let parents = names
            .iter()
            .flat_map(|name| Path::new(name).ancestors().skip(1));
        let parents = parents
            .filter_map(Path::to_str)
            .filter(|name| !name.is_empty());
        let mut patterns = Vec::from_iter(parents.map(|parent| (parent, Scope::Literal)));
        patterns.extend(names.iter().map(|name| (name.as_str(), Scope::Subpath)));
        patterns.sort();
        patterns.dedup();
        self.patterns(group, &patterns, rest);
        // A pattern does not follow a symlink.
        for directory in rest.iter().filter(|_| !names.is_empty()) {
            let listing = self.listings.entry(directory.clone()).or_insert_with(|| {
                HashSet::from_iter(
                    children(directory)
                        .iter()
                        .map(|(path, _)| path.name().to_owned()),
                )
            });
            let is_present = |name: &&String| {
                name.split('/')
                    .next()
                    .is_some_and(|first| listing.contains(first))
            };
            for name in Vec::from_iter(names.iter().filter(is_present)) {
                let ResolvedPath { path, links } =
                    self.target.follow(directory.join(name).as_str());
                if !links.is_empty() {
                    self.deny(group, Region::subpath(path), links, None);
                }
            }
        }
    }

    fn name(&mut self, group: &'static Group, directory: &AbsPath, name: &str) {
        let is_absent =
            |parent: &&String| directory.join(parent).as_path().symlink_metadata().is_err();
        let mut parents = group
            .can_make
            .iter()
            .filter(|parent| Path::new(name).starts_with(parent));
        let Some(parent) = parents.find(is_absent) else {
            return self.path(group, directory.join(name).as_path());
        };
        // A plain deny would keep `parent` from being made. That of a glob pins only `directory`.
        self.deny(
            group,
            Region::glob(directory.clone(), name, Scope::Subpath),
            Vec::new(),
            None,
        );
        let parent = Region::glob(directory.clone(), parent, Scope::Literal);
        self.deny(group, parent, Vec::new(), Some(Exception::Directories));
    }

    /// Protects each of `patterns` in each of `directories`, with a rule for each batch of one depth.
    pub fn patterns(
        &mut self,
        group: &'static Group,
        patterns: &[(&str, Scope)],
        directories: &[AbsPath],
    ) {
        let mut by_depth: BTreeMap<usize, Vec<AbsPath>> = BTreeMap::new();
        for directory in directories
            .iter()
            .filter(|one| !patterns.is_empty() && self.writable.touches(one))
        {
            by_depth
                .entry(directory.depth())
                .or_default()
                .push(directory.clone());
        }
        let batches = by_depth.values().flat_map(|all| {
            let longest = all.iter().map(|one| one.as_str().len()).max().unwrap_or(1);
            all.chunks((MAX_DIRECTORY_BYTES / longest).max(1))
        });
        for directories in batches {
            let holds_all = |base: &AbsPath| directories.iter().all(|one| base.contains(one));
            let base = directories[0]
                .ancestors()
                .find(holds_all)
                .unwrap_or_else(AbsPath::root);
            let way = "*/".repeat(directories[0].depth() - base.depth());
            // Like symlinks on the way, the directories must stay where they are.
            let mut links = directories.to_vec();
            let directories = Arc::from(directories);
            for (pattern, scope) in patterns {
                let region = Region::glob(base.clone(), &format!("{way}{pattern}"), *scope);
                let exception = Exception::Outside(Arc::clone(&directories));
                self.push(group, region, std::mem::take(&mut links), Some(exception));
            }
        }
    }

    /// Protects a glob below `directory`, less what it and `spared` leave out.
    pub fn glob(
        &mut self,
        group: &'static Group,
        directory: &AbsPath,
        one: &ProtectedGlob,
        mut spared: Vec<Region>,
    ) {
        let below = |glob: &Glob, scope| Region::glob(directory.clone(), glob.as_str(), scope);
        spared.extend(one.except.iter().map(|glob| below(glob, Scope::Literal)));
        let mut exceptions =
            Vec::from_iter(one.except_directories.then_some(Exception::Directories));
        exceptions.extend((!spared.is_empty()).then_some(Exception::Regions(spared)));
        let exception = (!exceptions.is_empty()).then_some(Exception::Several(exceptions));
        self.deny(group, below(&one.glob, one.scope), Vec::new(), exception);
    }

    /// Protects where `path` leads, and all below that.
    pub fn path(&mut self, group: &'static Group, path: &Path) {
        let ResolvedPath { path, links } = self.target.follow(&path.to_string_lossy());
        if !is_device(&path) {
            self.deny(group, Region::subpath(path), links, None);
        }
    }

    /// Protects a file, or a symlink and not what it leads to.
    pub fn entry(&mut self, group: &'static Group, path: &AbsPath) {
        let ResolvedPath { path, links } = self.target.follow_to_link(path.as_str());
        self.deny(group, Region::new(path, Scope::Literal), links, None);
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
            self.push(group, region, links, exception);
        }
    }

    fn push(
        &mut self,
        group: &'static Group,
        region: Region,
        links: Vec<AbsPath>,
        exception: Option<Exception>,
    ) {
        self.denies.push(Deny {
            links,
            exception,
            ..Deny::new(region, Origin::Protected(&group.name), &group.why)
        });
    }
}
