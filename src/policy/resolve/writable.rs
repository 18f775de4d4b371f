//! Checks that keep one run from choosing, by what it writes, what the next run is granted.

use super::Resolver;
use crate::policy::catalogue::Sensitive;
use crate::policy::{AbsPath, Access, Grant, Origin, PolicyError, Resolved, Target};
use crate::state;

impl Resolver<'_> {
    /// As [`Resolver::classify`], less the groups and paths that the user unprotects.
    fn classify_in_force(&self, path: &AbsPath) -> Option<Sensitive> {
        self.classify(path).filter(|found| match found {
            Sensitive::Protected(group) => {
                let given = self.given();
                !given.unprotected.contains(&group.name) && !given.unprotected_paths.holds(path)
            }
            Sensitive::Credential(_) => true,
        })
    }

    /// Whether `path` is in a credential store.
    pub fn is_credential(&self, path: &AbsPath) -> bool {
        matches!(self.classify(path), Some(Sensitive::Credential(_)))
    }

    /// Whether a sandboxed command can change `file`, or a symlink on the way to it.
    pub fn is_writable(&self, file: &str) -> bool {
        let can_change = |step: &AbsPath| {
            self.given().writable.holds(step) && self.classify_in_force(step).is_none()
        };
        self.resolved.target.follow(file).steps().any(can_change)
    }

    /// Whether what a settings file says may decide a grant. It may not if a sandboxed command
    /// can write the file, since one run would then choose what the next may read.
    pub fn can_choose_grants(&mut self, file: &str) -> bool {
        if !self.is_writable(file) {
            return true;
        }
        let warning = format!(
            "the paths that {file} names are not granted, since a sandboxed command can write that file; add any that are needed with --read"
        );
        if !self.resolved.warnings.contains(&warning) {
            self.resolved.warnings.push(warning);
        }
        false
    }

    /// Where `placed` leads. The policy is refused if a sandboxed command could have chosen that.
    pub fn stored_path(&mut self, written: &str, placed: &str) -> AbsPath {
        let followed = self.resolved.target.follow(placed);
        self.stored_paths
            .push((written.to_owned(), followed.clone()));
        followed.path
    }

    /// A stored path that crosses a symlink which the sandbox can replace would let one run choose
    /// what the next is granted. Flags are exempt: whoever types one means the link as it is now.
    pub(super) fn check_writable_links(&mut self) -> Result<(), PolicyError> {
        let writable = self.resolved.granted(Access::Write);
        let replaceable = |link: &AbsPath| {
            writable.holds(link)
                && !matches!(self.classify_in_force(link), Some(Sensitive::Protected(_)))
        };
        for (written, followed) in &self.stored_paths {
            if followed.links.iter().any(replaceable) {
                return Err(crosses_writable_link(written, &followed.path));
            }
        }
        let is_stored = |grant: &Grant| {
            matches!(
                grant.origin,
                Origin::Environment | Origin::Template(_) | Origin::PolicyFile(_)
            )
        };
        let (doubtful, trusted): (Vec<_>, Vec<_>) = (self.resolved.grants.iter().enumerate())
            .partition(|(_, grant)| is_stored(grant) && grant.links.iter().any(replaceable));
        let mut dropped = Vec::new();
        for (index, grant) in doubtful {
            let mut as_strong = trusted
                .iter()
                .filter(|(_, other)| other.access >= grant.access && other.region.is_tree());
            if as_strong.any(|(_, other)| other.region.path.contains(&grant.region.path)) {
                continue;
            }
            let error = crosses_writable_link(grant.named.as_str(), &grant.region.path);
            if grant.origin.is_user() {
                return Err(error);
            }
            dropped.push((index, format!("{}: {error}", grant.origin)));
        }
        for (index, warning) in dropped.into_iter().rev() {
            self.resolved.grants.remove(index);
            self.resolved.warnings.push(warning);
        }
        Ok(())
    }
}

/// A grant can open any other credential store by naming it. This one records what is trusted.
pub(super) fn refuse_writing_state(
    resolved: &Resolved,
    target: &Target,
) -> Result<(), PolicyError> {
    let root = state::root(target);
    let mut written = resolved
        .grants
        .iter()
        .filter(|grant| grant.access == Access::Write);
    match written.find(|grant| root.contains(&grant.region.path)) {
        None => Ok(()),
        Some(grant) => Err(PolicyError::BadPath {
            path: grant.named.to_string(),
            problem: format!(
                "{root} is sbgen's own state, which no sandbox may write; grant another place, or move the state with SBGEN_STATE_DIR"
            ),
        }),
    }
}

fn crosses_writable_link(written: &str, destination: &AbsPath) -> PolicyError {
    PolicyError::BadPath {
        path: written.to_owned(),
        problem: format!(
            "it crosses a symlink that a sandboxed command could have replaced; if you trust where it leads, name {destination} itself"
        ),
    }
}
