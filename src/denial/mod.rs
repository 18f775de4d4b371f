//! Denials, whichever kernel or proxy reported them.

use serde::{Deserialize, Serialize};

/// One refused operation, in Seatbelt's vocabulary on every system.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Denial {
    pub process: String,
    pub pid: Option<u32>,
    /// An SBPL operation such as `file-read-data`.
    pub operation: String,
    /// As the unified log spells it: a resolved path, a service name, `remote:*:443`.
    /// The proxy and the Linux observer know the host, and write `remote:HOST:PORT`.
    pub target: Option<String>,
    /// How many refusals this event stands for.
    pub count: u64,
    /// The deciding rule's `(with message …)` text.
    pub tag: Option<String>,
    pub origin: Origin,
}

/// Who refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Origin {
    /// The sandbox's own policy.
    Profile,
    /// macOS itself (TCC, SIP), which no profile can overrule.
    SystemPolicy,
}
