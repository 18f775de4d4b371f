//! What the sandbox refused.

use std::fmt;
use std::net::IpAddr;
use std::path::PathBuf;

use crate::denial::{self, Address, DeniedBy};

/// One kind of access that was refused. It displays as its operation and resource.
///
/// The command chose the names in it, so escape them before you show them.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Denial {
    /// The name of the process, or `proxy` for a host.
    pub process: String,
    /// The SBPL operation, such as `file-read-data` or `network-outbound`, on every system.
    pub operation: String,
    /// What the operation was done to, if it has an object.
    pub resource: Option<Resource>,
    /// How often it was refused.
    pub count: u64,
    /// Whether programs are known to work despite it.
    pub is_harmless: bool,
    /// Whether macOS itself refused it (TCC, SIP), so that no grant would help.
    pub is_system_policy: bool,
}

/// The object of a [`Denial`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Resource {
    /// A file, directory or Unix socket.
    Path(PathBuf),
    /// A host that the proxy was asked for.
    Host {
        /// A name or an IP address, as [`Policy::domain`](super::Policy::domain) takes it.
        host: String,
        /// Its port.
        port: u16,
    },
    /// The remote address of a direct connection, or the local address of a bind.
    Address {
        /// macOS does not report it.
        ip: Option<IpAddr>,
        /// Its port.
        port: u16,
    },
    /// A Mach service, a sysctl, or a name that the log cut short.
    Other(String),
}

impl Denial {
    pub(super) fn new(denial: denial::Denial) -> Denial {
        Denial {
            is_harmless: denial.noise().is_some(),
            is_system_policy: denial.origin == DeniedBy::SystemPolicy,
            process: denial.process,
            operation: denial.operation.into(),
            resource: denial.target.map(Resource::new),
            count: denial.count,
        }
    }
}

impl Resource {
    fn new(resource: denial::Resource) -> Resource {
        use denial::Resource::*;
        match resource {
            Path(path) => Resource::Path(path.into()),
            Host(endpoint) => Resource::Host {
                host: endpoint.host.to_string(),
                port: endpoint.port,
            },
            Remote(Address { ip, port }) | Local(Address { ip, port }) => {
                Resource::Address { ip, port }
            }
            Name(text) | Truncated(text) => Resource::Other(text),
        }
    }
}

impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.operation)?;
        (self.resource.iter()).try_for_each(|resource| write!(f, " {resource}"))
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Resource::Path(path) => path.display().fmt(f),
            Resource::Host { host, port } => write!(f, "{host}:{port}"),
            &Resource::Address { ip, port } => Address { ip, port }.fmt(f),
            Resource::Other(text) => f.write_str(text),
        }
    }
}
