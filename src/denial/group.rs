//! Denials of the same thing, counted together.

use std::cmp::Reverse;
use std::collections::BTreeSet;
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Counter, Denial, DeniedBy, LoggedOperation, Resource, describe};
use crate::policy::AbsPath;
use crate::sbpl::{self, Decision, Profile, Protocol};
use crate::text::Table;

/// Names beyond this many would not help the reader, and a long log can have thousands.
const MAX_PROCESSES: usize = 8;

/// All the denials of one operation on one target.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    pub operation: LoggedOperation,
    pub target: Option<Resource>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub protocol: Option<Protocol>,
    pub origin: DeniedBy,
    pub count: u64,
    /// The first few processes that were refused.
    pub processes: BTreeSet<String>,
    /// Why the denial is known to do no harm, if it is.
    pub noise: Option<String>,
}

impl Group {
    pub fn path(&self) -> Option<AbsPath> {
        self.target.as_ref()?.path()
    }

    /// The target as the log spells it; empty if there is none.
    pub fn target_text(&self) -> String {
        (self.target.as_ref()).map_or_else(String::new, Resource::to_string)
    }

    /// What `profile` says to the same operation, if it is one that a profile can name.
    pub fn decided_by<'p>(&self, profile: &'p Profile) -> Option<Decision<'p>> {
        let (operation, text) = (self.operation.known()?, self.target_text());
        let target = sbpl::Target::parse(operation, &text).ok()?;
        let target = match self.protocol {
            Some(protocol) => target.with_protocol(protocol),
            None => target,
        };
        Some(profile.decide(operation, &target))
    }
}

/// The operation and its target.
impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        describe(&self.operation, self.target.as_ref(), f)
    }
}

/// Groups `denials`: the most frequent first, known noise last.
pub fn group<'a>(denials: impl IntoIterator<Item = &'a Denial>) -> Vec<Group> {
    let mut groups = Groups::<{ usize::MAX }>::default();
    for denial in denials {
        groups.add_denial(denial);
    }
    groups.sorted()
}

/// A row for each group.
pub fn table(groups: &[Group]) -> Table {
    let mut table = Table::new(["Count", "Operation", "Target", "Processes", "Note"]);
    for group in groups {
        let note = match (&group.noise, group.origin) {
            (Some(reason), _) => format!("noise: {reason}"),
            (None, DeniedBy::SystemPolicy) => "refused by macOS, not by a profile".to_owned(),
            (None, _) if group.protocol == Some(Protocol::Udp) => "UDP".to_owned(),
            (None, DeniedBy::Profile) => String::new(),
        };
        let processes: Vec<_> = group.processes.iter().map(String::as_str).collect();
        table.row([
            group.count.to_string(),
            group.operation.to_string(),
            group.target_text(),
            processes.join(", "),
            note,
        ]);
    }
    table
}

/// A stream of denials, as at most `LIMIT` groups.
pub type Groups<const LIMIT: usize> = Counter<
    (
        LoggedOperation,
        Option<Resource>,
        Option<Protocol>,
        DeniedBy,
    ),
    Group,
    LIMIT,
>;

impl<const LIMIT: usize> Groups<LIMIT> {
    /// Returns the group, if `denial` is its first.
    pub fn add_denial(&mut self, denial: &Denial) -> Option<&Group> {
        let key = (
            denial.operation.clone(),
            denial.target.clone(),
            denial.protocol,
            denial.origin,
        );
        let group = self.add(key, denial.count, |_| Group {
            operation: denial.operation.clone(),
            target: denial.target.clone(),
            protocol: denial.protocol,
            origin: denial.origin,
            count: 0,
            processes: BTreeSet::new(),
            noise: denial.noise().map(str::to_owned),
        })?;
        let is_new = group.processes.is_empty();
        if group.processes.len() < MAX_PROCESSES && !group.processes.contains(&denial.process) {
            group.processes.insert(denial.process.clone());
        }
        is_new.then_some(group)
    }

    /// The most frequent first, known noise last.
    pub fn sorted(&self) -> Vec<Group> {
        let counted = |(group, count): &(Group, u64)| Group {
            count: *count,
            ..group.clone()
        };
        let mut groups = Vec::from_iter(self.counts().iter().map(counted));
        groups.sort_by_cached_key(|group| {
            let weight = (group.noise.is_some(), group.origin, Reverse(group.count));
            (weight, group.operation.to_string(), group.target_text())
        });
        groups
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(process: &str, path: &str, count: u64) -> Denial {
        let path = Resource::Path(path.to_owned());
        Denial {
            count,
            ..Denial::of_profile(process, sbpl::Operation::FILE_READ_DATA, path)
        }
    }

    #[test]
    fn frequent_denials_come_first_and_noise_last() {
        let groups = group(&[
            read("sh", "/dev/dtracehelper", 90),
            read("sh", "/rare", 1),
            read("sh", "/often", 1),
            read("cat", "/often", 2),
        ]);
        let order: Vec<_> = groups.iter().map(|g| format!("{} {g}", g.count)).collect();
        let expected = [
            "3 file-read-data /often",
            "1 file-read-data /rare",
            "90 file-read-data /dev/dtracehelper",
        ];
        assert_eq!(order, expected);
        assert_eq!(Vec::from_iter(&groups[0].processes), ["cat", "sh"]);
    }
}
