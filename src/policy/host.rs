//! Hosts as a policy lists them and as a client asks for them, in one canonical spelling.

use std::fmt;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};
use std::str::FromStr;

use idna::AsciiDenyList;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

/// The limits of DNS, in bytes.
const MAX_NAME: usize = 253;
const MAX_LABEL: usize = 63;

/// One host.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Host {
    /// Lower-case ASCII (Punycode for other scripts), without a trailing dot.
    Name(String),
    /// Never an IPv4 address in IPv6 form.
    Address(IpAddr),
}

/// `HOST:PORT`.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Endpoint {
    pub host: Host,
    pub port: u16,
}

/// `example.com`, `*.example.com` or an IP address, on one port (`:443`) or else on all.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct HostPattern {
    host: Host,
    /// Stands for the names below `host`, at any depth, and not for `host` itself.
    wildcard: bool,
    port: Option<u16>,
}

/// `LOCALPORT:HOST:PORT`: a loopback port that leads to one endpoint.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Forward {
    pub local_port: u16,
    pub to: Endpoint,
}

/// Why a text names no host. Callers show the text itself, as clap and toml do.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum HostError {
    #[error("the host is missing")]
    Empty,
    #[error("expected a host, not a URL: write `{host}`")]
    Url { host: String },
    #[error("access is by whole host, without a path or an address range: write `{host}`")]
    Path { host: String },
    #[error("a host has no user name: write `{host}`")]
    User { host: String },
    #[error("list one host at a time, without commas or spaces")]
    Several,
    #[error("`*` alone would match every host; for that, use `--network open`")]
    Everything,
    #[error("a wildcard is a leading `*.` before a name, as in `*.example.com`")]
    Wildcard,
    #[error("`{0}` is not a port: ports run from 1 to 65535")]
    Port(String),
    #[error("the port is missing: write HOST:PORT")]
    NoPort,
    #[error("not an IP address: write one like `192.0.2.1`, `2001:db8::1` or `[2001:db8::1]:443`")]
    Address,
    #[error("not a host name: use letters, digits and hyphens, with single dots between the parts")]
    Name,
    #[error("a host name has at most {MAX_NAME} characters, and {MAX_LABEL} between two dots")]
    TooLong,
    #[error("expected LOCALPORT:HOST:PORT, as in `5432:db.example.com:5432`")]
    Forward,
}

impl Endpoint {
    /// The server of a registry's URL.
    pub fn of_url(url: &str) -> Option<Endpoint> {
        let url: hyper::Uri = crate::text::without_credentials(url).parse().ok()?;
        let port = match url.scheme_str()? {
            "http" | "sparse+http" => 80,
            _ => 443,
        };
        format!("{}:{}", url.host()?, url.port_u16().unwrap_or(port))
            .parse()
            .ok()
    }
}

impl HostPattern {
    pub fn matches(&self, endpoint: &Endpoint) -> bool {
        self.port.is_none_or(|port| port == endpoint.port) && self.matches_host(&endpoint.host)
    }

    /// Whether this matches `host` on any port at all.
    pub fn matches_host(&self, host: &Host) -> bool {
        match (&self.host, host) {
            (Host::Name(parent), Host::Name(name)) if self.wildcard => name
                .strip_suffix(parent)
                .is_some_and(|front| front.ends_with('.')),
            (listed, host) => listed == host,
        }
    }

    pub fn port(&self) -> Option<u16> {
        self.port
    }
}

/// What the lists of allowed and denied hosts say to an endpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Listing<'a> {
    Allowed,
    /// A deny wins over any allow.
    Denied(&'a HostPattern),
    NotListed,
}

