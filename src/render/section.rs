//! Commented rules, as the layout receives them.

use serde::{Serialize, Serializer};

use crate::text::printable;

/// A rule's pattern table holds 65,535 bytes. Nix stays below that by starting a new rule every
/// 16 KiB of text, and so does this.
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

#[derive(Debug, Serialize)]
struct Rule {
    #[serde(serialize_with = "as_lines")]
    comment: String,
    action: Action,
    operations: String,
    filters: Vec<String>,
    #[serde(skip)]
    bytes: usize,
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

    /// Adds one filter, to the last rule if that says the same. Rules grow from their filters, so
    /// an empty list makes no rule instead of one that matches everything.
    pub fn add(&mut self, comment: &str, action: Action, operations: &str, filter: String) {
        let continues = |last: &Rule| {
            (last.comment.as_str(), last.action, last.operations.as_str())
                == (comment, action, operations)
                && !last.filters.is_empty()
                && last.bytes + filter.len() <= MAX_RULE_BYTES
        };
        match self.rules.last_mut().filter(|last| continues(last)) {
            Some(last) if last.filters.last() == Some(&filter) => {}
            Some(last) => {
                last.bytes += filter.len();
                last.filters.push(filter);
            }
            None => self.rules.push(Rule {
                comment: comment.to_owned(),
                action,
                operations: operations.to_owned(),
                bytes: filter.len(),
                filters: vec![filter],
            }),
        }
    }

    /// Adds a rule that matches everything.
    pub fn add_unfiltered(&mut self, comment: &str, action: Action, operations: &str) {
        self.rules.push(Rule {
            comment: comment.to_owned(),
            action,
            operations: operations.to_owned(),
            filters: Vec::new(),
            bytes: 0,
        });
    }
}

/// The layout starts each with `;;`, so no text can leave its comment.
fn as_lines<S: Serializer>(comment: &str, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(comment.lines().map(printable))
}
