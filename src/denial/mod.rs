//! Denials, whichever kernel or proxy reported them.

mod census;
mod group;
mod log;
mod message;
mod noise;
mod record;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use census::Census;
pub use group::{Group, Tally, group, table};
pub use log::Log;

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

impl Denial {
    /// One refusal by the policy, with no process id or tag.
    pub fn of_profile(process: impl Into<String>, operation: &str, target: String) -> Denial {
        Denial {
            process: process.into(),
            pid: None,
            operation: operation.to_owned(),
            target: Some(target),
            count: 1,
            tag: None,
            origin: Origin::Profile,
        }
    }

    /// Why this denial is known to do no harm, if it is.
    pub fn noise(&self) -> Option<&'static str> {
        noise::reason(&self.operation, self.target.as_deref())
    }

    /// Whether the log cut the message short, which leaves only the start of the target.
    pub fn is_cut_short(&self) -> bool {
        self.target.as_deref().is_some_and(message::is_cut_short)
    }
}

/// The operation and its target.
impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        describe(&self.operation, self.target.as_deref(), f)
    }
}

fn describe(operation: &str, target: Option<&str>, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    match target {
        Some(target) => write!(f, "{operation} {target}"),
        None => f.write_str(operation),
    }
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