impl<'a> Listing<'a> {
    /// A name that leads to a local address needs that address listed too, which only for
    /// `localhost` is known without a lookup.
    pub fn without_lookup(
        endpoint: &Endpoint,
        allow: impl IntoIterator<Item = &'a HostPattern> + Copy,
        deny: impl IntoIterator<Item = &'a HostPattern> + Copy,
    ) -> Listing<'a> {
        let addresses = match &endpoint.host {
            Host::Name(name) => fixed_addresses(name).unwrap_or_default(),
            Host::Address(_) => Vec::new(),
        };
        let by_address = addresses.into_iter().map(|address| {
            Listing::of(
                &Endpoint {
                    host: address.into(),
                    port: endpoint.port,
                },
                allow,
                deny,
            )
        });
        match Listing::of(endpoint, allow, deny) {
            Listing::Allowed => by_address
                .min_by_key(|listing| *listing != Listing::Allowed)
                .unwrap_or(Listing::Allowed),
            refused => refused,
        }
    }

    pub fn of(
        endpoint: &Endpoint,
        allow: impl IntoIterator<Item = &'a HostPattern>,
        deny: impl IntoIterator<Item = &'a HostPattern>,
    ) -> Listing<'a> {
        let matches = |pattern: &&HostPattern| pattern.matches(endpoint);
        match deny.into_iter().find(matches) {
            Some(pattern) => Listing::Denied(pattern),
            None if allow.into_iter().any(|pattern| matches(&pattern)) => Listing::Allowed,
            None => Listing::NotListed,
        }
    }
}

/// The addresses of a name whose meaning RFC 6761 fixes, so that it is never looked up.
pub fn fixed_addresses(name: &str) -> Option<Vec<IpAddr>> {
    match name.rsplit('.').next()? {
        "localhost" => Some(vec![Ipv4Addr::LOCALHOST.into(), Ipv6Addr::LOCALHOST.into()]),
        "invalid" => Some(Vec::new()),
        _ => None,
    }
}

impl From<IpAddr> for Host {
    fn from(address: IpAddr) -> Host {
        Host::Address(address.to_canonical())
    }
}

impl From<Host> for HostPattern {
    fn from(host: Host) -> HostPattern {
        HostPattern {
            host,
            wildcard: false,
            port: None,
        }
    }
}

impl From<Endpoint> for HostPattern {
    fn from(Endpoint { host, port }: Endpoint) -> HostPattern {
        HostPattern {
            port: Some(port),
            ..host.into()
        }
    }
}

impl FromStr for Host {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Host, HostError> {
        if text.contains([':', '[', ']']) {
            let bare = text.strip_prefix('[').and_then(|t| t.strip_suffix(']'));
            let address = bare.unwrap_or(text).parse::<Ipv6Addr>();
            return Ok(IpAddr::from(address.map_err(|_| HostError::Address)?).into());
        }
        let name = canonical_name(text)?;
        if ends_in_number(&name) {
            // Resolvers read `127.1` and `0x7f000001` as addresses, so they cannot pass as names.
            let address = name.parse().map_err(|_| HostError::Address)?;
            return Ok(Host::Address(address));
        }
        Ok(Host::Name(name))
    }
}

fn canonical_name(text: &str) -> Result<String, HostError> {
    if text.is_empty() {
        return Err(HostError::Empty);
    }
    if text.contains('*') {
        return Err(HostError::Wildcard);
    }
    let ascii = idna::domain_to_ascii_cow(text.as_bytes(), AsciiDenyList::URL);
    let ascii = ascii.map_err(|_| HostError::Name)?;
    let name = ascii.strip_suffix('.').unwrap_or(&ascii);
    let in_label = |c: char| c.is_ascii_alphanumeric() || matches!(c, '-' | '_');
    let mut labels = name.split('.');
    if name.len() > MAX_NAME || labels.clone().any(|label| label.len() > MAX_LABEL) {
        Err(HostError::TooLong)
    } else if labels.all(|label| !label.is_empty() && label.chars().all(in_label)) {
        Ok(name.to_owned())
    } else {
        Err(HostError::Name)
    }
}

fn ends_in_number(name: &str) -> bool {
    let last = name.rsplit('.').next().unwrap_or(name);
    match last.strip_prefix("0x") {
        Some(digits) => digits.chars().all(|c| c.is_ascii_hexdigit()),
        None => last.chars().all(|c| c.is_ascii_digit()),
    }
}

