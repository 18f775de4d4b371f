//! Probes: real work for one tool, with a result to check. They are data.

use std::collections::BTreeMap;
use std::num::NonZero;
use std::path::{Component, Path, PathBuf};

use serde::Deserialize;

use super::Error;
use crate::policy::builtin::Template;
use crate::policy::{Policy, PolicyError};
use crate::text::{self, Source, TomlFormat};

const FORMAT: TomlFormat = TomlFormat {
    version: 1,
    tables: &[
        ("", &["format", "borrow", "probe"]),
        (
            "[probe]",
            &[
                "name",
                "programs",
                "templates",
                "policy",
                "version",
                "script",
                "input",
                "expect",
                "compare",
                "time_limit",
                "model_command",
                "env",
                "files",
            ],
        ),
    ],
};

/// The built-in probes and the user's.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Suite {
    #[serde(rename = "format")]
    _format: u32,
    /// Paths in the real home directory that are linked into each scratch home.
    pub borrow: Vec<ScratchPath>,
    #[serde(rename = "probe")]
    pub probes: Vec<Probe>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Probe {
    pub name: String,
    /// The probe is skipped unless all are on `PATH`. By default, its name.
    pub programs: Option<Vec<String>>,
    #[serde(default)]
    pub templates: Vec<String>,
    /// A policy file, from the folder of the probes file.
    pub policy: Option<PathBuf>,
    /// A command that prints the tool's version.
    pub version: Option<String>,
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
    #[serde(default)]
    pub env: BTreeMap<String, String>,
    #[serde(default)]
    pub files: BTreeMap<ScratchPath, String>,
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

impl Suite {
    pub fn builtin() -> Result<Suite, Error> {
        Suite::parse(Source {
            name: "baselines/probes.toml",
            text: include_str!("../../baselines/probes.toml"),
        })
    }

    /// Adds a user's probes. Each replaces an earlier one of its name.
    pub fn add_file(&mut self, path: &Path) -> Result<(), Error> {
        let name = &path.display().to_string();
        // TOML keeps a carriage return in a multi-line string, and sh takes it for part of a word.
        let text = &text::read_file(path)?.replace("\r\n", "\n");
        let Suite { borrow, probes, .. } = Suite::parse(Source { name, text })?;
        self.borrow.extend(borrow);
        for mut probe in probes {
            probe.policy = probe.policy.map(|file| path.with_file_name("").join(file));
            probe
                .add_to(&mut Policy::default())
                .map_err(|error| Error::Probes {
                    file: name.clone(),
                    problem: format!("probe {:?}: {error}", probe.name),
                })?;
            self.probes.retain(|earlier| earlier.name != probe.name);
            self.probes.push(probe);
        }
        Ok(())
    }

    /// Keeps the probes that `names` asks for, or all if it is empty.
    pub fn select(&mut self, names: &[String]) -> Result<(), Error> {
        let known = || self.probes.iter().map(|probe| probe.name.as_str());
        if let Some(name) = names
            .iter()
            .find(|name| !known().any(|known| known == *name))
        {
            return Err(PolicyError::unknown("tool", name, known()).into());
        }
        self.probes
            .retain(|probe| names.is_empty() || names.contains(&probe.name));
        Ok(())
    }

    fn parse(source: Source) -> Result<Suite, Error> {
        let suite: Suite = FORMAT.parse(source)?;
        match suite.problem() {
            Some(problem) => Err(Error::Probes {
                file: source.name.to_owned(),
                problem,
            }),
            None => Ok(suite),
        }
    }

    fn problem(&self) -> Option<String> {
        if self.probes.is_empty() && self.borrow.is_empty() {
            return Some("it has no [[probe]]".to_owned());
        }
        if self
            .borrow
            .iter()
            .any(|path| matches!(path, ScratchPath::Workspace(_)))
        {
            return Some("each path in `borrow` starts with ~/".to_owned());
        }
        self.probes.iter().enumerate().find_map(|(index, probe)| {
            let name = &probe.name;
            if self.probes[..index]
                .iter()
                .any(|earlier| earlier.name == *name)
            {
                Some(format!("two probes are named {name:?}"))
            } else if name.is_empty() || probe.script.trim().is_empty() {
                Some(format!(
                    "probe {} has an empty `name` or `script`",
                    index + 1
                ))
            } else {
                None
            }
        })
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

    /// Adds the templates, policy file and installs that this probe runs with.
    pub fn add_to(&self, policy: &mut Policy) -> Result<(), PolicyError> {
        for name in &self.templates {
            policy
                .flags
                .extends
                .push(Template::named(name)?.name.to_owned());
        }
        policy.flags.programs.extend_from_slice(self.programs());
        self.policy
            .iter()
            .try_for_each(|file| policy.add_file(file))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_builtin_probe_checks_its_output_and_names_real_templates() {
        for probe in Suite::builtin().unwrap().probes {
            assert!(!probe.expect.is_empty(), "{}", probe.name);
            probe.add_to(&mut Policy::default()).unwrap();
        }
    }

    #[test]
    fn a_script_saved_on_windows_has_plain_line_ends() {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(
            &file,
            "[[probe]]\r\nname = 'a'\r\nscript = '''\r\nls\r\n'''",
        )
        .unwrap();
        let mut suite = Suite::default();
        suite.add_file(file.path()).unwrap();
        assert_eq!(suite.probes[0].script, "ls\n");
    }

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
