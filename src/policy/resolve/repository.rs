//! What a tool needs beyond the workspace to use its git repository.

use crate::policy::git::Repository;
use crate::policy::{AbsPath, Access, Grant, Origin, Region, Resolved};
use crate::text::shell_word;

/// Grants the objects that the writable repositories borrow, or says why git will not work.
pub(super) fn provide_repository(resolved: &mut Resolved, origin: &Origin) {
    let target = &resolved.target;
    if !target.is_host() {
        return;
    }
    let is_top = |directory: &AbsPath| directory.join(".git").as_path().exists();
    let enclosing = target
        .workspace
        .ancestors()
        .take_while(|directory| !directory.contains(&target.home))
        .find(is_top);
    if let Some(top) = enclosing.filter(|_| !is_top(&target.workspace)) {
        resolved.warnings.push(format!(
            "git works here only if the whole repository is granted: --workspace {}",
            shell_word(top.as_str())
        ));
    }
    let readable = std::cell::LazyCell::new(|| resolved.granted(Access::Read));
    let mut alternates = Vec::from_iter(
        resolved
            .repositories
            .iter()
            .flat_map(Repository::alternates),
    );
    alternates.retain(|alternate| !readable.holds(&alternate.objects));
    for alternate in alternates {
        if alternate.verified {
            let (region, why) = (
                Region::subpath(alternate.objects),
                "objects that the repository borrows",
            );
            resolved.grants.push(Grant {
                entry: "<alternates>".to_owned(),
                ..Grant::new(region, Access::Read, origin.clone(), why)
            });
        } else {
            resolved.warnings.push(format!(
                "the repository borrows objects from {0}, which has no commit in common with it and is not granted; if you set that up, pass --read {0}",
                shell_word(alternate.objects.as_str())
            ));
        }
    }
}
