//! Finding where a program is installed, so that it can be read and nothing around it.

use std::collections::BTreeSet;

use super::catalogue::CATALOGUE;
use super::{
    AbsPath, Access, Grant, Origin, PathSet, Region, Resolved, ResolvedPath, Scope, Target,
};
use crate::executable::Shebang;

/// Interpreters of interpreters: the kernel itself stops at four.
const MAX_INTERPRETERS: usize = 4;

impl Resolved {
    /// Grants reading on the installs of `programs`: names on `PATH`, or absolute paths.
    /// For another OS than the host's there is nothing to look at.
    pub(super) fn grant_installs<'a>(&mut self, programs: impl IntoIterator<Item = &'a str>) {
        if !self.target.is_host() {
            return;
        }
        let mut finder = Finder {
            homes: [
                Some(self.target.real_home()),
                self.target.other_home.clone(),
            ],
            readable: self.granted(Access::Read),
            writable: self.granted(Access::Write),
            target: &self.target,
            grants: Vec::new(),
        };
        for program in programs {
            finder.follow(program, program.rsplit('/').next().unwrap_or(program), 0);
        }
        self.grants.extend(finder.grants);
    }

    /// libc's search for a command ends at the first directory that answers EPERM.
    pub(super) fn grant_search_path(&mut self) {
        let readable = self.granted(Access::Read);
        let mut seen = BTreeSet::new();
        for directory in self.target.search_path() {
            let ResolvedPath { path, links } = self.target.follow(directory);
            if !path.as_path().is_dir() || !seen.insert(directory) {
                continue;
            }
            let why =
                "the search for a command ends at a directory of PATH that it may not look at";
            let grant = |region| Grant::new(region, Access::Metadata, Origin::Runtime, why);
            let is_readable = readable.holds(&path);
            if !is_readable || !links.is_empty() {
                self.grants.push(Grant {
                    links,
                    ..grant(Region::new(path.clone(), Scope::Literal))
                });
            }
            if !is_readable {
                self.grants
                    .push(grant(Region::glob(path, "*", Scope::Literal)));
            }
        }
    }
}

struct Finder<'a> {
    target: &'a Target,
    homes: [Option<AbsPath>; 2],
    readable: PathSet,
    writable: PathSet,
    grants: Vec<Grant>,
}

impl Finder<'_> {
    /// Grants the install of `program`, then that of its interpreter.
    fn follow(&mut self, program: &str, wanted_by: &str, depth: usize) {
        let Some(ResolvedPath { path, links }) = self.find(program) else {
            return;
        };
        // A link or script that the sandbox can write must not choose what the next run may read.
        if links.iter().any(|link| self.writable.holds(link)) {
            return;
        }
        let origin = Origin::Install(wanted_by.to_owned());
        let region = Region::subpath(self.root_of(&path));
        if !self.is_readable(&path) {
            let grant = Grant::new(
                region,
                Access::Read,
                origin,
                format!("where {} is installed", path.name()),
            );
            self.grants.push(Grant { links, ..grant });
        } else if !links.iter().all(|link| self.is_readable(link)) {
            let grant = Grant::new(
                Region::new(path.clone(), Scope::Literal),
                Access::Metadata,
                origin,
                "reached through symlinks",
            );
            self.grants.push(Grant { links, ..grant });
        }
        let trusted = !self.writable.holds(&path);
        for interpreter in interpreters(&path)
            .iter()
            .filter(|_| depth < MAX_INTERPRETERS)
        {
            if trusted || !interpreter.contains('/') {
                self.follow(interpreter, wanted_by, depth + 1);
            }
        }
    }

    fn is_readable(&self, path: &AbsPath) -> bool {
        let holds = |grant: &Grant| grant.access >= Access::Read && grant.region.holds(path);
        self.readable.holds(path) || self.grants.iter().any(holds)
    }

    fn find(&self, program: &str) -> Option<ResolvedPath> {
        Some(self.target.follow(&self.target.find_program(program)?))
    }

    /// The directory that holds a program and what it loads, or else the program alone.
    fn root_of(&self, program: &AbsPath) -> AbsPath {
        let is_bundle = |path: &AbsPath| {
            path.name() == "node_modules"
                || path.name().ends_with(".app")
                || path.name().ends_with(".framework")
        };
        let in_opt = |path: &AbsPath| path.depth() == 2 && path.as_str().starts_with("/opt/");
        let prefix = || {
            let directory = program.parent()?;
            let prefix = directory.parent()?;
            match directory.name() {
                "shims" => Some(prefix),
                // A checkout with a bin folder is someone's project, not an install.
                "bin" | "sbin" => {
                    Some(prefix).filter(|prefix| !prefix.join(".git").as_path().exists())
                }
                _ => program.ancestors().find(in_opt),
            }
        };
        let root = program.ancestors().filter(is_bundle).last().or_else(prefix);
        root.filter(|root| !self.is_shared(root))
            .unwrap_or_else(|| program.clone())
    }

    fn is_shared(&self, directory: &AbsPath) -> bool {
        let mut homes = self.homes.iter().flatten();
        homes.any(|home| {
            directory.contains(home)
                || CATALOGUE
                    .places
                    .is_shared(&directory.with_tilde(Some(home)))
        })
    }
}

/// What a script's `#!` line starts: the interpreter, and for `env` the command that it looks up.
fn interpreters(script: &AbsPath) -> Vec<String> {
    let lines = Shebang::of(script.as_path()).into_iter();
    let programs = lines.flat_map(|line| [Some(line.interpreter), line.env_command]);
    let names = programs.flatten().map(|name| name.display().to_string());
    names.collect()
}
