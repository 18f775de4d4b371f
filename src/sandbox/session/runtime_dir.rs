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

/// Makes the directory and returns its path. `None` if the user has no runtime directory, or has
/// given the command the variable or all of that directory.
///
/// It has a symlink to each entry of the user's own that a command may look for. The links grant
/// nothing: what the profile refuses is then a denial, and not a missing file.
pub fn make(resolved: &Resolved, temp_dir: &AbsPath) -> io::Result<Option<AbsPath>> {
    let Some(value) = resolved.target.variable(VARIABLE) else {
        return Ok(None);
    };
    let outside = resolved.target.follow(value).path;
    let files = given_grants(resolved).map(|grant| grant.region.clone());
    let given = Vec::from_iter(files.chain(resolved.socket_regions()));
    if resolved.pass_env.contains(VARIABLE) || given.iter().any(|region| region.holds(&outside)) {
        return Ok(None);
    }
    let path = temp_dir.join(NAME);
    make_directory(&path)?;
    for name in linked_names(resolved, &outside, &given) {
        symlink(outside.join(&name), path.join(&name))?;
    }
    Ok(Some(path))
}

/// The entries of `outside` that are well-known services, or that lead to something granted.
fn linked_names(resolved: &Resolved, outside: &AbsPath, given: &[Region]) -> BTreeSet<String> {
    let is_wanted = |entry: &AbsPath| {
        let matches = |pattern: &Glob| pattern.matches_name(entry.name());
        NAMES.runtime_services.iter().any(matches) || given.iter().any(|region| region.holds(entry))
    };
    let entries = children(outside).into_iter().map(|(entry, _)| entry);
    let present = Vec::from_iter(entries.filter(is_wanted));
    // A granted path may lie deeper, be a symlink to elsewhere, or not exist yet.
    let named = given_grants(resolved).map(|grant| &grant.named);
    let sockets = (resolved.network.sockets.iter()).flat_map(|socket| socket.steps());
    let first_name = |path| Some(outside.way_to(path)?.split('/').next()?.to_owned());
    let paths = present.iter().chain(named).chain(sockets);
    BTreeSet::from_iter(paths.filter_map(first_name).filter(|name| !name.is_empty()))
}

/// The user's own grants. A template lets fnm read in its folder outside, but a link to that folder
/// would keep fnm from making a writable one.
fn given_grants(resolved: &Resolved) -> impl Iterator<Item = &Grant> {
    let is_given = |grant: &&Grant| grant.origin.is_user() && grant.access >= Access::Read;
    resolved.grants.iter().filter(is_given)
}
