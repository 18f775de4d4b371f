//! Variables and warnings that a template gives only in some cases.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ffi::OsStr;

use serde::{Deserialize, Serialize};

use super::{AbsPath, EnvValue, Grant, Region, Resolved, Scope, Target, directory};
use crate::state;
use crate::text::read_regular_file;

/// It applies when all of its conditions hold.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Conditional {
    /// None of these templates is in use.
    pub unless_template: Vec<String>,
    /// None of these variables has a value.
    pub unless_variable: Vec<String>,
    /// No socket whose path starts with this is granted.
    pub unless_socket: Option<String>,
    /// This variable has a value, or a tool's settings have the key that stands in for it.
    pub if_variable: Option<String>,
    /// A launch starts the proxy.
    pub if_proxy: bool,
    /// This file exists, and no grant names it.
    pub if_closed: Option<String>,
    pub if_installed: Option<Installed>,
    /// Variables to set, unless the policy sets them.
    pub set: BTreeMap<String, String>,
    /// Variables under `caches` that the command does not get after all.
    pub unset_caches: Vec<String>,
    /// What to tell the user at launch.
    pub warning: Option<String>,
}

/// A test of a tool's version or a project's state that runs nothing: some file matches, and each
/// that does has `text`.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct Installed {
    /// Files are looked for in the workspace, and in the parent of this program's directory,
    /// before and after its symlinks are followed.
    pub program: Option<String>,
    pub globs: Vec<String>,
    pub text: String,
}

impl Conditional {
    /// Called once all templates are known. `in_settings` are the variables that settings stand in for.
    pub(super) fn apply(
        self,
        resolved: &mut Resolved,
        is_proxied: bool,
        in_settings: &HashSet<String>,
    ) {
        let target = &resolved.target;
        let is_set = |name: &str| target.variable(name).is_some() || in_settings.contains(name);
        let is_in_use = |name: &String| resolved.templates.contains(&name.as_str());
        if self.unless_template.iter().any(is_in_use)
            || (self.unless_variable.iter()).any(|name| target.variable(name).is_some())
            || (self.unless_socket).is_some_and(|prefix| grants_socket(&prefix, resolved))
            || (self.if_variable).is_some_and(|name| !is_set(&name))
            || (self.if_proxy && !is_proxied)
            || (self.if_closed).is_some_and(|file| !is_closed(&file, resolved))
            || (self.if_installed).is_some_and(|installed| !installed.holds(target))
        {
            return;
        }
        for (name, value) in self.set {
            let value = EnvValue::Expandable(value);
            resolved.set_env.entry(name).or_insert(value);
        }
        for name in &self.unset_caches {
            unset_cache(name, resolved);
        }
        resolved.launch_warnings.extend(self.warning);
    }
}

/// A value that the user gave stays.
fn unset_cache(variable: &str, resolved: &mut Resolved) {
    let caches = state::caches(&resolved.target);
    if let Some(EnvValue::Exact(value)) = resolved.set_env.get(variable)
        && AbsPath::from_text(value).join("..") == caches
    {
        resolved.set_env.remove(variable);
        resolved.settings_env.remove(variable);
        resolved.target.env.remove(OsStr::new(variable));
    }
}

fn is_closed(file: &str, resolved: &Resolved) -> bool {
    resolved.target.expand(file).is_ok_and(|file| {
        let file = resolved.target.follow(&file).path;
        let is_named = |grant: &Grant| grant.region.path == file;
        file.as_path().exists() && !resolved.grants.iter().any(is_named)
    })
}

fn grants_socket(prefix: &str, resolved: &Resolved) -> bool {
    resolved.target.place(prefix).is_ok_and(|prefix| {
        let wanted = Region::new(resolved.target.follow(&prefix).path, Scope::Prefix);
        let mut granted = resolved.socket_regions();
        granted.any(|one| wanted.holds(&one.path) || one.holds(&wanted.path))
    })
}

impl Installed {
    fn holds(&self, target: &Target) -> bool {
        let mut roots = BTreeSet::from([target.workspace.clone()]);
        if let Some(name) = &self.program {
            let Some(program) = target.find_program(name) else {
                return false;
            };
            let programs = [AbsPath::from_text(&program), target.follow(&program).path];
            roots.extend(programs.map(|program| program.join("../..")));
        }
        let patterns = roots.iter().flat_map(|root| {
            let below = |glob: &String| Region::glob(root.clone(), glob, Scope::Literal);
            self.globs.iter().map(below)
        });
        let files = Vec::from_iter(patterns.flat_map(|pattern| directory::existing(&pattern)));
        let has_text = |file: &AbsPath| {
            read_regular_file(file.as_path()).is_some_and(|text| text.contains(&self.text))
        };
        !files.is_empty() && files.iter().all(has_text)
    }
}
