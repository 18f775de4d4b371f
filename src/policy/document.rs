//! The TOML model that templates and users' policy files share.

use std::collections::BTreeMap;
use std::fmt;
use std::path::PathBuf;

use serde::de::{self, Deserializer, MapAccess};
use serde::{Deserialize, Serialize};

use super::builtin::Template;
use super::host::{Forward, HostPattern};
use super::sensitive;
use super::{PolicyError, Port, Scope, SystemRule, absolute};
use crate::os::Os;
use crate::text::{Source, TomlFormat};

pub const FORMAT: TomlFormat = TomlFormat {
    version: 1,
    tables: &[
        (
            "",
            &[
                "format",
                "description",
                "extends",
                "programs",
                "read",
                "write",
                "metadata",
                "deny",
                "deny_write",
                "unprotect",
                "ancestors",
            ],
        ),
        ("env", &["pass", "set"]),
        (
            "network",
            &[
                "mode",
                "domains",
                "deny_domains",
                "listen",
                "connect",
                "sockets",
                "forward",
            ],
        ),
    ],
};

/// A template or policy file, or its section for one OS.
#[derive(Clone, Debug, Default, PartialEq, Deserialize)]
#[serde(default, deny_unknown_fields)]
pub struct Document {
    pub format: Option<u32>,
    pub description: Option<String>,
    /// Templates that apply too.
    pub extends: Vec<String>,
    /// Commands whose installs are readable, found through `PATH`.
    pub programs: Vec<String>,
    pub read: Vec<Entry>,
    /// Readable too.
    pub write: Vec<Entry>,
    pub metadata: Vec<Entry>,
    /// Neither readable nor writable, whatever grants them.
    pub deny: Vec<Entry>,
    pub deny_write: Vec<Entry>,
    pub unprotect: Vec<String>,
    pub ancestors: Option<Ancestors>,
    pub env: EnvSection,
    pub network: NetworkSection,
    pub rule: Vec<SystemRule>,
    pub copy: Vec<FirstCopy>,
    pub macos: Option<Box<Document>>,
    pub linux: Option<Box<Document>>,
}

/// A path in a list: a bare string, or a table that says more.
#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize)]
#[serde(remote = "Self", deny_unknown_fields)]
pub struct Entry {
    /// Absolute, from the workspace, or from a leading `~`, `${NAME}` or `${NAME:-DEFAULT}`.
    pub path: String,
    /// A pattern below `path`.
    pub glob: Option<String>,
    #[serde(default, rename = "match")]
    pub scope: Scope,
    #[serde(alias = "reason")]
    pub why: Option<String>,
    /// Who needs it.
    #[serde(default)]
    pub tools: Vec<String>,
    pub evidence: Option<Evidence>,
    #[serde(default)]
    pub sources: Vec<String>,
    /// Make the directory before a launch: Landlock can only grant what exists.
    #[serde(default)]
    pub create: bool,
}

/// How an entry is known to be needed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Evidence {
    /// A probe fails without it.
    Measured,
    /// Others say so.
    Reported,
}

/// What the directories above a grant give away.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum Ancestors {
    /// Nothing. Only for the experiment that shows who needs more.
    #[serde(skip_deserializing)]
    #[value(skip)]
    None,
    /// That they exist, so that getcwd and realpath work
    #[default]
    Metadata,
    /// The names in them too, for runtimes that open their ancestors (macOS only)
    List,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct EnvSection {
    /// Names to keep although they look like credentials.
    pub pass: Vec<String>,
    /// Values may start as paths do.
    pub set: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct NetworkSection {
    pub mode: Option<NetworkMode>,
    pub domains: Vec<HostPattern>,
    pub deny_domains: Vec<HostPattern>,
    pub listen: Vec<Port>,
    pub connect: Vec<Port>,
    /// Unix sockets, or directories of them.
    pub sockets: Vec<String>,
    pub forward: Vec<Forward>,
}

/// Overrides the domain lists.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub enum NetworkMode {
    /// No outside host, not even a template's
    None,
    /// Every host and port, with no proxy
    Open,
}

/// A file to copy before a launch if the destination does not exist yet.
#[derive(Clone, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[serde(deny_unknown_fields)]
pub struct FirstCopy {
    pub from: String,
    pub to: String,
    pub why: String,
}

