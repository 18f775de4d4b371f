//! The TOML model that templates and users' policy files share.

use std::collections::{BTreeMap, BTreeSet};

use serde::de::IgnoredAny;
use serde::{Deserialize, Serialize};

use super::agent_home::HomeSection;

use super::catalogue::{CredentialStore, ProtectedPaths, WatchedKey};
use super::conditional::Conditional;
use super::host::{Forward, HostPattern};
use super::secret::{Route, SecretSection};
use super::settings::Settings;
use super::{AbsPath, Access, Entry, Filter, Glob, Port, SystemRule};
use crate::os::Os;
use crate::text::TomlFormat;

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
                "other_programs",
                "read",
                "write",
                "metadata",
                "deny",
                "deny_write",
                "unprotect",
                "ancestors",
                "repository",
                "own_loopback",
                "open_urls",
                "worktrees",
                "temp_caches",
                "borrow",
                "inherit",
            ],
        ),
        ("env", &["pass", "set", "redact", "options"]),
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
    /// Templates, and other policy files, that apply too.
    pub extends: Vec<String>,
    /// Commands whose installs are readable, found through `PATH`.
    pub programs: Vec<String>,
    /// Commands that may be kept in a folder with the user's other files, so that only `bin`, `lib`
    /// and the like are readable.
    pub other_programs: Vec<String>,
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
    /// The tool's processes talk to each other over loopback. Only Linux can give them their own.
    pub own_loopback: bool,
    /// The command can have `https` URLs opened in the user's browser.
    pub open_urls: bool,
    pub settings: Vec<Settings>,
    pub home: Vec<HomeSection>,
    pub conditional: Vec<Conditional>,
    pub credentials: Vec<CredentialStore>,
    /// By the name of their group.
    pub protected: BTreeMap<String, ProtectedPaths>,
    pub watched: Vec<WatchedKey>,
    pub route: Vec<Route>,
    /// The secrets to keep outside, by the names of their variables.
    pub secret: BTreeMap<String, SecretSection>,
    /// With `false`, `--auto` passes keys in, as templates do without it.
    pub route_secrets: Option<bool>,
    /// When `--auto` chooses this template.
    pub detect: Option<Detect>,
    /// What applies only under `--auto`.
    pub auto: Option<Box<Document>>,
    /// Variables that each name a cache, and the name of the private one that takes its place.
    pub caches: BTreeMap<String, String>,
    /// Folders in `TMPDIR` that are symlinks to private caches of the same names, and so outlast the run.
    pub temp_caches: BTreeSet<String>,
    /// For each command's name, arguments that go before the user's.
    pub arguments: BTreeMap<String, Vec<String>>,
    pub macos: Option<Box<Document>>,
    pub linux: Option<Box<Document>>,

    // How the tool is tested, which is for `measure` and the test suite to read.
    pub probe: IgnoredAny,
    pub lived_in: IgnoredAny,
    pub borrow: IgnoredAny,
    pub inherit: IgnoredAny,
    pub walk: IgnoredAny,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Deserialize, Serialize)]
#[serde(default, deny_unknown_fields)]
pub struct Detect {
    /// Names of the command to run.
    pub commands: Vec<String>,
    /// Names of files in the project.
    pub files: Vec<Glob>,
    /// Programs of which one must be installed for a file to count. By default, the first of `programs`.
    pub needs: Vec<String>,
    /// Every project gets it.
    pub always: bool,
    /// One of these variables must have a value.
    pub if_variable: Vec<String>,
    /// None of these may have one.
    pub unless_variable: Vec<String>,
    /// A command that asks the user's registry for a package. `init` proposes the hosts that it tries.
    pub fetch: Option<String>,
}

/// Whether an item of `extends` or `unprotect` is a path, and not a template's or a group's name.
pub fn is_path(name: &str) -> bool {
    name.contains(['/', '.'])
}

