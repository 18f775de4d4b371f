//! A policy made concrete for one target: plain data, which only `Enforced` hands out.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::sync::Arc;

use super::catalogue::WatchedKey;
use super::settings::SettingsCopy;
use super::{
    AbsPath, AgentHome, Ancestors, Evidence, FirstCopy, Hosts, Network, PathSet, Region,
    SystemRule, Target,
};

#[derive(Debug)]
pub struct Resolved {
    pub target: Target,
    /// The templates in use, each after those that it extends.
    pub templates: Vec<&'static str>,
    pub grants: Vec<Grant>,
    /// Each wins over every grant, except that a credential store yields to a grant that names it.
    pub denies: Vec<Deny>,
    pub rules: Vec<(Origin, SystemRule)>,
    pub ancestors: Ancestors,
    pub network: Network,
    pub hosts: Hosts,
    /// The text of `(with message …)` on each deny.
    pub tag: Option<String>,
    /// Variables to keep although they look like credentials.
    pub pass_env: BTreeSet<String>,
    pub set_env: BTreeMap<String, EnvValue>,
    /// Variables to pass without the user names and passwords in their URLs.
    pub redact_env: BTreeSet<String>,
    /// Options to add to variables, as the policy writes them.
    pub env_options: BTreeMap<String, Vec<String>>,
    pub opens_urls: bool,
    /// Values that tools' settings give to variables that are not set, for `set_env` to expand.
    pub settings_env: BTreeMap<String, String>,
    /// Private caches, for a launch to link into `TMPDIR` under their own names.
    pub temp_caches: BTreeSet<AbsPath>,
    /// Settings without their secrets, for a launch to hand over.
    pub settings_copies: Vec<SettingsCopy>,
    /// Granted files that a tool refuses unless root or the user owns them.
    pub owner_checked: Vec<AbsPath>,
    /// Those of the user's policy files, besides the built-in ones.
    pub watched: Vec<WatchedKey>,
    /// With both paths absolute.
    pub copies: Vec<FirstCopy>,
    /// Whether a launch grants the install of its command.
    pub grants_install: bool,
    /// Their installs are granted with what a launch adds.
    pub other_programs: BTreeSet<String>,
    pub secrets: Vec<super::secret::Secret>,
    pub homes: Vec<AgentHome>,
    /// For each command's name, arguments that go before the user's.
    pub arguments: BTreeMap<String, Vec<String>>,
    /// The repositories that the sandbox can write to.
    pub repositories: Vec<super::git::Repository>,
    /// What git would run in them at launch.
    pub survey: super::git::Survey,
    /// What was left out or will not work, a sentence each, for the user to see.
    pub warnings: Vec<String>,
    /// The same, where it matters only once a command runs.
    pub launch_warnings: Vec<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum EnvValue {
    /// From the command line: used as it stands.
    Exact(String),
    /// From a file: a leading `~` or `${NAME}` is expanded at launch, when `TMPDIR` is known.
    Expandable(String),
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Grant {
    pub region: Region,
    pub access: Access,
    pub origin: Origin,
    /// The entry that it comes from, such as `~/.npm`. One entry can give several grants.
    pub entry: String,
    /// The absolute path that was asked for, before its symlinks were followed.
    pub named: AbsPath,
    /// The symlinks between the named path and the region.
    pub links: Vec<AbsPath>,
    pub why: String,
    /// Who needs it.
    pub tools: Vec<String>,
    pub evidence: Option<Evidence>,
    /// What to make at its path before a launch, if nothing is there.
    pub create: Option<FileKind>,
    /// What it matches at launch is denied.
    pub only_new: bool,
    /// Its entries have grants of their own on Linux. It is then left with [`Access::Metadata`],
    /// and lets its directories be listed.
    pub by_entry: bool,
    /// Its named path lies in a credential store, so the deny of the store does not apply to it.
    pub names_credential: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FileKind {
    Directory,
    File,
}

/// Each includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Access {
    Metadata,
    Read,
    Write,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Deny {
    pub region: Region,
    /// Whether reading is denied too. Writing always is.
    pub hides: bool,
    /// Whether the path must also seem absent on Linux, as a hidden one does on macOS.
    pub seems_absent: bool,
    pub exception: Option<Exception>,
    pub origin: Origin,
    /// The symlinks that lead to the region, which must stay as they are.
    pub links: Vec<AbsPath>,
    pub why: String,
}

/// What a deny leaves alone.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Exception {
    Directories,
    Regions(Vec<Region>),
    /// All that is not in one of these directories, which have the same depth.
    Outside(Arc<[AbsPath]>),
    Several(Vec<Exception>),
}

/// Where a rule came from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    Runtime,
    /// What the user's variables name for any program, such as certificates.
    Environment,
    Baseline,
    Template(&'static str),
    /// The install of this program.
    Install(String),
    PolicyFile(String),
    /// A flag, or a call to the library.
    Flag,
    Workspace,
    /// Added for one launch.
    Launch,
    Credential,
    /// A protected group, by name.
    Protected(&'static str),
}

impl Origin {
    /// Whether the user wrote it.
    pub fn is_user(&self) -> bool {
        matches!(self, Origin::PolicyFile(_) | Origin::Flag)
    }

    pub fn is_user_or_workspace(&self) -> bool {
        self.is_user() || *self == Origin::Workspace
    }
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Origin::Runtime => f.write_str("runtime"),
            Origin::Environment => f.write_str("your environment"),
            Origin::Baseline => f.write_str("baseline"),
            Origin::Template(name) => write!(f, "template {name}"),
            Origin::Install(program) => write!(f, "install of {program}"),
            Origin::PolicyFile(file) => write!(f, "policy {file}"),
            Origin::Flag => f.write_str("command line"),
            Origin::Workspace => f.write_str("workspace"),
            Origin::Launch => f.write_str("this launch"),
            Origin::Credential => f.write_str("credential store"),
            Origin::Protected(group) => write!(f, "protected, lifted by --unprotect {group}"),
        }
    }
}

impl Grant {
    pub fn new(region: Region, access: Access, origin: Origin, why: impl Into<String>) -> Grant {
        Grant {
            entry: region.to_string(),
            named: region.path.clone(),
            region,
            access,
            origin,
            links: Vec::new(),
            why: why.into(),
            tools: Vec::new(),
            evidence: None,
            create: None,
            only_new: false,
            by_entry: false,
            names_credential: false,
        }
    }
}

impl Deny {
    /// A deny of writing.
    pub fn new(region: Region, origin: Origin, why: impl Into<String>) -> Deny {
        Deny {
            region,
            hides: false,
            seems_absent: false,
            exception: None,
            origin,
            links: Vec::new(),
            why: why.into(),
        }
    }

