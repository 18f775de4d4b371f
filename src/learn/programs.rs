//! Denials of a program's own file, after which the rest of its install would be denied.

use super::advisor::Advisor;
use super::merge_grants::Wanted;
use crate::executable::Shebang;
use crate::policy::{AbsPath, Access, Extent, Scope};

impl Advisor {
    /// The program that could not start, if that is what `wanted` is for.
    pub(super) fn denied_program<'a>(&self, wanted: &'a Wanted) -> Option<&'a AbsPath> {
        let need = wanted.need.as_path()?;
        let is_program = need.access == Access::Read
            && self.target().is_host()
            && self.target().find_program(need.path.as_str()).is_some();
        is_program.then_some(&need.path)
    }

    /// Adds the install and the interpreter of each script that could not start, since a script
    /// often only loads its program. A native program often needs no other file.
    pub fn add_installs_of_scripts(&self, wanted: &mut Vec<Wanted>) {
        let mut installs = Vec::new();
        for one in wanted.iter() {
            let script = self.denied_program(one);
            let script = script.filter(|path| Shebang::of(path.as_path()).is_some());
            let script = script.map(ToString::to_string);
            let grants = (self.enforced.policy()).install_grants(&script, Extent::UsualParts);
            let parts = (grants.into_iter()).filter(|grant| grant.access == Access::Read);
            let need = |path| self.grant(path, Access::Read, Scope::Subpath).ok();
            let needs = parts.filter_map(|part| need(part.region.path));
            installs.extend(needs.map(|need| Wanted {
                need,
                cause: one.cause.clone(),
            }));
        }
        wanted.extend(installs);
    }
}
