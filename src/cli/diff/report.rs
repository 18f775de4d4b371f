//! The changes between two files, as they are printed.

use std::collections::HashMap;

use serde::Serialize;

use crate::enforced::Enforced;
use crate::os::Os;
use crate::sbpl::{self, Diff, Grounds, VerdictChange};
use crate::text::{Block, Table};

#[derive(Clone, Copy, Debug, Default, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum DiffOutcome {
    Same,
    Different,
    #[default]
    Unknown,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize)]
pub struct Row {
    pub widens: bool,
    /// With `target`, an access that `sbgen check` takes; or else a setting of a policy.
    pub operation: &'static str,
    pub target: String,
    /// All that changed for the target.
    pub operations: Vec<&'static str>,
    pub old: String,
    pub new: String,
    pub old_rule: Option<String>,
    pub new_rule: Option<String>,
    pub depends_on: Option<String>,
    pub systems: Vec<Os>,
    #[serde(skip)]
    pub operations_in_short: Vec<String>,
}

#[derive(Debug, Default, Serialize)]
pub struct DiffReport {
    pub outcome: DiffOutcome,
    changes: Vec<Row>,
    /// Why there may be more.
    doubts: Vec<String>,
    #[serde(skip)]
    systems: Vec<Os>,
}

impl DiffReport {
    pub fn add_policies(&mut self, old: &Enforced, new: &Enforced) {
        let os = new.target().os;
        self.add(os, super::launch::changes(old.policy(), new.policy()));
        self.add_profiles(os, sbpl::diff(old.profile(), new.profile()));
    }

    pub fn add_profiles(&mut self, os: Os, diff: Diff) {
        self.add(os, diff.changes.iter().map(Row::of).collect());
        self.doubts.extend(diff.doubts);
        self.systems.push(os);
    }

    /// A change that an earlier system has too is listed once.
    fn add(&mut self, os: Os, rows: Vec<Row>) {
        let key = |row: &Row| Row {
            systems: Vec::new(),
            ..row.clone()
        };
        let earlier: HashMap<_, _> = self.changes.iter().map(key).zip(0usize..).collect();
        for mut row in rows {
            match earlier.get(&row) {
                Some(&index) => self.changes[index].systems.push(os),
                None => {
                    row.systems.push(os);
                    self.changes.push(row);
                }
            }
        }
    }

    pub fn finished(mut self) -> DiffReport {
        self.changes
            .sort_by_key(|row| (!row.widens, row.depends_on.is_some()));
        self.doubts.sort();
        self.doubts.dedup();
        self.outcome = self.outcome_of(|_| true);
        self
    }

    /// The outcome if only the changes that `counts` picks were looked for.
    pub fn outcome_of(&self, counts: impl Fn(&Row) -> bool) -> DiffOutcome {
        let mut changes = self.changes.iter().filter(|row| counts(row)).peekable();
        if changes.peek().is_none() && self.doubts.is_empty() {
            DiffOutcome::Same
        } else if changes.any(|row| row.depends_on.is_none()) {
            DiffOutcome::Different
        } else {
            DiffOutcome::Unknown
        }
    }

    pub fn blocks(&self) -> Vec<Block> {
        let wider = self.changes.iter().filter(|row| row.widens).count();
        let counts = [(wider, "wider"), (self.changes.len() - wider, "narrower")]
            .map(|(count, what)| match count {
                _ if self.doubts.is_empty() => format!("{count} {what}"),
                0 => format!("not known if {what}"),
                _ => format!("at least {count} {what}"),
            })
            .join(", ");
        let mut blocks = vec![Block::Text(match self.outcome {
            DiffOutcome::Same => "same: both allow and deny exactly the same".to_owned(),
            DiffOutcome::Different => format!("different: {counts}"),
            DiffOutcome::Unknown if self.changes.is_empty() => "cannot tell".to_owned(),
            DiffOutcome::Unknown => format!("cannot tell: perhaps {counts}"),
        })];
        blocks.extend((!self.changes.is_empty()).then(|| Block::Table(self.table())));
        let doubt = |doubt| Block::Text(format!("There may be more: {doubt}."));
        blocks.extend(self.doubts.iter().map(doubt));
        blocks
    }

    fn table(&self) -> Table {
        let mut table = Table::new(["change", "operations", "example", "old", "new"]);
        for row in &self.changes {
            let mut change = vec![if row.widens { "wider" } else { "narrower" }.to_owned()];
            if row.systems.len() < self.systems.len() {
                change.extend(row.systems.iter().map(|os| format!("on {os}")));
            }
            let mut example = vec![row.target.clone()];
            example.extend(row.depends_on.iter().map(|one| format!("depends on {one}")));
            let side = |verdict: &String, rule: &Option<String>| {
                std::iter::once(verdict).chain(rule).cloned().collect()
            };
            table.tall_row([
                change,
                row.operations_in_short.clone(),
                example,
                side(&row.old, &row.old_rule),
                side(&row.new, &row.new_rule),
            ]);
        }
        table
    }
}

impl Row {
    fn of(change: &VerdictChange) -> Row {
        Row {
            widens: change.widens(),
            operation: change.operations[0].name(),
            target: change.target.to_string(),
            operations_in_short: change.operations_in_short(),
            operations: change.operations.iter().map(|one| one.name()).collect(),
            old: change.old.effect.to_string(),
            new: change.new.effect.to_string(),
            old_rule: cause(&change.old),
            new_rule: cause(&change.new),
            depends_on: change.condition.clone(),
            systems: Vec::new(),
        }
    }
}

/// The filter that decides, and its line unless the profile was rendered for the comparison.
fn cause(grounds: &Grounds) -> Option<String> {
    let rule = grounds.rule?;
    let what = grounds
        .filter
        .map_or_else(|| rule.to_string(), |filter| filter.to_string());
    Some(match rule.file() {
        "" => what,
        _ => format!("line {}: {what}", rule.line()),
    })
}
