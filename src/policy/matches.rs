//! A denied pattern stops matching once a directory above the file is moved. So the files that
//! match at launch are denied by name too, which pins their directories and lets Linux mask them.

use std::fs;

use super::{AbsPath, Access, Deny, Reach, Region, Resolved};

/// Each costs a rule and, on Linux, a mount.
const MAX_MATCHES: usize = 200;
const MAX_VISITS: usize = 200_000;

pub fn deny_present_matches(resolved: &mut Resolved) {
    let patterns = resolved
        .denies
        .iter()
        .filter(|deny| deny.origin.is_user() && deny.region.glob.is_some());
    for deny in patterns.cloned().collect::<Vec<_>>() {
        let (found, is_complete) = search(resolved, &deny.region);
        if !is_complete {
            resolved.warnings.push(format!(
                "{} has too many matches or too large a tree to pin each; moving a directory can uncover the rest, so deny their directory instead",
                deny.region
            ));
        }
        let by_name = |path| Deny {
            region: Region::new(path, deny.region.scope),
            ..deny.clone()
        };
        resolved.denies.extend(found.into_iter().map(by_name));
    }
}

/// The matches in writable trees, where alone they can be moved, and whether those are all.
fn search(resolved: &Resolved, pattern: &Region) -> (Vec<AbsPath>, bool) {
    let trees = resolved
        .grants
        .iter()
        .filter(|grant| grant.access == Access::Write && grant.region.is_tree());
    let given =
        trees.filter(|grant| grant.origin.is_user() || grant.origin == super::Origin::Workspace);
    let overlap = |tree: &AbsPath| {
        let inner = if tree.contains(&pattern.path) {
            &pattern.path
        } else {
            tree
        };
        pattern.path.contains(inner).then(|| inner.clone())
    };
    let mut pending: Vec<_> = given
        .filter_map(|grant| overlap(&grant.region.path))
        .collect();
    let matching = Reach::new(resolved.target.os, [pattern]);
    let (mut found, mut visits) = (Vec::new(), 0);
    while let Some(directory) = pending.pop() {
        let mut children: Vec<_> = fs::read_dir(&directory)
            .into_iter()
            .flatten()
            .flatten()
            .collect();
        children.sort_by_cached_key(fs::DirEntry::file_name);
        for child in children {
            let (Ok(name), Ok(kind)) = (child.file_name().into_string(), child.file_type()) else {
                continue;
            };
            let path = directory.join(&name);
            visits += 1;
            if visits > MAX_VISITS || found.len() == MAX_MATCHES {
                return (found, false);
            } else if matching.holds(&path) {
                found.extend((!kind.is_symlink()).then_some(path));
            } else if kind.is_dir() && !matches!(name.as_str(), ".git" | "node_modules") {
                pending.push(path);
            }
        }
    }
    (found, true)
}
