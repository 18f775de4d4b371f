//! A run's own `XDG_RUNTIME_DIR`.
//!
//! Programs such as just and fnm keep temporary files in it, and stop if they cannot. The user's
//! own cannot be granted, since it also holds the sockets of the desktop session.

use std::collections::BTreeSet;
use std::io;
use std::os::unix::fs::symlink;

use super::environment::NAMES;
use crate::policy::{AbsPath, Access, Glob, Grant, Region, Resolved, children};
use crate::state::make_directory;

pub const VARIABLE: &str = "XDG_RUNTIME_DIR";
/// Its name in the run's temporary directory. `signatures.toml` finds this in errors.
const NAME: &str = "xdg-runtime";

pub struct RuntimeDir {
    pub path: AbsPath,
    /// The user's own.
    outside: AbsPath,
}

impl RuntimeDir {
    /// `None` if the user has none, or has given the command the variable or the whole directory.
    pub fn of(resolved: &Resolved, temp_dir: &AbsPath) -> Option<RuntimeDir> {
        let value = resolved.target.variable(VARIABLE)?;
        let outside = resolved.target.follow(value).path;
        let is_given = resolved.pass_env.contains(VARIABLE)
            || given_regions(resolved).any(|region| region.holds(&outside));
        (!is_given).then(|| RuntimeDir {
            path: temp_dir.join(NAME),
            outside,
        })
    }

    /// Makes it, with a symlink to each entry of the user's own that a command may look for. The
    /// links grant nothing: what the profile refuses is then a denial, and not a missing file.
    pub fn make(&self, resolved: &Resolved) -> io::Result<()> {
        make_directory(&self.path)?;
        for name in self.linked_names(resolved) {
            symlink(self.outside.join(&name), self.path.join(&name))?;
        }
        Ok(())
    }

    fn linked_names(&self, resolved: &Resolved) -> BTreeSet<String> {
        let regions = Vec::from_iter(given_regions(resolved));
        let is_wanted = |entry: &AbsPath| {
            let matches = |pattern: &Glob| pattern.matches_name(entry.name());
            NAMES.runtime_services.iter().any(matches)
                || regions.iter().any(|region| region.holds(entry))
        };
        let entries = children(&self.outside).into_iter().map(|(entry, _)| entry);
        let present = Vec::from_iter(entries.filter(is_wanted));
        // These may lie deeper, lead elsewhere, or not exist yet.
        let named = given_grants(resolved).map(|grant| &grant.named);
        let sockets = (resolved.network.sockets.iter()).flat_map(|socket| socket.steps());
        let first_name = |path| Some(self.outside.way_to(path)?.split('/').next()?.to_owned());
        let paths = present.iter().chain(named).chain(sockets);
        BTreeSet::from_iter(paths.filter_map(first_name).filter(|name| !name.is_empty()))
    }
}

/// A template's grants do not count: a tool needs a directory of its own even where it may read one outside.
fn given_grants(resolved: &Resolved) -> impl Iterator<Item = &Grant> {
    let is_given = |grant: &&Grant| grant.origin.is_user() && grant.access >= Access::Read;
    resolved.grants.iter().filter(is_given)
}

fn given_regions(resolved: &Resolved) -> impl Iterator<Item = Region> {
    let files = given_grants(resolved).map(|grant| grant.region.clone());
    files.chain(resolved.socket_regions())
}
