//! The files that a pattern matches at launch, named one by one where the pattern is not enough.

use std::fs;

use super::{
    AbsPath, Access, Deny, Exception, Glob, Grant, Origin, PathSet, Region, Resolved, Scope, Target,
};
use crate::os::Os;

/// Each costs a rule and, on Linux, perhaps a mount.
const MAX_MATCHES: usize = 200;
const MAX_VISITS: usize = 200_000;
const LINK_DEPTH: usize = 3;

/// Landlock has no patterns, so without this such a grant would open nothing.
pub fn grant_present_matches(resolved: &mut Resolved) {
    if resolved.target.os != Os::Linux || !resolved.target.is_host() {
        return;
    }
    let patterns = resolved.grants.iter().filter(|grant| {
        grant.access > Access::Metadata && grant.region.glob.is_some() && !grant.only_new
    });
    for grant in patterns.cloned().collect::<Vec<_>>() {
        let found = search(
            resolved,
            &grant.region,
            vec![grant.region.path.clone()],
            "the rest stay closed",
        );
        resolved.grants.extend(found.map(|region| Grant {
            region,
            ..grant.clone()
        }));
    }
}

/// A pattern stops matching once a directory above the file is moved. A deny by name pins those
/// directories, and lets Linux mask the file.
pub fn deny_present_matches(resolved: &mut Resolved) {
    let patterns = resolved
        .denies
        .iter()
        .filter(|deny| deny.origin.is_user() && deny.region.glob.is_some());
    for deny in patterns.cloned().collect::<Vec<_>>() {
        let base = &deny.region.path;
        let is_given = |grant: &&Grant| grant.origin.is_user() || grant.origin == Origin::Workspace;
        let movable = resolved
            .grants
            .iter()
            .filter(is_given)
            .filter(|grant| grant.access == Access::Write && grant.region.is_tree());
        let inner = movable.map(|grant| {
            if grant.region.path.contains(base) {
                base
            } else {
                &grant.region.path
            }
        });
        let roots = inner.filter(|root| base.contains(root)).cloned().collect();
        let found = search(
            resolved,
            &deny.region,
            roots,
            "moving a directory can uncover the rest",
        );
        let is_spared = |found: &Region| match &deny.exception {
            Some(Exception::Regions(spared)) => spared.iter().any(|one| one.holds(&found.path)),
            _ => false,
        };
        resolved
            .denies
            .extend(found.filter(|found| !is_spared(found)).map(|region| {
                Deny {
                    exception: deny
                        .exception
                        .clone()
                        .filter(|_| region.path.as_path().is_dir()),
                    region,
                    ..deny.clone()
                }
            }));
    }
}

/// What the patterns `except` spare of a deny. Linux masks a denied directory whole, and can show
/// again only what is named.
pub fn exceptions(denied: &Region, except: &[String], target: &Target) -> Vec<Region> {
    let mut spared = Vec::from_iter(
        except
            .iter()
            .map(|glob| Region::glob(denied.path.clone(), glob, Scope::Subpath)),
    );
    if target.os == Os::Linux && target.is_host() && denied.glob.is_none() {
        let present = spared.iter().flat_map(existing).take(MAX_MATCHES);
        spared.extend(Vec::from_iter(present.map(Region::subpath)));
    }
    spared
}

/// The matches below `roots`. Past a limit it stops, and warns that then `consequence`.
fn search(
    resolved: &mut Resolved,
    pattern: &Region,
    roots: Vec<AbsPath>,
    consequence: &str,
) -> impl Iterator<Item = Region> + use<> {
    let deepest = match &pattern.glob {
        Some(glob) if !glob.is_recursive() => pattern.path.depth() + glob.names().count(),
        _ => usize::MAX,
    };
    let matching = PathSet::new(resolved.target.os, [pattern]);
    let (mut pending, mut found, mut visits) = (roots, Vec::new(), 0);
    while let Some(directory) = pending.pop() {
        if visits > MAX_VISITS || found.len() > MAX_MATCHES {
            pending.push(directory);
            break;
        }
        for (path, kind) in children(&directory) {
            visits += 1;
            if matching.holds(&path) {
                found.extend((!kind.is_symlink()).then_some(path));
            } else if is_searched(&path, kind) && path.depth() < deepest {
                pending.push(path);
            }
        }
    }
    if !pending.is_empty() || found.len() > MAX_MATCHES {
        resolved.warnings.push(format!("{pattern} has too many files to name each, so {consequence}; name their directory instead"));
    }
    let scope = pattern.scope;
    found
        .into_iter()
        .take(MAX_MATCHES)
        .map(move |path| Region::new(path, scope))
}

/// The paths that a pattern without `**` matches now, through any symlinks, as a shell finds them.
pub fn existing(pattern: &Region) -> Vec<AbsPath> {
    let mut found = vec![pattern.path.clone()];
    for name in pattern.glob.iter().flat_map(Glob::names) {
        let step = |directory: &AbsPath| {
            if !name.contains('*') {
                return vec![directory.join(name)];
            }
            let paths = children(directory).into_iter().map(|(path, _)| path);
            Vec::from_iter(paths.filter(|path| Glob::new(name).matches_name(path.name())))
        };
        found = found.iter().flat_map(step).take(MAX_VISITS).collect();
    }
    found.retain(|path| path.as_path().exists());
    found
}

/// The symlinks in `directory`, down to the depth at which dotfile managers put them.
pub fn symlinks_in(directory: &AbsPath) -> Vec<AbsPath> {
    let (mut pending, mut links) = (vec![directory.clone()], Vec::new());
    while let Some(next) = pending.pop() {
        for (path, kind) in children(&next) {
            if kind.is_symlink() {
                links.push(path);
            } else if is_searched(&path, kind) && path.depth() < directory.depth() + LINK_DEPTH {
                pending.push(path);
            }
        }
    }
    links
}

fn is_searched(path: &AbsPath, kind: fs::FileType) -> bool {
    kind.is_dir() && !matches!(path.name(), ".git" | "node_modules")
}

/// What is in a directory, sorted. Names that are not UTF-8 cannot be written in a profile.
pub fn children(directory: &AbsPath) -> Vec<(AbsPath, fs::FileType)> {
    let entries = fs::read_dir(directory).into_iter().flatten().flatten();
    let described = entries.filter_map(|entry| {
        Some((
            directory.join(entry.file_name().to_str()?),
            entry.file_type().ok()?,
        ))
    });
    let mut found: Vec<_> = described.collect();
    found.sort_by(|a, b| a.0.cmp(&b.0));
    found
}
