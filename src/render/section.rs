//! Commented rules, as the layout receives them.

use std::collections::{HashMap, HashSet};

use serde::{Serialize, Serializer};

use super::filter::FilterExpr;
use crate::sbpl::Action;
use crate::text::printable;

/// A rule's pattern table is reported to hold 65,535 bytes. Nix stays below that by starting a new
/// rule every 16 KiB of text, and so does this.
const MAX_RULE_BYTES: usize = 16 * 1024;

#[derive(Debug, Serialize)]
pub struct Section {
    title: &'static str,
    rules: Vec<RenderedRule>,
    /// The indices of the rules that a filter can join: those since the action last changed.
    /// Rules with one action can change places without changing a verdict.
    #[serde(skip)]
    joinable: HashMap<Head, Vec<usize>>,
}

/// What the filters of one rule have in common.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize)]
pub struct Head {
    #[serde(serialize_with = "as_lines")]
    comment: String,
    #[serde(serialize_with = "as_word")]
    action: Action,
    operations: String,
}

#[derive(Debug, Serialize)]
struct RenderedRule {
    #[serde(flatten)]
    head: Head,
    filters: Vec<String>,
    #[serde(skip)]
    seen: HashSet<String>,
    #[serde(skip)]
    bytes: usize,
}

impl Head {
    pub fn new(action: Action, operations: &str, comment: impl Into<String>) -> Head {
        Head {
            comment: comment.into(),
            action,
            operations: operations.to_owned(),
        }
    }
}

impl Section {
    pub fn new(title: &'static str) -> Section {
        Section {
            title,
            rules: Vec::new(),
            joinable: HashMap::new(),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// Adds one filter, to a rule with the same head if there is one. Rules grow from their
    /// filters, so an empty list makes no rule instead of one that matches everything.
    pub fn add(&mut self, head: &Head, filter: &FilterExpr) {
        let filter = filter.text(2);
        let has_room = |index: &usize| self.rules[*index].bytes + filter.len() <= MAX_RULE_BYTES;
        let alike = self.joinable.get(head).into_iter().flatten();
        let index = alike.copied().rfind(has_room).unwrap_or_else(|| {
            self.add_unfiltered(head);
            let index = self.rules.len() - 1;
            self.joinable.entry(head.clone()).or_default().push(index);
            index
        });
        let rule = &mut self.rules[index];
        if rule.seen.insert(filter.clone()) {
            rule.bytes += filter.len();
            rule.filters.push(filter);
        }
    }

    /// Adds a rule that matches everything.
    pub fn add_unfiltered(&mut self, head: &Head) {
        if self
            .rules
            .last()
            .is_some_and(|last| last.head.action != head.action)
        {
            self.joinable = HashMap::new();
        }
        self.rules.push(RenderedRule {
            head: head.clone(),
            filters: Vec::new(),
            seen: HashSet::new(),
            bytes: 0,
        });
    }
}

/// The layout starts each with `;;`, so no text can leave its comment.
fn as_lines<S: Serializer>(comment: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(comment.lines().map(printable))
}

fn as_word<S: Serializer>(action: &Action, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(action)
}
