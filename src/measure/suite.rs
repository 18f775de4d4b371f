//! The probes of the built-in templates and of the user's files, and the home that they share.

use std::collections::BTreeMap;
use std::path::Path;

use serde::Deserialize;

use super::Error;
use super::probe::{Home, Probe, ScratchPath};
use crate::policy::builtin::TEMPLATES;
use crate::policy::{Document, Policy, PolicyError};
use crate::text::{self, Source, TomlFormat};

const FORMAT: TomlFormat = TomlFormat {
    version: 2,
    tables: &[
        ("", &["format", "borrow", "inherit", "probe", "lived_in"]),
        (
            "[probe]",
            &[
                "name",
                "programs",
                "templates",
                "policy",
                "version",
                "setup",
                "script",
                "input",
                "expect",
                "compare",
                "time_limit",
                "model_command",
                "env",
                "files",
                "base",
                "proxy",
            ],
        ),
    ],
};

/// What one file says of probing, or all of them together. A file's other keys are a policy's.
#[derive(Debug, Default, Deserialize)]
#[serde(default)]
pub struct Suite {
    format: Option<u32>,
    /// Paths in the real home directory that are linked into each scratch home.
    pub borrow: Vec<ScratchPath>,
    /// Variables that probes get from the user, each with the path that it means when not set.
    pub inherit: BTreeMap<String, String>,
    pub lived_in: LivedIn,
    #[serde(rename = "probe")]
    pub probes: Vec<Probe>,
}

/// A home directory that has been in use. Every probe meets every tool's part of it.
#[derive(Debug, Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct LivedIn {
    pub env: BTreeMap<String, String>,
    pub files: BTreeMap<ScratchPath, String>,
    /// Each symlink, and where it leads.
    pub links: BTreeMap<ScratchPath, ScratchPath>,
}

impl Suite {
    pub fn builtin() -> Result<Suite, Error> {
        let mut of_templates = Suite::default();
        for template in TEMPLATES {
            let (name, text) = (template.name, template.text);
            let mut part = Suite::parse(Source { name, text })?;
            for probe in &mut part.probes {
                probe.templates.insert(0, name.to_owned());
                probe.is_of_template = true;
            }
            of_templates.add(part);
        }
        of_templates.probes.sort_by(|a, b| a.name.cmp(&b.name));
        let name = "baselines/probes.toml";
        let text = include_str!("../../baselines/probes.toml");
        let mut suite = Suite::parse(Source { name, text })?;
        suite.add(of_templates);
        suite.fill_from_bases(name)?;
        Ok(suite)
    }

    /// Adds a user's probes. Each replaces an earlier one of its name.
    pub fn add_file(&mut self, path: &Path) -> Result<(), Error> {
        let name = &path.display().to_string();
        // TOML keeps a carriage return in a multi-line string, and sh takes it for part of a word.
        let text = &text::read_file(path)?.replace("\r\n", "\n");
        let source = Source { name, text };
        let (mut part, document) = (Suite::parse(source)?, Document::parse(source)?);
        let invalid = |problem| Error::Probes {
            file: name.clone(),
            problem,
        };
        if part.probes.is_empty() && part.borrow.is_empty() {
            return Err(invalid("it has no [[probe]]".to_owned()));
        }
        let has_policy = document
            != Document {
                format: document.format,
                ..Document::default()
            };
        for probe in &mut part.probes {
            probe.own_policy = has_policy.then(|| path.to_owned());
            probe.policy = probe
                .policy
                .take()
                .map(|file| path.with_file_name("").join(file));
            probe
                .add_to(&mut Policy::default())
                .map_err(|error| invalid(format!("probe {:?}: {error}", probe.name)))?;
        }
        self.add(part);
        self.fill_from_bases(name)
    }

