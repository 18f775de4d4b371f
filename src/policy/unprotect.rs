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
        let spared = Exception::Regions(vec![Region::subpath(path.clone())]);
        deny.exception = Some(Exception::Several(Vec::from_iter(
            deny.exception.take().into_iter().chain([spared]),
        )));
        // The symlinks that lead to it stay pinned, or one run could choose what the next unprotects.
        deny.region.glob.is_some() || deny.region.path != *path || !deny.links.is_empty()
    });
    if !is_protected {
        resolved.warnings.push(format!(
            "{path} is not a protected path, so --unprotect does nothing for it"
        ));
    }
}
