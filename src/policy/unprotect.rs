//! Lifting the protection of one path.

use super::{AbsPath, Exception, Origin, Region, Resolved};

/// Makes `path` as writable as the grants have it. A protected directory above it stays
/// protected otherwise.
pub fn lift(resolved: &mut Resolved, path: &AbsPath) {
    let mut is_protected = false;
    resolved.denies.retain_mut(|deny| {
        if !matches!(deny.origin, Origin::Protected(_)) || !deny.region.holds(path) {
            return true;
        }
        is_protected = true;
        match deny.exception.get_or_insert(Exception::Regions(Vec::new())) {
            Exception::Regions(spared) => spared.push(Region::subpath(path.clone())),
            Exception::Directories => {}
        }
        deny.region.glob.is_some() || deny.region.path != *path
    });
    if !is_protected {
        resolved.warnings.push(format!(
            "{path} is not a protected path, so --unprotect does nothing for it"
        ));
    }
}
