//! Paths on which the profile denies `file-test-existence`. They appear absent.

use super::files::{open_flags, opened_name, vnode_type};
use super::request::{Lookup, Request};
use super::{Checked, Observer, Rejection};
use crate::sandbox::linux::kernel::calls::{self, LastLink, Syscall};
use crate::sbpl::Operation;

impl Observer {
    /// Stops a call that looks at or opens such a path, or follows a symlink that is one.
    ///
    /// A call that cannot be understood is left to the other checks, so that it ends as it would
    /// under a profile without such a deny.
    pub(super) fn test_existence(&mut self, request: &Request, call: Syscall) -> Checked {
        let name = match call {
            Syscall::Look(name) | Syscall::Access { name, .. } => Ok(name),
            Syscall::Open { name, flags } => {
                open_flags(request, flags).map(|flags| opened_name(name, flags))
            }
            Syscall::Execute => Ok(calls::path(0, LastLink::Followed)),
            _ => return Ok(()),
        };
        let Ok(lookup) = name.and_then(|name| Lookup::read(request, name)) else {
            return Ok(());
        };
        let mut ruling = Ok(());
        self.resolver.trace(
            request.caller(),
            lookup.directory,
            &lookup.path,
            lookup.follow,
            &mut |path, file| {
                if ruling.is_ok() {
                    let kind = vnode_type(file.map_or(0, |file| file.st_mode));
                    let verdict = self.query.file(Operation::FILE_TEST_EXISTENCE, path, kind);
                    ruling = verdict.map_err(|mut refusal| {
                        refusal.is_silent |= file.is_none();
                        Rejection::Absent(refusal)
                    });
                }
            },
        );
        ruling
    }
}