impl Document {
    pub fn parse(source: Source) -> Result<Document, PolicyError> {
        let document: Document = FORMAT.parse(source)?;
        let invalid = |problem: &str| {
            Err(PolicyError::Invalid {
                file: source.name.to_owned(),
                problem: problem.to_owned(),
            })
        };
        let sections = [&document.macos, &document.linux].into_iter().flatten();
        for section in sections.clone() {
            if section.macos.is_some()
                || section.linux.is_some()
                || section.format.is_some()
                || section.description.is_some()
            {
                return invalid(
                    "`format`, `description`, [macos] and [linux] belong at the top level, not inside an OS section",
                );
            }
        }
        for section in sections.map(Box::as_ref).chain([&document]) {
            let network = &section.network;
            if network.mode.is_some() && !(network.domains.is_empty() && network.forward.is_empty())
            {
                return invalid(
                    "`mode` overrides `domains` and `forward`; under [network], keep one or the other",
                );
            }
            let unknown_template = section
                .extends
                .iter()
                .find_map(|name| Some((name, Template::named(name).err()?)));
            let unknown_group = || {
                section
                    .unprotect
                    .iter()
                    .find_map(|name| Some((name, sensitive::group(name).err()?)))
            };
            if let Some((name, error)) = unknown_template.or_else(unknown_group) {
                return Err(source.error_at_value(name, &error.to_string()).into());
            }
            let lists = [
                &section.read,
                &section.metadata,
                &section.deny,
                &section.deny_write,
            ];
            if let Some(entry) = lists.into_iter().flatten().find(|entry| entry.create) {
                return invalid(&format!(
                    "`create` on {:?} has no effect outside `write`; remove it",
                    entry.path
                ));
            }
        }
        Ok(document)
    }

    /// The part for every OS, then the part for `os`.
    pub fn sections(&self, os: Os) -> impl Iterator<Item = &Document> {
        let own = match os {
            Os::Macos => &self.macos,
            Os::Linux => &self.linux,
        };
        [self].into_iter().chain(own.as_deref())
    }
}

impl Entry {
    pub fn new(path: impl Into<String>) -> Entry {
        Entry {
            path: path.into(),
            ..Entry::default()
        }
    }

    /// Paths given as arguments start at the current directory. Only `~`, which shells leave
    /// alone in `--read=~/x`, means anything but itself.
    pub fn of_arguments(paths: &[PathBuf]) -> Result<Vec<Entry>, PolicyError> {
        let written = |path: &PathBuf| match path.to_str() {
            Some(text) if path.starts_with("~") => Ok(text.to_owned()),
            _ => absolute(path),
        };
        paths
            .iter()
            .map(|path| written(path).map(Entry::new))
            .collect()
    }

    pub fn because(self, why: impl Into<String>) -> Entry {
        Entry {
            why: Some(why.into()),
            ..self
        }
    }

    /// What would make this entry name something other than what its writer meant.
    fn problem(&self) -> Option<&'static str> {
        let bad_glob = |glob: &String| glob.split('/').any(|name| matches!(name, "" | "." | ".."));
        if self.path.is_empty() {
            Some("a path cannot be empty; write \".\" for the workspace")
        } else if self.path.contains('\0') {
            Some("a path cannot hold a NUL character")
        } else if self.path.starts_with('~') && self.path != "~" && !self.path.starts_with("~/") {
            Some("only `~/` names a home directory; write the full path, or start with ./")
        } else if self.path.starts_with('$')
            && !(self.path.starts_with("${") && self.path.contains('}'))
        {
            Some("write a variable as ${NAME}, the home directory as ~, or start with ./")
        } else if self.path.contains('*') && self.scope == Scope::Subpath {
            Some(
                "`*` in a path is no wildcard; write { path = \"DIRECTORY\", glob = \"PATTERN\" }, or match = \"literal\" for a name with a star",
            )
        } else if self
            .glob
            .as_ref()
            .is_some_and(|glob| glob.contains(['?', '[', '{']) || glob.matches("**").count() > 4)
        {
            Some("a glob knows only `*` and, up to four times, `**/`")
        } else if self.glob.as_ref().is_some_and(bad_glob) {
            Some("a glob is relative to `path`, with no `.`, `..`, or slash at either end")
        } else {
            None
        }
    }
}

impl<'de> Deserialize<'de> for Entry {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Entry, D::Error> {
        deserializer.deserialize_any(EntryVisitor)
    }
}

/// Unlike an untagged enum, a visitor keeps the position and the name of a mistaken key.
struct EntryVisitor;

impl EntryVisitor {
    fn checked<E: de::Error>(entry: Entry) -> Result<Entry, E> {
        entry
            .problem()
            .map_or(Ok(entry), |problem| Err(E::custom(problem)))
    }
}

impl<'de> de::Visitor<'de> for EntryVisitor {
    type Value = Entry;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("a path, or a table with a `path` key")
    }

    fn visit_str<E: de::Error>(self, path: &str) -> Result<Entry, E> {
        Self::checked(Entry::new(path))
    }

    fn visit_map<A: MapAccess<'de>>(self, map: A) -> Result<Entry, A::Error> {
        Self::checked(Entry::deserialize(de::value::MapAccessDeserializer::new(
            map,
        ))?)
    }
}
