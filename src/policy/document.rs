//! The TOML model that templates and users' policy files share.

use std::collections::BTreeMap;

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::agent_home::HomeSection;
use super::builtin::Template;
use super::catalogue::{CATALOGUE, CredentialStore, ProtectedPaths, WatchedKey};
use super::conditional::Conditional;
use super::host::{Forward, HostPattern};
use super::settings::Settings;
use super::{Access, Entry, PolicyError, Port, SystemRule};
use crate::os::Os;
use crate::text::{Source, TomlFormat};

pub const FORMAT: TomlFormat = TomlFormat {
    version: 2,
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
                "repository",
                "worktrees",
                "borrow",
                "inherit",
            ],
        ),
        ("env", &["pass", "set", "redact"]),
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
    /// The tool works on the workspace's git repository, and needs all of it.
    pub repository: bool,
    /// Directories, from the top of the workspace, in which the tool adds worktrees.
    pub worktrees: Vec<String>,
    pub settings: Vec<Settings>,
    pub home: Vec<HomeSection>,
    pub conditional: Vec<Conditional>,
    pub credentials: Vec<CredentialStore>,
    /// By the name of their group.
    pub protected: BTreeMap<String, ProtectedPaths>,
    pub watched: Vec<WatchedKey>,
    pub macos: Option<Box<Document>>,
    pub linux: Option<Box<Document>>,

    // How the tool is tested, which is for `measure` and the test suite to read.
    pub probe: IgnoredAny,
    pub lived_in: IgnoredAny,
    pub borrow: IgnoredAny,
    pub inherit: IgnoredAny,
    pub walk: IgnoredAny,
}

/// What the directories above a grant give away.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
#[serde(rename_all = "lowercase")]
pub enum Ancestors {
    /// Nothing. Only for the experiment that shows who needs more.
    #[serde(skip_deserializing)]
    #[cfg_attr(feature = "cli", value(skip))]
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
    /// Names whose values are URLs, to pass without the user names and passwords in them.
    pub redact: Vec<String>,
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
#[derive(Clone, Copy, Debug, PartialEq, Eq, Deserialize, Serialize)]
#[cfg_attr(feature = "cli", derive(clap::ValueEnum))]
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
                .chain(
                    section
                        .conditional
                        .iter()
                        .flat_map(|one| &one.unless_template),
                )
                .find_map(|name| Some((name, Template::named(name).err()?)));
            let unknown_group = || {
                section
                    .unprotect
                    .iter()
                    .chain(section.protected.keys())
                    .chain(section.home.iter().flat_map(|home| &home.group))
                    .find_map(|name| Some((name, CATALOGUE.group(name).err()?)))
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
            if let Some(entry) = lists
                .into_iter()
                .flatten()
                .find(|entry| entry.create || entry.touch)
            {
                return invalid(&format!(
                    "`{}` on {:?} has no effect outside `write`; remove it",
                    if entry.create { "create" } else { "touch" },
                    entry.path
                ));
            }
            let others = [
                &section.write,
                &section.metadata,
                &section.deny,
                &section.deny_write,
            ];
            if let Some(entry) = others
                .into_iter()
                .flatten()
                .find(|entry| entry.follow_links)
            {
                return invalid(&format!(
                    "`follow_links` on {:?} works only in `read`; remove it",
                    entry.path
                ));
            }
            let is_plain =
                |name: &str| !matches!(name, "" | "." | ".." | "~") && !name.contains(['*', '$']);
            if let Some(path) =
                (section.worktrees.iter()).find(|path| !path.split('/').all(is_plain))
            {
                return invalid(&format!(
                    "{path:?} in `worktrees` must be a plain path below the workspace, such as \"trees\""
                ));
            }
            if let Some(problem) = (section.settings.iter().find_map(Settings::problem))
                .or(section.home.iter().find_map(HomeSection::problem))
            {
                return invalid(problem);
            }
        }
        Ok(document)
    }

    /// What this section grants, apart from metadata.
    pub fn granted(&self) -> Vec<(Access, Entry)> {
        let settings = self.settings.iter().flat_map(|settings| {
            let is_copied = settings.copy.as_ref().is_some_and(|to| to.always);
            let files = settings
                .file_entries()
                .filter(move |file| !is_copied || file.parents);
            files.chain(settings.paths.iter().map(|key| settings.path_entry(key)))
        });
        let read = settings
            .chain(self.read.clone())
            .map(|entry| (Access::Read, entry));
        let write = self
            .write
            .iter()
            .map(|entry| (Access::Write, entry.clone()));
        read.chain(write).collect()
    }

    /// The oldest format that can hold this document, so that more releases can read it.
    pub fn oldest_format(&self) -> u32 {
        let lists = [
            &self.read,
            &self.write,
            &self.metadata,
            &self.deny,
            &self.deny_write,
        ];
        let mut sections = [&self.macos, &self.linux].into_iter().flatten();
        let needs_2 = self.repository
            || !(self.worktrees.is_empty() && self.home.is_empty())
            || !(self.settings.is_empty() && self.conditional.is_empty())
            || !(self.credentials.is_empty() && self.protected.is_empty())
            || !(self.watched.is_empty() && self.env.redact.is_empty())
            || lists.into_iter().flatten().any(Entry::needs_format_2)
            || sections.any(|section| section.oldest_format() == 2);
        if needs_2 { 2 } else { 1 }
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
