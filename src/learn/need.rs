//! One thing that a policy can grant.

use std::fmt;

use crate::policy::host::HostPattern;
use crate::policy::{
    AbsPath, Access, Ancestors, Document, Entry, Filter, Port, Region, Scope, SystemRule,
};
use crate::text::shell_word;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Need {
    Domain(HostPattern),
    Connect(Port),
    Listen(Port),
    Socket(AbsPath),
    /// A Mach service, a sysctl or whatever else `filter` names.
    Named {
        operation: String,
        filter: Filter,
        name: String,
    },
    /// `--ancestors list`.
    ListAncestors,
    Path(PathNeed),
    Template(&'static str),
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct PathNeed {
    pub path: AbsPath,
    pub access: Access,
    pub scope: Scope,
    /// A directory to make before the launch, since Landlock can grant only what exists.
    pub create: bool,
}

impl PathNeed {
    pub fn new(path: AbsPath, access: Access, scope: Scope) -> PathNeed {
        PathNeed {
            path,
            access,
            scope,
            create: false,
        }
    }

    /// Whether this is only the metadata of one path.
    pub fn is_stat(&self) -> bool {
        (self.access, self.scope) == (Access::Metadata, Scope::Literal)
    }

    /// Whether granting this leaves nothing for `other` to add.
    pub fn covers(&self, other: &PathNeed) -> bool {
        let reaches = match (self.scope, other.scope) {
            (Scope::Literal, Scope::Subpath | Scope::Prefix) => false,
            (Scope::Subpath, Scope::Prefix) if self.path == other.path => false,
            _ => Region::new(self.path.clone(), self.scope).holds(&other.path),
        };
        // A profile lets each grant's ancestors be seen.
        let is_on_the_way = other.is_stat() && other.path.contains(&self.path);
        (reaches && self.access >= other.access) || is_on_the_way
    }

    fn entry(&self, home: &AbsPath) -> Entry {
        let path = from_home(&self.path, home);
        // A star would be taken for a mistaken wildcard, except in this spelling of the same thing.
        let (path, scope) = match self.scope {
            Scope::Subpath if path.contains('*') => (path + "/", Scope::Prefix),
            scope => (path, scope),
        };
        Entry {
            scope,
            create: self.create,
            ..Entry::new(path)
        }
    }
}

impl Need {
    pub fn as_path(&self) -> Option<&PathNeed> {
        match self {
            Need::Path(need) => Some(need),
            _ => None,
        }
    }

    /// Adds the grant, with `why` where the format has room for it. Paths in `home` start at `~`.
    pub fn add_to(&self, document: &mut Document, home: &AbsPath, why: &str) {
        let network = &mut document.network;
        match self {
            Need::Domain(pattern) => network.domains.push(pattern.clone()),
            Need::Connect(port) => network.connect.push(*port),
            Need::Listen(port) => network.listen.push(*port),
            Need::Socket(path) => network.sockets.push(from_home(path, home)),
            Need::Named {
                operation,
                filter,
                name,
            } => document.rule.push(SystemRule {
                allow: vec![operation.clone()],
                only: [(*filter, vec![name.clone()])].into(),
                why: why.to_owned(),
                ..SystemRule::default()
            }),
            Need::ListAncestors => document.ancestors = Some(Ancestors::List),
            Need::Path(need) => {
                let entries = match need.access {
                    Access::Metadata => &mut document.metadata,
                    Access::Read => &mut document.read,
                    Access::Write => &mut document.write,
                };
                entries.push(need.entry(home).because(why));
            }
            Need::Template(name) => document.extends.push((*name).to_owned()),
        }
    }

    /// To follow "add".
    pub fn in_words(&self) -> String {
        self.flag().map_or_else(
            || format!("`{self}` in a policy file"),
            |flag| format!("`{flag}`"),
        )
    }

    /// The flag that grants at least this, if there is one.
    pub fn flag(&self) -> Option<String> {
        let (name, value) = match self {
            Need::Domain(pattern) => ("domain", pattern.to_string()),
            Need::Connect(port) => ("connect", port_word(*port)),
            Need::Listen(port) => ("listen", port_word(*port)),
            Need::Socket(path) => ("socket", path.to_string()),
            Need::ListAncestors => ("ancestors", "list".to_owned()),
            Need::Template(name) => ("template", (*name).to_owned()),
            Need::Path(need) => match (need.access, need.scope) {
                (Access::Metadata, _) | (_, Scope::Prefix) => return None,
                (Access::Read, _) => ("read", need.path.to_string()),
                (Access::Write, _) => ("write", need.path.to_string()),
            },
            Need::Named { .. } => return None,
        };
        Some(format!("--{name} {}", shell_word(&value)))
    }
}

/// In the words of a policy file: `write /a/b`, `domain example.com:443`.
impl fmt::Display for Need {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Need::Domain(pattern) => write!(f, "domain {pattern}"),
            Need::Connect(port) => write!(f, "connect {}", port_word(*port)),
            Need::Listen(port) => write!(f, "listen {}", port_word(*port)),
            Need::Socket(path) => write!(f, "socket {path}"),
            Need::Named {
                operation, name, ..
            } => write!(f, "{operation} {name}"),
            Need::ListAncestors => f.write_str("ancestors list"),
            Need::Template(name) => write!(f, "template {name}"),
            Need::Path(need) => {
                let key = match need.access {
                    Access::Metadata => "metadata",
                    Access::Read => "read",
                    Access::Write => "write",
                };
                let star = if need.scope == Scope::Prefix { "*" } else { "" };
                write!(f, "{key} {}{star}", need.path)
            }
        }
    }
}

fn port_word(port: Port) -> String {
    match port {
        Port::Any => "any".to_owned(),
        numbers => numbers.to_string(),
    }
}

/// `path`, from `~` if it lies in `home`.
pub fn from_home(path: &AbsPath, home: &AbsPath) -> String {
    path.spelled_from(home, "~")
        .unwrap_or_else(|| path.to_string())
}