    /// Whether `path` lies in its region, and not in its exception.
    pub fn applies_to(&self, path: &AbsPath) -> bool {
        self.region.holds(path) && !self.exception.as_ref().is_some_and(|one| one.spares(path))
    }
}

impl Exception {
    pub fn spares(&self, path: &AbsPath) -> bool {
        match self {
            Exception::Directories => path.as_path().is_dir(),
            Exception::Regions(spared) => spared.iter().any(|one| one.holds(path)),
            Exception::Outside(directories) => !directories.iter().any(|one| one.contains(path)),
            Exception::Several(all) => all.iter().any(|one| one.spares(path)),
        }
    }
}

impl Resolved {
    /// With nothing granted.
    pub(super) fn empty(target: Target) -> Resolved {
        Resolved {
            target,
            templates: Vec::new(),
            grants: Vec::new(),
            denies: Vec::new(),
            rules: Vec::new(),
            ancestors: Ancestors::default(),
            network: Network::default(),
            hosts: Hosts::default(),
            tag: None,
            pass_env: BTreeSet::new(),
            set_env: BTreeMap::new(),
            redact_env: BTreeSet::new(),
            env_options: BTreeMap::new(),
            opens_urls: false,
            settings_env: BTreeMap::new(),
            temp_caches: BTreeSet::new(),
            settings_copies: Vec::new(),
            owner_checked: Vec::new(),
            watched: Vec::new(),
            copies: Vec::new(),
            grants_install: true,
            other_programs: BTreeSet::new(),
            secrets: Vec::new(),
            homes: Vec::new(),
            arguments: BTreeMap::new(),
            repositories: Vec::new(),
            survey: super::git::Survey::default(),
            warnings: Vec::new(),
            launch_warnings: Vec::new(),
        }
    }

    /// Where the grants give at least `access`, before any deny.
    pub fn granted(&self, access: Access) -> PathSet {
        let grants = self.grants.iter().filter(|grant| grant.access >= access);
        PathSet::new(self.target.os, grants.map(|grant| &grant.region))
    }

    /// Whether the sandbox can read `file` although no grant of the user's names it.
    pub fn exposes(&self, file: &AbsPath) -> bool {
        let readable = (self.grants.iter()).filter(|grant| grant.access >= Access::Read);
        let grants = Vec::from_iter(readable.filter(|grant| grant.region.holds(file)));
        let is_named = |grant: &&Grant| grant.origin.is_user() && grant.region.path == *file;
        let hides = |deny: &Deny| deny.hides && deny.applies_to(file);
        !grants.is_empty() && !grants.iter().any(is_named) && !self.denies.iter().any(hides)
    }

    pub fn granted_sockets(&self) -> PathSet {
        PathSet::new(self.target.os, &Vec::from_iter(self.socket_regions()))
    }

    pub fn socket_regions(&self) -> impl Iterator<Item = Region> {
        let sockets = self.network.sockets.iter();
        sockets.map(|socket| Region::subpath(socket.path.clone()))
    }
}
