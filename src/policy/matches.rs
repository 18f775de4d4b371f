//! The files that a pattern matches at launch, named one by one where the pattern is not enough.

use std::collections::HashSet;

use super::directory::{MAX_VISITS, children, existing, is_searched};
use super::{AbsPath, Access, Deny, Glob, Grant, Origin, PathSet, Region, Resolved, Scope, Target};
use crate::os::Os;

/// Each costs a rule and, on Linux, perhaps a mount.
const MAX_MATCHES: usize = 200;

/// Landlock has no patterns, so without this such a grant would open nothing.
pub fn grant_present_matches(resolved: &mut Resolved) {
    if resolved.target.os != Os::Linux || !resolved.target.is_host() {
        return;
    }
    let patterns = resolved.grants.iter().filter(|grant| {
        grant.access > Access::Metadata && grant.region.glob.is_some() && !grant.only_new
    });
    for grant in patterns.cloned().collect::<Vec<_>>() {
        let glob = grant.region.glob.as_ref();
        if grant.region.path.is_root() && glob.is_some_and(|glob| glob.as_str().starts_with("**/"))
        {
            resolved.warnings.push(format!(
                "{} grants nothing on Linux, where each launch would have to search the whole disk for it; start it at a directory below /",
                grant.region
            ));
            continue;
        }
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

/// Landlock cannot take one file out of a granted directory, so every `open` would have to be
/// watched for a login in it. With a grant for each entry, the kernel itself refuses that file.
///
/// The directory is granted whole where that would list a denied folder, or take too many rules.
pub fn grant_by_entry(resolved: &mut Resolved) {
    let is_landlock = resolved.target.os == Os::Linux && resolved.target.is_host();
    let mut entries = Vec::new();
    for grant in resolved.grants.iter_mut().filter(|grant| grant.by_entry) {
        let directory = &grant.region.path;
        let is_listable = |deny: &Deny| {
            let path = &deny.region.path;
            !deny.hides
                || match deny.origin {
                    Origin::Credential => !directory.contains(path) || !path.as_path().is_dir(),
                    _ => !PathSet::new(Os::Linux, [&deny.region]).touches(directory),
                }
        };
        let is_plain =
            grant.access == Access::Read && grant.region.is_tree() && !grant.names_credential;
        let found = (is_landlock && is_plain && resolved.denies.iter().all(is_listable))
            .then(|| children(directory))
            .filter(|found| found.len() <= MAX_MATCHES);
        grant.by_entry = false;
        let Some(found) = found else { continue };
        let present = found.into_iter().filter(|(_, kind)| !kind.is_symlink());
        entries.extend(present.map(|(path, _)| Grant {
            region: Region::subpath(path),
            ..grant.clone()
        }));
        (grant.access, grant.by_entry) = (Access::Metadata, true);
    }
    resolved.grants.extend(entries);
}

/// A pattern stops matching once a directory above the file is moved. A deny by name pins those
/// directories, and lets Linux mask the file.
pub fn deny_present_matches(resolved: &mut Resolved) {
    let patterns = resolved
        .denies
        .iter()
        .filter(|deny| deny.origin.is_user() && deny.region.glob.is_some());
    let movable = resolved.grants.iter().filter(|grant| {
        grant.origin.is_user_or_workspace()
            && grant.access == Access::Write
            && grant.region.is_tree()
    });
    let movable = Vec::from_iter(movable.map(|grant| grant.region.path.clone()));
    for deny in patterns.cloned().collect::<Vec<_>>() {
        let base = &deny.region.path;
        let inner = movable
            .iter()
            .map(|tree| if tree.contains(base) { base } else { tree });
        let roots = inner.filter(|root| base.contains(root)).cloned().collect();
        let found = search(
            resolved,
            &deny.region,
            roots,
            "moving a directory can uncover the rest",
        );
        let is_spared = |found: &Region| {
            deny.exception
                .as_ref()
                .is_some_and(|one| one.spares(&found.path))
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
    let leading = PathSet::new(resolved.target.os, &leading_directories(pattern));
    // One root can lie in another.
    let mut searched = HashSet::new();
    let matching = PathSet::new(resolved.target.os, [pattern]);
    let (mut pending, mut found, mut visits) = (roots, Vec::new(), 0);
    while let Some(directory) = pending.pop() {
        if visits > MAX_VISITS || found.len() > MAX_MATCHES {
            pending.push(directory);
            break;
        } else if !searched.insert(directory.clone()) {
            continue;
        }
        for (path, kind) in children(&directory) {
            visits += 1;
            if matching.holds(&path) {
                found.extend((!kind.is_symlink()).then_some(path));
            } else if is_searched(&path, kind) && leading.holds(&path) {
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

/// The directories below which `pattern` can have a match.
fn leading_directories(pattern: &Region) -> Vec<Region> {
    let names = Vec::from_iter(pattern.glob.iter().flat_map(Glob::names));
    let up_to = |count: usize, scope| match count {
        0 => Region::new(pattern.path.clone(), scope),
        _ => Region::glob(pattern.path.clone(), &names[..count].join("/"), scope),
    };
    let regions = (1..names.len()).map(|count| match names[count - 1] {
        "**" => up_to(count - 1, Scope::Subpath),
        _ => up_to(count, Scope::Literal),
    });
    regions.collect()
}
