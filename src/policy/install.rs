//! Finding where a program is installed, so that it can be read and nothing around it.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use super::catalogue::CATALOGUE;
use super::{
    AbsPath, Access, Grant, Origin, PathSet, Region, Resolved, ResolvedPath, Scope, Target,
    children,
};
use crate::executable::{Libraries, Shebang, wrapped_by};

/// An interpreter can be a script too. The kernel follows four of those, and wrappers count alike.
const MAX_INTERPRETERS: usize = 4;
/// Several times what a browser or a video encoder loads.
const MAX_LIBRARIES: usize = 1000;
/// How a path in a Mach-O or ELF file names that file's own directory.
const OWN_DIRECTORY: [&str; 3] = ["@loader_path", "$ORIGIN", "${ORIGIN}"];

/// How much of the folder above a program's `bin` is taken for its install.
#[derive(Clone, Copy, PartialEq)]
pub enum Extent {
    Whole,
    /// `bin`, `lib`, `share` and the like.
    UsualParts,
}

impl Resolved {
    /// The further grants that open the installs of `programs`: names on `PATH`, or absolute paths.
    /// For another OS than the host's there is nothing to look at.
    pub(crate) fn install_grants<'a>(
        &self,
        programs: impl IntoIterator<Item = &'a String>,
        extent: Extent,
    ) -> Vec<Grant> {
        let mut programs = programs.into_iter().peekable();
        if !self.target.is_host() || programs.peek().is_none() {
            return Vec::new();
        }
        let baseline = self
            .grants
            .iter()
            .filter(|grant| grant.origin == Origin::Baseline);
        let mut finder = Finder {
            homes: [
                Some(self.target.real_home()),
                self.target.other_home.clone(),
            ],
            readable: self.granted(Access::Read),
            writable: self.granted(Access::Write),
            target: &self.target,
            in_baseline: PathSet::new(self.target.os, baseline.map(|grant| &grant.region)),
            extent,
            grants: Vec::new(),
        };
        for program in programs {
            let name = program.rsplit('/').next().unwrap_or(program);
            finder.grant_program(program, name, 0);
        }
        finder.grants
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
    in_baseline: PathSet,
    extent: Extent,
    grants: Vec<Grant>,
}

