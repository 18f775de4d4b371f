//! Credential stores, which stay closed inside any grant that does not name them.

use std::collections::BTreeSet;
use std::fs;
use std::io::ErrorKind;

use super::{Protection, is_device};
use crate::policy::catalogue::CATALOGUE;
use crate::policy::{AbsPath, Access, Deny, Origin, Region, Resolved, ResolvedPath};

/// Denies each credential store as far as no grant names it. Naming goes by the named path,
/// so that a symlink elsewhere cannot stand in for the name.
pub fn hide(resolved: &mut Resolved, protection: &Protection) {
    let Resolved {
        target,
        grants,
        denies,
        ..
    } = resolved;
    let home = target.real_home();
    // Symlinks above the home directory, as in /tmp, do not make it another place.
    let by_text = |path: &AbsPath| {
        let in_home = target.home.way_to(path);
        in_home.map_or_else(|| path.clone(), |way| home.join(way))
    };
    let chosen = grants.iter_mut().filter(|grant| {
        grant.origin.is_user() || matches!(grant.origin, Origin::Template(_) | Origin::Workspace)
    });
    let mut chosen: Vec<_> = chosen.map(|grant| (by_text(&grant.named), grant)).collect();
    let changed = protection.if_changed(target);
    let can_look = target.is_on_this_machine();
    for store in CATALOGUE.credentials.iter().chain(&protection.credentials) {
        let places = store.paths.iter().flat_map(|path| {
            let mut places = protection.secret_places(path);
            places.extend(changed.iter().flat_map(|target| target.all_places(path)));
            places
        });
        let places = places.filter(|path| !(store.optional && can_look && is_absent(path)));
        for name in BTreeSet::from_iter(places.map(|path| by_text(&AbsPath::from_text(&path)))) {
            let ResolvedPath { path, links } = target.follow(name.as_str());
            if is_device(&path) {
                continue;
            }
            let mut opened = None;
            for (written, grant) in chosen
                .iter_mut()
                .filter(|(written, _)| name.contains(written) || path.contains(written))
            {
                grant.names_credential = true;
                if grant.region.is_tree() && (*written == name || *written == path) {
                    opened = opened.max(Some(grant.access));
                }
            }
            if opened != Some(Access::Write) {
                let deny = Deny::new(Region::subpath(path), Origin::Credential, &store.why);
                denies.push(Deny {
                    hides: opened != Some(Access::Read),
                    links,
                    ..deny
                });
            }
        }
    }
}

/// A path that cannot be looked at may exist.
fn is_absent(path: &str) -> bool {
    fs::symlink_metadata(path).is_err_and(|error| error.kind() == ErrorKind::NotFound)
}
