//! What each layer of the sandbox is to do for one profile on one host.
//!
//! Rules only suggest which paths and ports to ask about. The evaluator gives every verdict.

mod coverage;
mod files;
mod network;
mod rights;
#[cfg(test)]
mod tests;

use std::path::Path;

use serde::{Deserialize, Serialize};

pub use files::{FilePlan, Mount, View};
pub use network::{NetworkPlan, Ports};
pub use rights::{Right, Rights};

use super::host::{HostFeatures, abi};
use super::profile_query::ProfileQuery;
use crate::sandbox::Observe;
use crate::sbpl::{Action, Filter, Operation, Rule};

/// With namespaces, the sandbox has its own of each of these.
pub const PROC: &str = "/proc";
pub const SHARED_MEMORY: &str = "/dev/shm";
pub const TERMINALS: &str = "/dev/pts";

/// Whether `path` is in a directory of which a sandbox with namespaces has its own.
pub fn is_private(path: &Path) -> bool {
    [PROC, SHARED_MEMORY, TERMINALS]
        .iter()
        .any(|own| path.starts_with(own))
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Plan {
    pub files: FilePlan,
    pub network: NetworkPlan,
    /// What the observer has to decide, since the kernel cannot.
    pub supervised: WatchedCalls,
    /// That, and what the observer only records before it leaves the call to the kernel.
    pub watch: WatchedCalls,
    pub performed: PerformedCalls,
    pub records: bool,
}

/// What Landlock cannot confine on this host, and the observer confines in its place. It makes the
/// call itself, on a copy of the arguments, or decides on arguments that cannot change.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct PerformedCalls {
    pub connects: bool,
    /// Every call that could send to an address.
    pub sends: bool,
    pub truncation: bool,
    pub signals: CheckedSignals,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum CheckedSignals {
    None,
    /// In a PID namespace, only the job that the command starts in has processes outside.
    ToJob,
    All,
}

impl PerformedCalls {
    fn plan(network: &NetworkPlan, host: &HostFeatures) -> PerformedCalls {
        let needs_observer = |hosts_matter| {
            host.abi < abi::UNIX_SOCKETS
                || (!network.private && (host.abi < abi::UDP || hosts_matter))
        };
        let performs = |hosts_matter| host.can_borrow_descriptors && needs_observer(hosts_matter);
        PerformedCalls {
            connects: performs(network.tcp_hosts_matter || network.udp_hosts_matter),
            sends: performs(network.udp_hosts_matter),
            truncation: host.abi < abi::TRUNCATE,
            signals: match host.abi {
                abi::SCOPES.. => CheckedSignals::None,
                _ if host.has_namespaces() => CheckedSignals::ToJob,
                _ => CheckedSignals::All,
            },
        }
    }
}

/// The calls that wait for the observer, beyond changes to metadata, `connect`, `bind` and `listen`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct WatchedCalls {
    /// Creating, removing, renaming and opening to write.
    pub writes: bool,
    /// Opening to read, and executing.
    pub opens: bool,
    /// Sending to an address.
    pub datagrams: bool,
    /// `stat` and similar calls.
    pub metadata: bool,
    /// Opening, executing, and `stat` and similar calls, but only to make some paths appear absent.
    pub existence: bool,
}

impl Plan {
    pub fn new(query: &ProfileQuery, host: &HostFeatures, observe: Observe) -> Plan {
        let files = FilePlan::plan(query, host.has_namespaces());
        let network = NetworkPlan::plan(query, host);
        let denies = |right: Right| {
            let denies = query
                .rules()
                .iter()
                .filter(|rule| rule.action() == Action::Deny);
            denies
                .filter(move |rule| governs(rule, right.operation()))
                .flat_map(alternatives)
        };
        let supervises =
            |right| denies(right).any(|filter| files.supervision(query, filter, right).is_some());
        let (records, imitates) = (observe != Observe::Nothing, observe == Observe::AsSeatbelt);
        let needed = WatchedCalls {
            // Also where a mount holds a deny: one on a file is lost if the file is replaced.
            writes: [Right::Write, Right::Create, Right::Unlink]
                .into_iter()
                .any(supervises),
            opens: supervises(Right::Read),
            datagrams: host.abi < abi::UNIX_SOCKETS
                || (!network.private && (host.abi < abi::UDP || network.udp_hosts_matter))
                || supervises(Right::Connect),
            metadata: imitates,
            existence: query.rules().iter().any(denies_existence),
        };
        let all = WatchedCalls {
            writes: true,
            opens: true,
            datagrams: true,
            ..needed
        };
        Plan {
            performed: PerformedCalls::plan(&network, host),
            files,
            network,
            supervised: if imitates { all } else { needed },
            watch: if records { all } else { needed },
            records,
        }
    }

    /// See [`Observe::AsSeatbelt`].
    pub fn imitates_seatbelt(&self) -> bool {
        self.supervised.metadata
    }
}

fn governs(rule: &Rule, operation: Operation) -> bool {
    rule.operations()
        .iter()
        .any(|named| named.covers(operation))
}

fn denies_existence(rule: &Rule) -> bool {
    rule.action() == Action::Deny && governs(rule, Operation::FILE_TEST_EXISTENCE)
}

/// The filters of which one must match, with each `require-any` taken apart.
fn alternatives(rule: &Rule) -> Vec<&Filter> {
    fn add<'f>(filters: &'f [Filter], found: &mut Vec<&'f Filter>) {
        for filter in filters {
            match filter {
                Filter::Any(inner) => add(inner, found),
                _ => found.push(filter),
            }
        }
    }
    let mut found = Vec::new();
    add(rule.filters(), &mut found);
    found
}
