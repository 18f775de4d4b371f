//! Probes: real work for one tool, with a result to check. They are data.

use std::collections::BTreeMap;
use std::fmt;
use std::num::NonZero;
use std::path::{Component, Path, PathBuf};

use serde::{Deserialize, Serialize};

use crate::os::Os;
use crate::policy::builtin::Template;
use crate::policy::{Policy, PolicyError};

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Probe {
    pub name: String,
    /// The probe is skipped unless all are on `PATH`. By default, its name.
    pub programs: Option<Vec<String>>,
    /// The one system on which it can run.
    pub os: Option<Os>,
    #[serde(default)]
    pub templates: Vec<String>,
    /// A policy file, from the folder of the probes file.
    pub policy: Option<PathBuf>,
    /// A command that prints the tool's version.
    pub version: Option<String>,
    /// A script that runs first, with files open.
    #[serde(default)]
    pub setup: String,
    /// For `sh -e`.
    pub script: String,
    /// Typed on a pseudo-terminal.
    pub input: Option<String>,
    /// Each must appear in the output.
    #[serde(default)]
    pub expect: Vec<String>,
    /// Whether stdout must also be what it is with files open.
    #[serde(default)]
    pub compare: bool,
    /// In seconds.
    pub time_limit: Option<NonZero<u16>>,
    /// What the stand-in model asks an agent to run.
    pub model_command: Option<String>,
    /// Each must be in what the agent sends to the model, as its instructions should be.
    #[serde(default)]
    pub model_expect: Vec<String>,
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    #[serde(default)]
    pub files: BTreeMap<ScratchPath, String>,
    /// The probe whose `setup`, `files` and `model_command` this one starts from.
    pub base: Option<String>,
    /// The workspace is a git repository, with the probe's files committed.
    #[serde(default)]
    pub repository: bool,
    /// The server has a host name, and is reached only through the proxy.
    #[serde(default)]
    pub proxy: bool,
    /// It reads baseline entries only to show that it can, so it is no witness for them.
    #[serde(default)]
    pub synthetic: bool,
    /// Where it runs. The file's format gives the default.
    #[serde(default)]
    pub homes: Vec<Home>,
    #[serde(default, rename = "in")]
    pub variants: Vec<Variant>,
    /// Decoys that are the tool's own login.
    #[serde(default)]
    pub may_read: Vec<ScratchPath>,
    /// For each variable that moves something that the tool writes, a command that prints where
    /// that is now. In the user's own home the place is checked, and a scratch one is used.
    #[serde(default)]
    pub caches: BTreeMap<String, String>,
    /// A command that prints the URLs of the registries that the user's settings name.
    pub registries: Option<String>,
    /// The file that it is written in, if that is a policy too.
    #[serde(skip)]
    pub own_policy: Option<PathBuf>,
    /// It is written in a built-in template, which must open its programs as it would for a user.
    #[serde(skip)]
    pub is_of_template: bool,
}

/// A home directory that a probe runs in.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(rename_all = "kebab-case")]
pub enum Home {
    Empty,
    /// A scratch one with settings, logins and decoy secrets.
    LivedIn,
    /// The user's own, read-only.
    Own,
}

/// What a probe adds in some homes only.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Variant {
    pub homes: Vec<Home>,
    setup: String,
    script: String,
    expect: Vec<String>,
    model_expect: Vec<String>,
    compare: bool,
    env: BTreeMap<String, String>,
    files: BTreeMap<ScratchPath, String>,
}

/// A path below the workspace or, after `~/`, below the home directory.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize)]
#[serde(try_from = "String")]
pub enum ScratchPath {
    Home(PathBuf),
    Workspace(PathBuf),
}

impl TryFrom<String> for ScratchPath {
    type Error = String;

    fn try_from(text: String) -> Result<ScratchPath, String> {
        let in_home = text.strip_prefix("~/");
        let path = Path::new(in_home.unwrap_or(&text));
        let leaves = |part| matches!(part, Component::RootDir | Component::ParentDir);
        if path.file_name().is_none() || path.components().any(leaves) {
            return Err(format!(
                "{text:?} is not in the scratch folder; write NAME or ~/NAME, with no `..`"
            ));
        }
        Ok(match in_home {
            Some(_) => ScratchPath::Home(path.to_owned()),
            None => ScratchPath::Workspace(path.to_owned()),
        })
    }
}

impl fmt::Display for Home {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl Probe {
    /// A script that gets the baseline alone.
    pub fn bare(name: &str, script: &str) -> Probe {
        Probe {
            name: name.to_owned(),
            script: script.to_owned(),
            programs: Some(Vec::new()),
            ..Probe::default()
        }
    }

    pub fn programs(&self) -> &[String] {
        self.programs
            .as_deref()
            .unwrap_or(std::slice::from_ref(&self.name))
    }

    /// With the variants for `home` worked in: their scripts run last.
    pub fn in_home(&self, home: Home) -> Probe {
        let mut probe = self.clone();
        for variant in self.variants.iter().filter(|one| one.homes.contains(&home)) {
            probe.setup += &format!("\n{}", variant.setup);
            probe.script += &format!("\n{}", variant.script);
            probe.expect.extend_from_slice(&variant.expect);
            probe.model_expect.extend_from_slice(&variant.model_expect);
            probe.compare |= variant.compare;
            probe.env.extend(variant.env.clone());
            probe.files.extend(variant.files.clone());
        }
        probe
    }

    /// The same environment, with another script.
    pub fn asking(&self, script: &str) -> Probe {
        Probe {
            script: script.to_owned(),
            input: None,
            setup: String::new(),
            repository: false,
            ..self.clone()
        }
    }

    /// Adds the templates, policy files and installs that this probe runs with.
    pub fn add_to(&self, policy: &mut Policy) -> Result<(), PolicyError> {
        for name in &self.templates {
            policy
                .flags
                .extends
                .push(Template::named(name)?.name.to_owned());
        }
        if !self.is_of_template {
            policy.flags.programs.extend_from_slice(self.programs());
        }
        let mut files = self.own_policy.iter().chain(&self.policy);
        files.try_for_each(|file| policy.add_file(file))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_file_cannot_be_placed_outside_the_scratch_folder() {
        for path in [
            "",
            "/etc/x",
            "../x",
            "~/../x",
            "~//etc/x",
            "a/../../x",
            "~/",
            ".",
        ] {
            assert!(ScratchPath::try_from(path.to_owned()).is_err(), "{path}");
        }
    }
}
