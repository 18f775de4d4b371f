//! What one profile allows that another denies.

use std::collections::{BTreeMap, HashMap};

use super::compare::{Disagreement, compare};
use super::decide::{Effect, Verdict};
use super::filter::Filter;
use super::operation::{Operation, Subject};
use super::profile::Profile;
use super::rule::Rule;
use super::target::Target;
use super::token::one_line;

/// Two profiles mean the same only if both lists are empty.
#[derive(Debug, Default)]
pub struct Diff<'p> {
    /// Widenings first.
    pub changes: Vec<VerdictChange<'p>>,
    /// Why there may be further changes.
    pub doubts: Vec<String>,
}

/// One access that stands for all that passed from one part of a rule to another.
#[derive(Debug)]
pub struct VerdictChange<'p> {
    /// Those that changed for `target`, the most familiar first.
    pub operations: Vec<Operation>,
    pub target: Target<'static>,
    pub old: Grounds<'p>,
    pub new: Grounds<'p>,
    /// What the change depends on. Without it, [`Profile::decide`] has confirmed both verdicts.
    pub condition: Option<String>,
}

#[derive(Debug)]
pub struct Grounds<'p> {
    pub effect: Effect,
    /// `None` where Seatbelt's own default decides.
    pub rule: Option<&'p Rule>,
    pub filter: Option<&'p Filter>,
}

impl VerdictChange<'_> {
    pub fn widens(&self) -> bool {
        self.new.effect > self.old.effect
    }

    /// The operations in few lines: a wildcard stands for them if most that it covers changed.
    pub fn operations_in_short(&self) -> Vec<String> {
        let mut general_first = self.operations.clone();
        general_first.sort_by_key(|operation| operation.lineage().count());
        let (mut shown, mut lines) = (Vec::<Operation>::new(), Vec::new());
        for operation in general_first {
            if shown.iter().any(|above| above.covers(operation)) {
                continue;
            }
            let (changed, same): (Vec<_>, Vec<_>) = (operation.covered().iter().copied())
                .partition(|one| self.operations.contains(one));
            if same.len() < changed.len().min(4) {
                shown.push(operation);
                lines.push(operation.to_string());
                lines.extend(same.iter().map(|one| format!("but not {one}")));
            } else if changed.len() == 1 || !operation.name().ends_with('*') {
                lines.push(operation.to_string());
            }
        }
        lines
    }
}

/// Compares two profiles that were loaded with the same path matching.
pub fn diff<'p>(old: &'p Profile, new: &'p Profile) -> Diff<'p> {
    let mut diff = Diff::default();
    if let Some(gap) = old.gaps.first().or(new.gaps.first()) {
        if sources(old).eq(sources(new)) {
            return diff;
        }
        diff.doubts
            .push(format!("verdicts depend on {gap}; {}", gap.fix()));
    }
    let mut by_access = HashMap::new();
    for operations in alike_operations(old, new) {
        let first = operations[0];
        let comparison = compare(first, [old.chain(first), new.chain(first)], old.matching);
        if let Some(reason) = comparison.incomplete {
            diff.doubts.push(format!("{first} {reason}"));
        }
        for found in comparison.disagreements {
            let change = confirm([old, new], &operations, found);
            let lines = [&change.old, &change.new].map(|side| (side.effect, side.filter));
            let access = (change.target.to_string(), lines, change.condition.clone());
            let index = *by_access.entry(access).or_insert(diff.changes.len());
            match diff.changes.get_mut(index) {
                Some(same) => same.operations.extend(&operations),
                None => diff.changes.push(change),
            }
        }
    }
    for change in &mut diff.changes {
        change.operations.sort_by_cached_key(familiarity);
    }
    let order = |change: &VerdictChange| (change.condition.is_some(), change.operations[0]);
    diff.changes
        .sort_by_key(|change| (!change.widens(), order(change)));
    diff
}

fn sources(profile: &Profile) -> impl Iterator<Item = String> {
    profile.files.iter().map(|file| one_line(&file.text))
}

fn familiarity(operation: &Operation) -> (usize, bool, Operation) {
    const FAMILIAR: [Operation; 4] = [
        Operation::FILE_READ_DATA,
        Operation::FILE_WRITE_DATA,
        Operation::PROCESS_EXEC,
        Operation::NETWORK_OUTBOUND,
    ];
    let rank = FAMILIAR.iter().position(|one| one == operation);
    let is_wildcard = operation.name().ends_with('*') || *operation == Operation::DEFAULT;
    (rank.unwrap_or(FAMILIAR.len()), is_wildcard, *operation)
}

/// All operations, in sets that both profiles decide alike.
fn alike_operations(old: &Profile, new: &Profile) -> impl Iterator<Item = Vec<Operation>> {
    let mut sets = BTreeMap::<_, Vec<_>>::new();
    for operation in Operation::all() {
        // Some filters mean different things to each of these.
        let is_special =
            operation.subject() == Subject::Network || operation == Operation::FILE_IOCTL;
        let owners = [old, new].map(|profile| profile.chain_owner(operation));
        let key = (owners, is_special.then_some(operation));
        sets.entry(key).or_default().push(operation);
    }
    sets.into_values()
}

fn confirm<'p>(
    profiles: [&'p Profile; 2],
    operations: &[Operation],
    found: Disagreement<'p>,
) -> VerdictChange<'p> {
    let mut condition = None;
    let [old, new] = [0, 1].map(|side| {
        let (profile, entry) = (profiles[side], found.entries[side]);
        // Only a missing import can tell apart operations that are otherwise decided alike.
        let count = if profile.gaps.is_empty() {
            1
        } else {
            operations.len()
        };
        for &operation in &operations[..count] {
            let decision = profile.decide(operation, &found.target);
            if decision.verdict != Verdict::from(entry.effect.action()) {
                condition = condition.take().or(decision.depends_on());
            }
        }
        Grounds {
            effect: entry.effect,
            rule: entry.rule.map(|index| &profile.rules[index]),
            filter: entry.filter.as_ref(),
        }
    });
    let needed = found.assumed.iter().rfind(|(_, holds)| *holds);
    let needed = needed.or(found.assumed.last());
    VerdictChange {
        operations: operations.to_vec(),
        target: found.target,
        old,
        new,
        condition: needed
            .map(|(filter, _)| filter.as_condition())
            .or(condition),
    }
}
