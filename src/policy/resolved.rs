//! A policy made concrete for one target: plain data, ready to render.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;

use super::{AbsPath, Ancestors, FirstCopy, Network, Reach, Region, SystemRule, Target};

#[derive(Clone, Debug)]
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
    /// Variables to keep although they look like credentials.
    pub pass_env: BTreeSet<String>,
    pub set_env: BTreeMap<String, EnvValue>,
    /// With both paths absolute.
    pub copies: Vec<FirstCopy>,
    /// The repositories that the sandbox can write to.
    pub repositories: Vec<super::git::Repository>,
    /// What was left out or will not work, a sentence each, for the user to see.
    pub warnings: Vec<String>,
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
    /// The path as its entry wrote it, such as `~/.npm`.
    pub written: String,
    /// The symlinks between the written path and the region.
    pub links: Vec<AbsPath>,
    pub why: String,
    /// Who needs it.
    pub tools: Vec<String>,
    /// Make the directory before a launch.
    pub create: bool,
    /// Its written path lies in a credential store, which it therefore opens that far.
    pub names_credential: bool,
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
    Region(Region),
}

/// Where a rule came from.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Origin {
    Runtime,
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
}

impl fmt::Display for Origin {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Origin::Runtime => f.write_str("runtime"),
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
            written: region.to_string(),
            region,
            access,
            origin,
            links: Vec::new(),
            why: why.into(),
            tools: Vec::new(),
            create: false,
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
            exception: None,
            origin,
            links: Vec::new(),
            why: why.into(),
        }
    }
}

impl Resolved {
    /// Lifts every limit but those on the network, for a control run.
    pub fn open_all_but_network(&mut self) {
        let why = "a control run";
        let operations = [
            "file-ioctl",
            "iokit*",
            "ipc*",
            "mach*",
            "process*",
            "pseudo-tty",
            "sysctl*",
            "system*",
            "user-preference*",
        ];
        let allow = operations.map(str::to_owned).into();
        self.rules.push((
            Origin::Launch,
            SystemRule {
                allow,
                why: why.to_owned(),
                ..SystemRule::default()
            },
        ));
        self.grants.push(Grant::new(
            Region::subpath(AbsPath::root()),
            Access::Write,
            Origin::Launch,
            why,
        ));
        self.denies.clear();
    }

    /// Where the grants give at least `access`, before any deny.
    pub fn reach(&self, access: Access) -> Reach {
        let grants = self.grants.iter().filter(|grant| grant.access >= access);
        Reach::new(self.target.os, grants.map(|grant| &grant.region))
    }
}
