//! Denials, whichever kernel or proxy reported them.

mod counter;
mod group;
mod log;
mod log_stats;
mod message;
mod noise;
mod record;
mod subject;
mod wrappers;

use std::fmt;

use serde::{Deserialize, Serialize};

pub use counter::Counter;
pub use group::{Group, Groups, group, table};
pub use log::Log;
pub use log_stats::LogStats;
pub use subject::{Address, LoggedOperation, Resource};

use crate::policy::AbsPath;
use crate::sbpl::{Operation, Protocol};

/// One refused operation, in Seatbelt's vocabulary on every system.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Denial {
    pub process: String,
    pub pid: Option<u32>,
    pub operation: LoggedOperation,
    pub target: Option<Resource>,
    /// Set if the target is an address, on Linux. The macOS logs that others published have none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub protocol: Option<Protocol>,
    /// How many refusals this event stands for.
    pub count: u64,
    /// The deciding rule's `(with message …)` text.
    pub tag: Option<String>,
    pub origin: DeniedBy,
}

impl Denial {
    /// Appends one line of JSON. A failure is ignored, since the reader may have gone.
    pub fn append_to(&self, mut file: &std::fs::File) {
        let _ = std::io::Write::write_all(
            &mut file,
            (serde_json::json!(self).to_string() + "\n").as_bytes(),
        );
    }

    /// One refusal by the policy, with no process id or tag.
    pub fn of_profile(
        process: impl Into<String>,
        operation: Operation,
        target: Resource,
    ) -> Denial {
        Denial {
            process: process.into(),
            pid: None,
            operation: operation.into(),
            target: Some(target),
            protocol: None,
            count: 1,
            tag: None,
            origin: DeniedBy::Profile,
        }
    }

    /// Why this denial is known to do no harm, if it is.
    pub fn noise(&self) -> Option<&'static str> {
        let target = self.target.as_ref().map(Resource::to_string);
        noise::reason(self.operation.name(), target.as_deref())
    }

    pub fn path(&self) -> Option<AbsPath> {
        self.target.as_ref()?.path()
    }
}

/// The operation and its target.
impl fmt::Display for Denial {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        describe(&self.operation, self.target.as_ref(), f)
    }
}

fn describe(
    operation: &LoggedOperation,
    target: Option<&Resource>,
    f: &mut fmt::Formatter<'_>,
) -> fmt::Result {
    match target {
        Some(target) => write!(f, "{operation} {target}"),
        None => write!(f, "{operation}"),
    }
}

/// Who refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum DeniedBy {
    /// The sandbox's own policy.
    Profile,
    /// macOS itself (TCC, SIP), which no profile can overrule.
    SystemPolicy,
}
