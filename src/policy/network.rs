//! What a sandbox may reach over sockets.

use std::collections::BTreeSet;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};

use super::host::{Forward, HostPattern};
use super::{NetworkMode, NetworkSection, PolicyError, ResolvedPath};

/// Each port of a range costs a rule, and on Linux a relay.
const MAX_RANGE: u16 = 256;

/// SBPL has no word for a loopback of the sandbox's own. On Linux, a rule that allows this name asks
/// for one.
pub const OWN_LOOPBACK: &str = "@sbgen:own-loopback";

pub const DNS_PORT: u16 = 53;

/// A loopback TCP port.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Deserialize, Serialize)]
#[serde(try_from = "toml::Value", into = "toml::Value")]
pub enum Port {
    Number(u16),
    /// Both ends included. A resolved policy has their numbers instead.
    Range(u16, u16),
    Any,
}

/// The network part of a resolved policy.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Network {
    /// Every host and port, directly.
    pub open: bool,
    /// Reached through the proxy.
    pub domains: BTreeSet<HostPattern>,
    pub deny_domains: BTreeSet<HostPattern>,
    pub forward: BTreeSet<Forward>,
    pub listen: BTreeSet<Port>,
    pub connect: BTreeSet<Port>,
    /// Unix sockets, or directories of them, to bind and connect to.
    pub sockets: Vec<ResolvedPath>,
    /// The command may use every loopback port among its own processes. Only Linux can give that.
    pub own_loopback: bool,
}

impl Network {
    /// Whether a launch starts the proxy.
    pub fn is_proxied(&self) -> bool {
        !self.domains.is_empty() || !self.forward.is_empty()
    }

    /// `section` is all of a policy's, merged. `sockets` are where its sockets lead.
    pub(super) fn new(section: NetworkSection, sockets: Vec<ResolvedPath>) -> Network {
        Network {
            open: section.mode == Some(NetworkMode::Open),
            domains: section.domains.into_iter().collect(),
            deny_domains: section.deny_domains.into_iter().collect(),
            forward: section.forward.into_iter().collect(),
            listen: each_port(section.listen),
            connect: each_port(section.connect),
            sockets,
            own_loopback: false,
        }
    }

    /// An open network has no proxy to filter by name, so a list would be dropped unseen.
    pub(super) fn check(&self) -> Result<(), PolicyError> {
        let filters = !self.deny_domains.is_empty() || self.is_proxied();
        if self.open && filters {
            Err(PolicyError::OpenNetworkWithDomains)
        } else {
            Ok(())
        }
    }
}

fn each_port(ports: Vec<Port>) -> BTreeSet<Port> {
    let each = |port| match port {
        Port::Range(first, last) => Vec::from_iter((first..=last).map(Port::Number)),
        one => vec![one],
    };
    ports.into_iter().flat_map(each).collect()
}

impl FromStr for Port {
    type Err = String;

    fn from_str(text: &str) -> Result<Port, String> {
        if let Some((first, last)) = text.split_once('-').filter(|(first, _)| !first.is_empty()) {
            return match (first.parse::<u16>(), last.parse::<u16>()) {
                (Ok(first @ 1..), Ok(last)) if first <= last && last - first < MAX_RANGE => {
                    Ok(Port::Range(first, last))
                }
                _ => Err(format!(
                    "{text} is not a range of ports; give FIRST-LAST with at most {MAX_RANGE} ports, or \"any\""
                )),
            };
        }
        match (text, text.parse()) {
            ("any" | "*", _) => Ok(Port::Any),
            (_, Ok(number @ 1..)) => Ok(Port::Number(number)),
            _ => Err(format!(
                "{text} is not a port; give a number from 1 to 65535, or \"any\""
            )),
        }
    }
}

/// As SBPL spells it.
impl fmt::Display for Port {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Port::Number(number) => number.fmt(f),
            Port::Range(first, last) => write!(f, "{first}-{last}"),
            Port::Any => f.write_str("*"),
        }
    }
}

impl TryFrom<toml::Value> for Port {
    type Error = String;

    fn try_from(value: toml::Value) -> Result<Port, String> {
        value
            .as_str()
            .map_or_else(|| value.to_string().parse(), str::parse)
    }
}

impl From<Port> for toml::Value {
    fn from(port: Port) -> toml::Value {
        match port {
            Port::Number(number) => i64::from(number).into(),
            Port::Range(..) => port.to_string().into(),
            Port::Any => "any".into(),
        }
    }
}