    /// Keeps the probes that `names` asks for, or all if it is empty.
    pub fn select(&mut self, names: &[String]) -> Result<(), Error> {
        if let Some(name) = names.iter().find(|name| self.named(name).is_none()) {
            let known = self.probes.iter().map(|probe| probe.name.as_str());
            return Err(PolicyError::unknown("tool", name, known).into());
        }
        self.probes
            .retain(|probe| names.is_empty() || names.contains(&probe.name));
        Ok(())
    }

    pub fn named(&self, name: &str) -> Option<&Probe> {
        self.probes.iter().find(|probe| probe.name == name)
    }

    fn add(&mut self, part: Suite) {
        self.probes
            .retain(|earlier| part.named(&earlier.name).is_none());
        self.probes.extend(part.probes);
        self.borrow.extend(part.borrow);
        self.inherit.extend(part.inherit);
        self.lived_in.env.extend(part.lived_in.env);
        self.lived_in.files.extend(part.lived_in.files);
        self.lived_in.links.extend(part.lived_in.links);
    }

    fn fill_from_bases(&mut self, file: &str) -> Result<(), Error> {
        for index in 0..self.probes.len() {
            let Some(name) = self.probes[index].base.take() else {
                continue;
            };
            let base = self.named(&name).cloned().ok_or_else(|| Error::Probes {
                file: file.to_owned(),
                problem: format!("`base` names {name:?}, and no probe has that name"),
            })?;
            let probe = &mut self.probes[index];
            probe.setup = format!("{}\n{}", base.setup, probe.setup);
            probe.model_command = probe.model_command.take().or(base.model_command);
            probe.files = base.files.into_iter().chain(probe.files.clone()).collect();
        }
        Ok(())
    }

    fn parse(source: Source) -> Result<Suite, Error> {
        let mut suite: Suite = FORMAT.parse(source)?;
        // A probe of format 1 was written for an empty home, and knows of no other.
        let homes: &[Home] = match suite.format {
            None | Some(1) => &[Home::Empty, Home::Own],
            Some(_) => &[Home::Empty, Home::LivedIn, Home::Own],
        };
        for probe in suite
            .probes
            .iter_mut()
            .filter(|probe| probe.homes.is_empty())
        {
            probe.homes = homes.to_vec();
        }
        match suite.problem() {
            Some(problem) => Err(Error::Probes {
                file: source.name.to_owned(),
                problem,
            }),
            None => Ok(suite),
        }
    }

    fn problem(&self) -> Option<String> {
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
            } else if probe
                .variants
                .iter()
                .any(|variant| variant.homes.is_empty())
            {
                Some(format!("a [[probe.in]] of {name:?} has no `homes`"))
            } else {
                None
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_builtin_probe_checks_its_output_and_names_real_templates() {
        for probe in Suite::builtin().unwrap().probes {
            assert!(!probe.expect.is_empty() || probe.compare, "{}", probe.name);
            assert!(probe.homes.contains(&Home::LivedIn), "{}", probe.name);
            probe.add_to(&mut Policy::default()).unwrap();
        }
    }

    #[test]
    fn the_probe_of_a_template_gets_no_install_that_the_template_lacks() {
        let mut policy = Policy::default();
        let suite = Suite::builtin().unwrap();
        suite.named("ruff").unwrap().add_to(&mut policy).unwrap();
        assert_eq!(policy.flags, Policy::from_templates(["python"]).flags);
    }

    #[test]
    fn no_template_replaces_a_probe_or_a_file_of_another() {
        let (mut probes, mut files, mut variables) = (0, 0, 0);
        let own = include_str!("../../baselines/probes.toml");
        for text in TEMPLATES.iter().map(|template| template.text).chain([own]) {
            let part = Suite::parse(Source { name: "part", text }).unwrap();
            probes += part.probes.len();
            files += part.lived_in.files.len();
            variables += part.lived_in.env.len();
        }
        let Suite {
            probes: all,
            lived_in,
            ..
        } = Suite::builtin().unwrap();
        assert_eq!(
            (all.len(), lived_in.files.len(), lived_in.env.len()),
            (probes, files, variables)
        );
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
}
