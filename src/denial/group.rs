//! Denials of the same thing, counted together.

use std::cmp::Reverse;
use std::collections::{BTreeSet, HashMap};
use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Denial, Origin, describe, message, noise};
use crate::text::Table;

/// Names beyond this many would not help the reader, and a long log has no end of them.
const MAX_PROCESSES: usize = 8;

/// All the denials of one operation on one target.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Group {
    pub operation: String,
    pub target: Option<String>,
    pub origin: Origin,
    pub count: u64,
    /// The first few processes that were refused.
    pub processes: BTreeSet<String>,
    /// Why the denial is known to do no harm, if it is.
    pub noise: Option<String>,
}

impl Group {
    /// Whether the log cut the messages short, which leaves only the start of the target.
    pub fn is_cut_short(&self) -> bool {
        self.target.as_deref().is_some_and(message::is_cut_short)
    }
}

/// The operation and its target.
impl fmt::Display for Group {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        describe(&self.operation, self.target.as_deref(), f)
    }
}

/// Groups `denials`: the most frequent first, known noise last.
pub fn group<'a>(denials: impl IntoIterator<Item = &'a Denial>) -> Vec<Group> {
    let mut tally = Tally::with_limit(usize::MAX);
    for denial in denials {
        tally.add(denial.clone());
    }
    tally.into_groups()
}

/// A row for each group.
pub fn table(groups: &[Group]) -> Table {
    let mut table = Table::new(["Count", "Operation", "Target", "Processes", "Note"]);
    for group in groups {
        let note = match (&group.noise, group.origin) {
            (Some(reason), _) => format!("noise: {reason}"),
            (None, Origin::SystemPolicy) => "refused by macOS, not by a profile".to_owned(),
            (None, Origin::Profile) => String::new(),
        };
        let processes: Vec<_> = group.processes.iter().map(String::as_str).collect();
        table.row([
            group.count.to_string(),
            group.operation.clone(),
            group.target.clone().unwrap_or_default(),
            processes.join(", "),
            note,
        ]);
    }
    table
}

/// Groups a stream of denials in bounded memory.
#[derive(Debug)]
pub struct Tally {
    groups: HashMap<(String, Option<String>, Origin), Refusals>,
    limit: usize,
    ungrouped: u64,
}

#[derive(Debug, Default)]
struct Refusals {
    count: u64,
    processes: BTreeSet<String>,
}

impl Tally {
    /// Keeps the first `limit` groups, and only counts the denials that fit in none of them.
    pub fn with_limit(limit: usize) -> Tally {
        Tally {
            groups: HashMap::new(),
            limit,
            ungrouped: 0,
        }
    }

    /// Says whether `denial` began a new group.
    pub fn add(&mut self, denial: Denial) -> bool {
        let known = self.groups.len();
        let key = (denial.operation, denial.target, denial.origin);
        if known == self.limit && !self.groups.contains_key(&key) {
            self.ungrouped = self.ungrouped.saturating_add(denial.count);
            return false;
        }
        let refusals = self.groups.entry(key).or_default();
        refusals.count = refusals.count.saturating_add(denial.count);
        if refusals.processes.len() < MAX_PROCESSES {
            refusals.processes.insert(denial.process);
        }
        self.groups.len() > known
    }

    /// How many denials the limit left out.
    pub fn ungrouped(&self) -> u64 {
        self.ungrouped
    }

    /// The most frequent first, known noise last.
    pub fn into_groups(self) -> Vec<Group> {
        let mut groups = Vec::from_iter(self.groups.into_iter().map(|(key, refusals)| {
            let (operation, target, origin) = key;
            Group {
                noise: noise::reason(&operation, target.as_deref()).map(str::to_owned),
                operation,
                target,
                origin,
                count: refusals.count,
                processes: refusals.processes,
            }
        }));
        groups.sort_by(|a, b| rank(a).cmp(&rank(b)));
        groups
    }
}

fn rank(group: &Group) -> impl Ord {
    let weight = (group.noise.is_some(), group.origin, Reverse(group.count));
    (weight, &group.operation, &group.target)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(process: &str, path: &str, count: u64) -> Denial {
        Denial {
            process: process.to_owned(),
            pid: Some(7),
            operation: "file-read-data".to_owned(),
            target: Some(path.to_owned()),
            count,
            tag: None,
            origin: Origin::Profile,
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

    #[test]
    fn a_full_tally_still_counts() {
        let mut tally = Tally::with_limit(1);
        for denial in [read("a", "/x", 1), read("a", "/y", 4), read("a", "/x", 1)] {
            tally.add(denial);
        }
        assert_eq!(tally.ungrouped(), 4);
        assert_eq!(tally.into_groups(), group(&[read("a", "/x", 2)]));
    }
}
