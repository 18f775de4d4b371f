//! Commented rules, as the layout receives them.

use std::collections::HashSet;

use serde::{Serialize, Serializer};

use super::filter::Filter;
use crate::text::printable;

/// A rule's pattern table is reported to hold 65,535 bytes. Nix stays below that by starting a new
/// rule every 16 KiB of text, and so does this.
const MAX_RULE_BYTES: usize = 16 * 1024;

#[derive(Debug, Serialize)]
pub struct Section {
    title: &'static str,
    rules: Vec<Rule>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    Allow,
    Deny,
}

/// What the filters of one rule have in common.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Head {
    #[serde(serialize_with = "as_lines")]
    comment: String,
    action: Action,
    operations: String,
}

#[derive(Debug, Serialize)]
struct Rule {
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
        }
    }

    pub fn is_empty(&self) -> bool {
        self.rules.is_empty()
    }

    /// Adds one filter, to a rule with the same head if there is one. Rules grow from their
    /// filters, so an empty list makes no rule instead of one that matches everything.
    pub fn add(&mut self, head: &Head, filter: &Filter) {
        let filter = filter.text(2);
        // Rules with one action can change places without changing a verdict.
        let rules = self.rules.iter_mut().rev();
        let mut movable = rules.take_while(|rule| rule.head.action == head.action);
        let has_room = |rule: &Rule| rule.bytes > 0 && rule.bytes + filter.len() <= MAX_RULE_BYTES;
        let rule = match movable.find(|rule| rule.head == *head && has_room(rule)) {
            Some(rule) => rule,
            None => self
                .add_unfiltered(head)
                .rules
                .last_mut()
                .expect("it was just added"),
        };
        if rule.seen.insert(filter.clone()) {
            rule.bytes += filter.len();
            rule.filters.push(filter);
        }
    }

    /// Adds a rule that matches everything.
    pub fn add_unfiltered(&mut self, head: &Head) -> &mut Section {
        self.rules.push(Rule {
            head: head.clone(),
            filters: Vec::new(),
            seen: HashSet::new(),
            bytes: 0,
        });
        self
    }
}

/// The layout starts each with `;;`, so no text can leave its comment.
fn as_lines<S: Serializer>(comment: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(comment.lines().map(printable))
}
