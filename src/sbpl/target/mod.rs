//! What an operation is done to.

mod attribute;
mod spelling;

use std::borrow::Cow;
use std::net::{IpAddr, Ipv4Addr, SocketAddr};

use super::pattern::PathMatching;
pub(super) use attribute::{AF_INET, AF_INET6, AF_SYSTEM, AF_UNIX};
pub use attribute::{Attribute, Process, Protocol, VnodeType};

/// What an operation is done to: a path, an address, a name or a process.
///
/// What it leaves unsaid is unknown, and a verdict that depends on that is
/// [`Unknown`](super::Verdict::Unknown). The default target says nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Target<'a> {
    pub(super) form: Form,
    /// The path or the name.
    pub(super) text: Cow<'a, str>,
    values: [Option<i64>; Attribute::COUNT],
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) enum Form {
    #[default]
    Unsaid,
    Path,
    Address,
    /// A socket that is known only by its domain, type and protocol.
    Socket,
    Name,
    /// A Mach name outside the global namespace, with the filter that tests it.
    ScopedName(&'static str),
}

/// The filters for Mach names that `global-name` does not match.
pub(super) const MACH_SCOPES: [&str; 2] = ["local-name", "xpc-service-name"];

impl<'a> Target<'a> {
    pub(super) fn new(form: Form, text: impl Into<Cow<'a, str>>) -> Target<'a> {
        Target {
            form,
            text: text.into(),
            values: Default::default(),
        }
    }

    /// A file or a Unix socket, by its absolute path with symlinks resolved.
    pub fn path(path: impl Into<Cow<'a, str>>) -> Target<'a> {
        Target::new(Form::Path, path)
    }

    /// A Mach service, sysctl, preference domain or whatever else the operation names.
    pub fn name(name: impl Into<Cow<'a, str>>) -> Target<'a> {
        Target::new(Form::Name, name)
    }

    /// The remote address of `network-outbound`, or the local one of a bind or a listen.
    pub fn address(protocol: Protocol, address: SocketAddr) -> Target<'a> {
        Target::new(Form::Address, "")
            .with_protocol(protocol)
            .with_ip(address.ip())
            .with(Attribute::Port, address.port().into())
    }

    /// Says what type of file the path is.
    pub fn with_vnode_type(self, kind: VnodeType) -> Target<'a> {
        self.with(Attribute::VnodeType, kind as i64)
    }

    /// The path, if the target is one.
    pub fn as_path(&self) -> Option<&str> {
        (self.form == Form::Path).then_some(&self.text)
    }

    /// The same facts about another path.
    pub(crate) fn with_path(self, path: impl Into<Cow<'a, str>>) -> Target<'a> {
        Target {
            text: path.into(),
            ..self
        }
    }

    /// The path or name in the spelling that patterns compare.
    pub(super) fn key(&self, matching: PathMatching) -> Cow<'_, str> {
        match self.form {
            Form::Path => matching.key(&self.text),
            _ => Cow::Borrowed(&self.text),
        }
    }

    pub(super) fn with(mut self, attribute: Attribute, value: i64) -> Target<'a> {
        self.values[attribute as usize] = Some(attribute.significant(value));
        self
    }

    pub(crate) fn get(&self, attribute: Attribute) -> Option<i64> {
        self.values[attribute as usize]
    }

    pub(crate) fn with_protocol(self, protocol: Protocol) -> Target<'a> {
        let number = match protocol {
            Protocol::Tcp => 6,
            Protocol::Udp => 17,
        };
        self.with(Attribute::SocketType, protocol as i64)
            .with(Attribute::SocketProtocol, number)
    }

    fn with_ip(self, ip: IpAddr) -> Target<'a> {
        // Neither the rest of 127/8 nor an IPv4-mapped address is `localhost` to Seatbelt.
        let (domain, loopback) = match ip {
            IpAddr::V4(ip) => (AF_INET, ip == Ipv4Addr::LOCALHOST),
            IpAddr::V6(ip) => (AF_INET6, ip.is_loopback()),
        };
        self.with(Attribute::SocketDomain, domain).with(
            Attribute::Localhost,
            (loopback || ip.is_unspecified()).into(),
        )
    }
}