/// Names the mistake in what people paste in place of `HOST[:PORT]`.
fn refuse_pasted(text: &str) -> Result<(), HostError> {
    let (has_scheme, rest) = match text.split_once("://") {
        Some((_, rest)) => (true, rest),
        None => (false, text),
    };
    let authority = rest.split(['/', '?', '#']).next().unwrap_or(rest);
    let host = authority.rsplit('@').next().unwrap_or(authority).to_owned();
    if text.contains(|c: char| c == ',' || c.is_whitespace()) {
        Err(HostError::Several)
    } else if host.is_empty() {
        Err(HostError::Empty)
    } else if has_scheme {
        Err(HostError::Url { host })
    } else if authority.contains('@') {
        // After the colon of `git@host:repo` comes a path.
        let host = match host.split_once(':') {
            Some((name, tail)) if parse_port(tail).is_err() => format!("{name}:22"),
            _ => host,
        };
        Err(HostError::User { host })
    } else if authority != rest {
        Err(HostError::Path { host })
    } else {
        Ok(())
    }
}

fn split_port(text: &str) -> Result<(&str, Option<u16>), HostError> {
    refuse_pasted(text)?;
    match text.rsplit_once(':') {
        // Any other colon is part of an IPv6 address.
        Some((host, port)) if host.ends_with(']') || !host.contains(':') => {
            Ok((host, Some(parse_port(port)?)))
        }
        _ => Ok((text, None)),
    }
}

fn parse_port(text: &str) -> Result<u16, HostError> {
    text.parse()
        .ok()
        .filter(|&port| port != 0 && !text.starts_with('+'))
        .ok_or_else(|| HostError::Port(text.to_owned()))
}

impl FromStr for Endpoint {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Endpoint, HostError> {
        let (host, port) = split_port(text.trim())?;
        Ok(Endpoint {
            host: host.parse()?,
            port: port.ok_or(HostError::NoPort)?,
        })
    }
}

impl FromStr for HostPattern {
    type Err = HostError;

    fn from_str(text: &str) -> Result<HostPattern, HostError> {
        let (hosts, port) = split_port(text.trim())?;
        let (host, wildcard) = match hosts.strip_prefix("*.") {
            Some(parent) => (parent.parse()?, true),
            None if hosts == "*" => return Err(HostError::Everything),
            None if hosts.starts_with('.') => return Err(HostError::Wildcard),
            None => (hosts.parse()?, false),
        };
        if wildcard && matches!(host, Host::Address(_)) {
            return Err(HostError::Wildcard);
        }
        Ok(HostPattern {
            host,
            wildcard,
            port,
        })
    }
}

impl FromStr for Forward {
    type Err = HostError;

    fn from_str(text: &str) -> Result<Forward, HostError> {
        let parts = text.trim().split_once(':');
        let parts = parts.filter(|(_, to)| to.contains(':'));
        let (local_port, to) = parts.ok_or(HostError::Forward)?;
        Ok(Forward {
            local_port: parse_port(local_port)?,
            to: to.parse()?,
        })
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Host::Name(name) => f.write_str(name),
            Host::Address(IpAddr::V4(address)) => write!(f, "{address}"),
            Host::Address(IpAddr::V6(address)) => write!(f, "[{address}]"),
        }
    }
}

impl fmt::Display for Endpoint {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.host, self.port)
    }
}

impl fmt::Display for HostPattern {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}{}", if self.wildcard { "*." } else { "" }, self.host)?;
        self.port.map_or(Ok(()), |port| write!(f, ":{port}"))
    }
}

impl fmt::Display for Forward {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}:{}", self.local_port, self.to)
    }
}

macro_rules! serde_as_string {
    ($($name:ty),+) => {$(
        impl Serialize for $name {
            fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let text = String::deserialize(deserializer)?;
                let invalid = |error| serde::de::Error::custom(format_args!("{text:?}: {error}"));
                text.parse().map_err(invalid)
            }
        }
    )+};
}

serde_as_string!(HostPattern, Forward);

#[cfg(test)]
mod tests;