/// What can be read of the directories above a grant.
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
    /// Options to add to a variable that holds a list of them, such as `JAVA_TOOL_OPTIONS`.
    pub options: BTreeMap<String, Vec<String>>,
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
    /// The entries of this section's lists of paths, each with the key of its list.
    pub(super) fn entries(&self) -> impl Iterator<Item = (&'static str, &Entry)> {
        let lists = [
            ("read", &self.read),
            ("write", &self.write),
            ("metadata", &self.metadata),
            ("deny", &self.deny),
            ("deny_write", &self.deny_write),
        ];
        lists
            .into_iter()
            .flat_map(|(key, list)| list.iter().map(move |entry| (key, entry)))
    }

    /// What this section grants, apart from metadata.
    pub fn granted(&self) -> Vec<(Access, Entry)> {
        let settings = self.settings.iter().flat_map(|settings| {
            let is_copied = settings.copy.as_ref().is_some_and(|to| to.always);
            let files = settings
                .file_entries()
                .filter(move |file| !is_copied || file.parents);
            let keys = settings.paths.iter().chain(&settings.includes);
            files.chain(keys.map(|key| settings.path_entry(key)))
        });
        let read = settings
            .chain(self.home.iter().flat_map(HomeSection::named_entries))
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
        let mut sections = [&self.macos, &self.linux].into_iter().flatten();
        let mut names = self.extends.iter().chain(&self.unprotect);
        let mut ports = self.network.listen.iter().chain(&self.network.connect);
        let has_only_keys_of_1 = [
            self.detect.is_none() && self.auto.is_none() && !self.repository,
            self.caches.is_empty() && self.arguments.is_empty() && self.home.is_empty(),
            self.settings.is_empty() && self.conditional.is_empty() && self.worktrees.is_empty(),
            self.credentials.is_empty() && self.protected.is_empty() && self.watched.is_empty(),
            self.env.redact.is_empty()
                && self.env.options.is_empty()
                && self.temp_caches.is_empty(),
            !self.own_loopback && !self.open_urls && self.other_programs.is_empty(),
            self.route.is_empty() && self.secret.is_empty() && self.route_secrets.is_none(),
        ];
        let needs_2 = has_only_keys_of_1.contains(&false)
            || names.any(|name| is_path(name))
            || ports.any(|port| matches!(port, Port::Range(..)))
            || self.entries().any(|(_, entry)| entry.needs_format_2())
            || (self.rule.iter()).any(|rule| rule.only.contains_key(&Filter::LocalUdp))
            || sections.any(|section| section.oldest_format() == 2);
        if needs_2 { 2 } else { 1 }
    }

    /// The first key of this section that says where a secret comes from or goes.
    pub fn names_secrets(&self) -> Option<&'static str> {
        let keys = [
            ("route", !self.route.is_empty()),
            ("secret", !self.secret.is_empty()),
            ("route_secrets", self.route_secrets.is_some()),
        ];
        keys.into_iter()
            .find(|(_, is_there)| *is_there)
            .map(|(key, _)| key)
    }

    /// This section and all those in it.
    pub fn all_sections(&self) -> Vec<&Document> {
        let inner = [&self.auto, &self.macos, &self.linux].into_iter().flatten();
        Vec::from_iter(
            [self]
                .into_iter()
                .chain(inner.flat_map(|one| one.all_sections())),
        )
    }

    /// What it denies, and nothing that could open anything. Relative paths start at `base`.
    pub fn only_denies(&self, base: &AbsPath) -> Document {
        let placed = |entry: &Entry| match entry.parents || entry.path.starts_with(['/', '~', '$'])
        {
            true => entry.clone(),
            false => Entry {
                path: base.join(&entry.path).to_string(),
                ..entry.clone()
            },
        };
        let inner =
            |section: &Option<Box<Document>>| Some(Box::new(section.as_ref()?.only_denies(base)));
        Document {
            deny: self.deny.iter().map(placed).collect(),
            deny_write: self.deny_write.iter().map(placed).collect(),
            network: NetworkSection {
                mode: self.network.mode.filter(|mode| *mode == NetworkMode::None),
                deny_domains: self.network.deny_domains.clone(),
                ..NetworkSection::default()
            },
            auto: inner(&self.auto),
            macos: inner(&self.macos),
            linux: inner(&self.linux),
            ..Document::default()
        }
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
