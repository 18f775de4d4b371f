//! Denials of a program's own file, after which the rest of its install would be denied.

use super::advisor::Advisor;
use super::merge_grants::Wanted;
use super::need::Need;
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
            if let Some(program) = self.denied_program(one)
                && Shebang::of(program.as_path()).is_some()
            {
                installs.extend(self.needs_of_install(program).map(|need| Wanted {
                    need,
                    cause: one.cause.clone(),
                }));
            }
        }
        wanted.extend(installs);
    }

    /// Without the parts that may not be proposed.
    fn needs_of_install(&self, program: &AbsPath) -> impl Iterator<Item = Need> {
        let policy = self.enforced.policy();
        let grants = policy.install_grants([&program.to_string()], Extent::UsualParts);
        let parts = (grants.into_iter()).filter(|grant| grant.access == Access::Read);
        parts.filter_map(|part| (self.grant(part.region.path, Access::Read, Scope::Subpath)).ok())
    }
}
