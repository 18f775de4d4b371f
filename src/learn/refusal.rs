//! Why a denial leads to no grant.

use std::fmt;

use crate::policy::AbsPath;
use crate::policy::catalogue;
use crate::policy::host::Endpoint;

#[derive(Clone, Debug)]
pub enum Refusal {
    /// With the kind of secret.
    Credential(&'static str),
    Protected(&'static catalogue::Group),
    /// A deny in the policy, with its reason.
    Denied(String),
    /// The grant would get something run, or read, outside the sandbox in this way.
    Escape(&'static str),
    /// The narrowest grant would be all of this directory, which much else shares.
    TooBroad(AbsPath),
    /// An address on this machine's own network.
    LocalAddress(Endpoint),
    /// A connection or a name lookup that went past the proxy.
    DirectNetwork,
    /// UDP on this machine.
    Udp,
    /// The port is open for TCP on loopback, so the call used another address or protocol.
    PortAlreadyOpen,
    SystemPolicy,
    /// The file's owner and mode, or a read-only file system, refuse it too.
    Permissions,
    /// The log has only the start of the target.
    Truncated,
    /// The denial came from another profile, or from a rule that this host cannot enforce.
    AlreadyAllowed,
    NoGrant,
}

impl Refusal {
    /// Whether the attempt is reported even if the command succeeded.
    pub fn is_sensitive(&self) -> bool {
        matches!(
            self,
            Refusal::Credential(_) | Refusal::Protected(_) | Refusal::Escape(_)
        )
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Refusal::Credential(kind) => write!(f, "a credential ({kind})"),
            Refusal::Protected(group) => write!(
                f,
                "protected: {}; --unprotect {} lifts that",
                group.why, group.name
            ),
            Refusal::Denied(why) => write!(f, "the policy denies it ({why})"),
            Refusal::Escape(how) => write!(f, "it leads out of the sandbox: {how}"),
            Refusal::TooBroad(directory) => write!(
                f,
                "that would open all of {directory}; \
                 make the file beforehand, or point the command at a directory of its own"
            ),
            Refusal::LocalAddress(endpoint) => write!(
                f,
                "a private address; if it is meant, pass --domain {endpoint}"
            ),
            Refusal::DirectNetwork => f.write_str(
                "a direct connection, which names no host; pass --domain, \
                 or for a client that ignores proxies --forward or --network open",
            ),
            Refusal::Udp => f.write_str(
                "--listen and --connect cover only TCP; for UDP, pass --template loopback-udp, \
                 or on Linux for a server outside the sandbox --network open",
            ),
            Refusal::PortAlreadyOpen => f.write_str(
                "the policy opens that port already, but only for TCP on 127.0.0.1 and ::1; \
                 use one of those addresses, or for UDP pass --template loopback-udp",
            ),
            Refusal::SystemPolicy => {
                f.write_str("macOS itself refused, which no profile overrules")
            }
            Refusal::Permissions => {
                f.write_str("the file system refuses you that outside the sandbox too")
            }
            Refusal::Truncated => f.write_str("the log cut its target short"),
            Refusal::AlreadyAllowed => f.write_str("the policy allows it already"),
            Refusal::NoGrant => f.write_str("no safe grant is known for it"),
        }
    }
}
