//! The grants, denies, sockets and copies that a section's paths stand for.

use super::Resolver;
use crate::policy::directory::symlinks_in;
use crate::policy::{
    AbsPath, Access, Deny, Document, Entry, Exception, FileKind, FirstCopy, Grant, Origin, PathSet,
    PolicyError, Region, Resolved, ResolvedPath, Scope, Target, default_path, deny_spelling,
    is_path, matches,
};
use crate::state;

impl Resolver<'_> {
    pub(super) fn apply_paths(
        &mut self,
        section: &Document,
        origin: &Origin,
    ) -> Result<(), PolicyError> {
        for (entries, access) in [
            (&section.metadata, Access::Metadata),
            (&section.read, Access::Read),
            (&section.write, Access::Write),
        ] {
            for entry in entries {
                self.grant(entry, access, origin)?;
            }
        }
        for name in &section.temp_caches {
            self.grant_temp_cache(name, origin);
        }
        for (entries, hides) in [(&section.deny, true), (&section.deny_write, false)] {
            for entry in entries {
                self.deny(entry, hides, origin)?;
            }
        }
        for written in section.unprotect.iter().filter(|name| is_path(name)) {
            let path = self.stored_path(written, &self.place(written)?);
            self.unprotected_paths.push(path);
        }
        let mut paths = Vec::new();
        for socket in &section.network.sockets {
            if socket.contains('*') {
                self.resolved.warnings.push(format!(
                    "the `*` in the socket {socket} is no wildcard; name the directory that holds the sockets"
                ));
            }
            let followed = self.resolved.target.follow(&self.place(socket)?);
            paths.push((socket.clone(), followed.clone()));
            self.resolved.network.sockets.push(followed);
        }
        for copy in &section.copy {
            let (from, to) = (self.place(&copy.from)?, self.place(&copy.to)?);
            let target = &self.resolved.target;
            paths.push((copy.from.clone(), target.follow(&from)));
            paths.push((copy.to.clone(), target.follow_to_link(&to)));
            self.resolved.copies.push(FirstCopy {
                from,
                to,
                why: copy.why.clone(),
            });
        }
        if matches!(origin, Origin::PolicyFile(_)) {
            self.stored_paths.extend(paths);
        }
        Ok(())
    }

    fn grant_temp_cache(&mut self, name: &str, origin: &Origin) {
        let path = state::caches(&self.resolved.target).join(name);
        let entry = Entry {
            create: true,
            ..Entry::new(path.as_str()).because("a cache that is linked into TMPDIR")
        };
        self.grant_path(&entry, path.as_str(), Access::Write, origin);
        self.resolved.temp_caches.insert(path);
    }

    fn deny(&mut self, entry: &Entry, hides: bool, origin: &Origin) -> Result<(), PolicyError> {
        let Resolved {
            target,
            denies,
            warnings,
            ..
        } = &mut self.resolved;
        let why = entry.why.as_deref().unwrap_or("denied");
        for written in entry.paths(target)? {
            warnings.extend(deny_spelling::check(entry, &written)?);
            for path in deny_spelling::paths(written, target) {
                let (region, links) = entry.region(target, &path, true);
                let spared = matches::exceptions(&region, &entry.except, target);
                denies.extend(
                    deny_spelling::regions(region)
                        .into_iter()
                        .map(|region| Deny {
                            hides,
                            seems_absent: entry.absent,
                            exception: (!spared.is_empty())
                                .then(|| Exception::Regions(spared.clone())),
                            links: links.clone(),
                            ..Deny::new(region, origin.clone(), why)
                        }),
                );
            }
        }
        Ok(())
    }

    pub fn grant(
        &mut self,
        entry: &Entry,
        access: Access,
        origin: &Origin,
    ) -> Result<(), PolicyError> {
        for path in entry.paths(&self.resolved.target)? {
            self.grant_path(entry, &path, access, origin);
        }
        Ok(())
    }

    /// Grants `path`, which is absolute, on the terms of `entry`.
    pub fn grant_path(&mut self, entry: &Entry, path: &str, access: Access, origin: &Origin) {
        let Resolved {
            target,
            grants,
            warnings,
            ..
        } = &mut self.resolved;
        let (region, links) = entry.region(target, path, access != Access::Metadata);
        let why = entry.why.as_deref().unwrap_or("granted");
        let first = Grant {
            entry: entry.label(),
            named: AbsPath::from_text(path),
            links,
            tools: entry.tools.clone(),
            evidence: entry.evidence,
            only_new: entry.only_new,
            by_entry: entry.by_entry,
            create: (entry.create.then_some(FileKind::Directory))
                .or(entry.touch.then_some(FileKind::File)),
            ..Grant::new(region, access, origin.clone(), why)
        };
        let linked = match entry.follow_links {
            true => linked_grants(&first, target),
            false => Vec::new(),
        };
        // The user's own entry means what it says. A variable or a link may be a mistake.
        let is_variable = entry.path.starts_with("${")
            && !entry.path.starts_with("${HOME}")
            && default_path(&entry.path).is_none_or(|path| path != "~");
        let is_explicit = origin.is_user() && !is_variable || *origin == Origin::Baseline;
        let linked = linked.into_iter().map(|grant| (grant, false));
        for (grant, is_explicit) in [(first, is_explicit)].into_iter().chain(linked) {
            if !is_explicit
                && access != Access::Metadata
                && holds_home(&grant.region, is_variable, target)
            {
                warnings.push(format!(
                    "{origin}: {} is not granted, since it leads to {}, which holds the whole home directory",
                    grant.entry, grant.region.path
                ));
            } else {
                grants.push(grant);
            }
        }
    }

    pub(super) fn grant_workspace(&mut self) {
        let target = &self.resolved.target;
        let ResolvedPath { path, links } = target.follow(target.workspace.as_str());
        let grant = Grant::new(
            Region::subpath(path),
            Access::Write,
            Origin::Workspace,
            "the files to work on",
        );
        self.resolved.grants.push(Grant { links, ..grant });
    }

    pub fn place(&self, written: &str) -> Result<String, PolicyError> {
        let placed = self.resolved.target.place(written);
        placed.map_err(|name| PolicyError::unset(written, name))
    }
}

/// A grant like `directory` for what each symlink in it leads to, outside it.
fn linked_grants(directory: &Grant, target: &Target) -> Vec<Grant> {
    let top = &directory.region.path;
    if !target.is_host() || top.contains(&target.real_home()) {
        return Vec::new();
    }
    let grants = symlinks_in(top).into_iter().filter_map(|link| {
        let ResolvedPath { path, links } = target.follow(link.as_str());
        (!top.contains(&path) && path.as_path().exists()).then(|| Grant {
            region: Region::subpath(path),
            named: link,
            links: [&directory.links, &links[..]].concat(),
            ..directory.clone()
        })
    });
    grants.collect()
}

/// Whether `region` holds the whole home directory. A recursive glob counts as all of its
/// directory if a variable chose that directory.
fn holds_home(region: &Region, is_variable: bool, target: &Target) -> bool {
    let home = target.real_home();
    let region = match &region.glob {
        Some(glob) if is_variable && glob.is_recursive() => &Region::subpath(region.path.clone()),
        _ => region,
    };
    region.path.depth() <= home.depth()
        && region.scope != Scope::Literal
        && PathSet::new(target.os, [region]).holds(&home)
}
