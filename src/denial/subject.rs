//! What was denied: an operation and a resource. JSON has both as the unified log spells them.

use std::borrow::Cow;
use std::fmt;
use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};

use super::message;
use crate::policy::AbsPath;
use crate::policy::host::Endpoint;
use crate::sbpl::Operation;

/// An operation under the name that was reported. Real logs have aliases, and names that no
/// profile can use.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub struct LoggedOperation {
    name: Cow<'static, str>,
    known: Option<Operation>,
}

impl LoggedOperation {
    pub fn name(&self) -> &str {
        &self.name
    }

    pub fn known(&self) -> Option<Operation> {
        self.known
    }

    /// Whether it is of the family `file-read*`.
    pub fn reads_file(&self) -> bool {
        self.name.starts_with("file-read")
    }

    /// Whether it is of the family `file-write*`.
    pub fn writes_file(&self) -> bool {
        self.name.starts_with("file-write")
    }

    /// Whether macOS refuses it in every sandbox, without asking a rule.
    pub fn is_always_refused(&self) -> bool {
        let families = ["forbidden-", "job-creation", "file-write-setugid"];
        families.iter().any(|start| self.name.starts_with(start))
    }

    pub fn starts_setuid_program(&self) -> bool {
        self.name == "forbidden-exec-sugid"
    }
}

impl From<Operation> for LoggedOperation {
    fn from(operation: Operation) -> LoggedOperation {
        LoggedOperation {
            name: operation.name().into(),
            known: Some(operation),
        }
    }
}

impl From<String> for LoggedOperation {
    fn from(name: String) -> LoggedOperation {
        LoggedOperation {
            known: Operation::named(&name),
            name: name.into(),
        }
    }
}

impl From<LoggedOperation> for String {
    fn from(operation: LoggedOperation) -> String {
        operation.name.into_owned()
    }
}

impl PartialEq<Operation> for LoggedOperation {
    fn eq(&self, other: &Operation) -> bool {
        self.known == Some(*other)
    }
}

impl fmt::Display for LoggedOperation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.name)
    }
}

/// What a denied operation was done to.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(from = "String", into = "String")]
pub enum Resource {
    /// A file or a Unix socket, by its absolute path as it was reported.
    Path(String),
    /// What a client asked the proxy for: `remote:example.com:443`.
    Host(Endpoint),
    /// The other end of a direct connection: `remote:*:443`.
    Remote(Address),
    /// What a socket was to be bound to: `local:*:3000`.
    Local(Address),
    /// A Mach service, a sysctl or whatever else the log printed.
    Name(String),
    /// The start of any of these, where the log cut the message short.
    Truncated(String),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Address {
    /// macOS logs none.
    pub ip: Option<IpAddr>,
    pub port: u16,
}

impl Resource {
    pub fn path(&self) -> Option<AbsPath> {
        match self {
            Resource::Path(path) => Some(AbsPath::from_text(path)),
            _ => None,
        }
    }
}

impl From<&AbsPath> for Resource {
    fn from(path: &AbsPath) -> Resource {
        Resource::Path(path.to_string())
    }
}

/// Reads a log or a saved report. Any text is kept, and displays unchanged.
impl From<String> for Resource {
    fn from(text: String) -> Resource {
        if message::is_cut_short(&text) {
            return Resource::Truncated(text);
        } else if text.starts_with('/') {
            return Resource::Path(text);
        }
        let network = match text.split_once(':') {
            Some(("local", address)) => Address::read(address).map(Resource::Local),
            Some(("remote", address)) => (Address::read(address).map(Resource::Remote))
                .or_else(|| address.parse().ok().map(Resource::Host)),
            _ => None,
        };
        let exact = network.filter(|network| network.to_string() == text);
        exact.unwrap_or(Resource::Name(text))
    }
}

impl From<Resource> for String {
    fn from(resource: Resource) -> String {
        resource.to_string()
    }
}

impl fmt::Display for Resource {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Resource::Path(text) | Resource::Name(text) | Resource::Truncated(text) => {
                f.write_str(text)
            }
            Resource::Host(endpoint) => write!(f, "remote:{endpoint}"),
            Resource::Remote(address) => write!(f, "remote:{address}"),
            Resource::Local(address) => write!(f, "local:{address}"),
        }
    }
}

impl Address {
    fn read(text: &str) -> Option<Address> {
        match text.strip_prefix("*:") {
            Some(port) => port.parse().ok().map(|port| Address { ip: None, port }),
            None => text.parse::<SocketAddr>().ok().map(Address::from),
        }
    }
}

impl From<SocketAddr> for Address {
    fn from(address: SocketAddr) -> Address {
        Address {
            ip: Some(address.ip()),
            port: address.port(),
        }
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ip {
            Some(ip) => SocketAddr::new(ip, self.port).fmt(f),
            None => write!(f, "*:{}", self.port),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_spelling_gets_its_type_and_comes_back_unchanged() {
        for (text, variant) in [
            ("/a//b/", "Path"),
            ("/a/b<…>", "Truncated"),
            ("remote:*:443", "Remote"),
            ("remote:[::1]:80", "Remote"),
            ("remote:example.com:443", "Host"),
            ("local:*:0", "Local"),
            ("remote:*:0443", "Name"),
            ("remote:127.0.0.1:<port>", "Name"),
            ("com.apple.logd", "Name"),
        ] {
            let resource = Resource::from(text.to_owned());
            assert!(format!("{resource:?}").starts_with(variant), "{resource:?}");
            assert_eq!(resource.to_string(), text);
        }
    }

    #[test]
    fn an_alias_and_an_unknown_operation_keep_their_names() {
        let [alias, new] =
            ["process-exec", "new-thing"].map(|name| LoggedOperation::from(name.to_owned()));
        assert_eq!(
            (alias.name(), alias.known()),
            ("process-exec", Some(Operation::PROCESS_EXEC))
        );
        assert_eq!((new.name(), new.known()), ("new-thing", None));
    }
}