impl Finder<'_> {
    /// Grants the install of `program`, then those of its interpreter and of what it wraps.
    fn grant_program(&mut self, program: &str, wanted_by: &str, depth: usize) {
        // A script that settings give to an interpreter need not be executable.
        let may_be_script = depth == 0 && self.extent == Extent::UsualParts;
        let script = || {
            let is_script =
                may_be_script && program.starts_with('/') && Path::new(program).is_file();
            is_script.then(|| self.target.follow(program))
        };
        let Some(ResolvedPath { path, links }) = self.find(program).or_else(script) else {
            return;
        };
        // A link or script that the sandbox can write must not choose what the next run may read.
        if links.iter().any(|link| self.writable.holds(link)) {
            return;
        }
        let origin = Origin::Install(wanted_by.to_owned());
        if !self.is_readable(&path) {
            let why = format!("where {} is installed", path.name());
            for part in self.install_of(&path) {
                let grant = Grant::new(Region::subpath(part), Access::Read, origin.clone(), &why);
                self.grants.push(Grant {
                    links: links.clone(),
                    ..grant
                });
            }
        }
        self.grant_links(&path, links, &origin);
        let trusted = !self.writable.holds(&path);
        if trusted && !self.in_baseline.holds(&path) {
            self.grant_libraries(&path, &origin);
        }
        if depth == MAX_INTERPRETERS {
            return;
        }
        let (line, home) = (Shebang::of(path.as_path()), self.target.home.as_path());
        let mut next = line.as_ref().map_or(Vec::new(), interpreters);
        match (trusted, self.extent) {
            (true, _) => next.extend(wrapped_by(path.as_path(), line.as_ref(), home)),
            // A script of the project's, given as the command, still needs its interpreter.
            (false, Extent::Whole) => next.retain(|interpreter| !interpreter.contains('/')),
            (false, Extent::UsualParts) => next.clear(),
        }
        for program in next {
            self.grant_program(&program, wanted_by, depth + 1);
        }
    }

    /// Lets the symlinks that lead to `path` be read, unless they can be already.
    fn grant_links(&mut self, path: &AbsPath, links: Vec<AbsPath>, origin: &Origin) {
        let is_known = |link: &AbsPath| self.grants.iter().any(|grant| grant.links.contains(link));
        if !links
            .iter()
            .all(|link| self.is_readable(link) || is_known(link))
        {
            let region = Region::new(path.clone(), Scope::Literal);
            let grant = Grant::new(
                region,
                Access::Metadata,
                origin.clone(),
                "reached through symlinks",
            );
            self.grants.push(Grant { links, ..grant });
        }
    }

    /// Grants each library that `program` loads, at any depth, and no file that is not one.
    fn grant_libraries(&mut self, program: &AbsPath, origin: &Origin) {
        let mut pending = Vec::from_iter(
            Libraries::of(program.as_path()).map(|named| (program.clone(), named, Vec::new())),
        );
        let (mut seen, mut is_file) = (BTreeSet::new(), HashMap::new());
        while let Some((file, named, mut run_paths)) = pending.pop() {
            let expand = |path: &str| {
                let own = OWN_DIRECTORY
                    .iter()
                    .find_map(|name| Some((&file, path.strip_prefix(name)?)));
                match own.or(path
                    .strip_prefix("@executable_path")
                    .map(|rest| (program, rest)))
                {
                    Some((file, rest)) => format!("{}{rest}", file.join("..")),
                    None => path.to_owned(),
                }
            };
            run_paths.splice(..0, named.run_paths.iter().map(|path| expand(path)));
            for name in &named.needed {
                let searched = name
                    .strip_prefix("@rpath/")
                    .or(Some(name.as_str()).filter(|name| !name.contains('/')));
                let candidates = match searched {
                    Some(name) => {
                        Vec::from_iter(run_paths.iter().map(|path| format!("{path}/{name}")))
                    }
                    None => vec![expand(name)],
                };
                // Each library looks for the C library in the same directories.
                let is_there = |path: &&String| {
                    let look = || path.starts_with('/') && Path::new(path).is_file();
                    *is_file.entry(path.to_string()).or_insert_with(look)
                };
                let Some(found) = candidates.iter().find(is_there) else {
                    continue;
                };
                let followed = self.target.follow(found);
                let is_chosen_inside = followed.steps().any(|step| self.writable.holds(step));
                let ResolvedPath { path, links } = followed;
                if is_chosen_inside || seen.len() >= MAX_LIBRARIES || !seen.insert(found.clone()) {
                    continue;
                }
                let Some(named) = Libraries::of(path.as_path()) else {
                    continue;
                };
                if !self.is_readable(&path) {
                    let (region, why) = (Region::subpath(path.clone()), "a library that it loads");
                    self.grants
                        .push(Grant::new(region, Access::Read, origin.clone(), why));
                }
                self.grant_links(&path, links, origin);
                if !self.in_baseline.holds(&path) {
                    pending.push((path, named, run_paths.clone()));
                }
            }
        }
    }

    /// A hidden directory such as `~/.tool` is the program's home too, with its logins and history.
    /// There only the usual parts are granted, whatever the [`Extent`].
    fn install_of(&self, program: &AbsPath) -> Vec<AbsPath> {
        let root = self.root_of(program);
        let in_home = self
            .homes
            .iter()
            .flatten()
            .find_map(|home| home.way_to(&root));
        let is_hidden =
            in_home.is_some_and(|way| way.starts_with('.') || way.starts_with("Library/"));
        let places = &CATALOGUE.places;
        let is_in = |names: &[String], part: &AbsPath| names.iter().any(|name| name == part.name());
        let is_prefix = root.depth() + 2 == program.depth()
            && !is_bundle(&root)
            && is_in(&places.in_install, &program.join(".."));
        let is_home = || is_hidden && self.is_shared(&root.join(".."));
        if !is_prefix || (self.extent == Extent::Whole && !is_home()) {
            return vec![root];
        }
        let parts = children(&root).into_iter();
        let parts =
            parts.filter(|(part, kind)| !kind.is_symlink() && is_in(&places.in_install, part));
        let parts = Vec::from_iter(parts.map(|(part, _)| part));
        let is_install = parts.iter().any(|part| is_in(&places.marks_install, part));
        match self.extent == Extent::Whole || is_install {
            true => parts,
            false => vec![program.clone()],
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

fn is_bundle(path: &AbsPath) -> bool {
    let name = path.name();
    // pnpm keeps a package's dependencies beside it, in `.pnpm` or in its store's `v11/links`.
    let is_version = |name: &str| {
        name.strip_prefix('v')
            .is_some_and(|n| n.parse::<u8>().is_ok())
    };
    matches!(name, "node_modules" | ".pnpm")
        || name == "links" && is_version(path.join("..").name())
        || name.ends_with(".app")
        || name.ends_with(".framework")
}

/// What a script's `#!` line starts: the interpreter, and for `env` the command that it looks up.
fn interpreters(line: &Shebang) -> Vec<String> {
    let programs = [&line.interpreter].into_iter().chain(&line.env_command);
    programs.map(|name| name.display().to_string()).collect()
}
