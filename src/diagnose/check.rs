//! One line of a checklist.

use std::fmt;

use serde::Serialize;

use crate::policy::Resolved;
use crate::text::Table;

#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
pub struct Check {
    pub name: &'static str,
    pub status: CheckStatus,
    pub detail: String,
    /// What the user can do about it. sbgen never does it for them.
    pub fix: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum CheckStatus {
    Ok,
    Warning,
    Problem,
}

impl Check {
    pub fn new(name: &'static str, status: CheckStatus, detail: impl Into<String>) -> Check {
        Check {
            name,
            status,
            detail: detail.into(),
            fix: None,
        }
    }

    pub fn fix(self, fix: impl Into<String>) -> Check {
        Check {
            fix: Some(fix.into()),
            ..self
        }
    }
}

/// A check for each thing that resolving a policy warned of.
pub fn of_policy(resolved: &Resolved) -> impl Iterator<Item = Check> {
    let warn = |warning| Check::new("policy", CheckStatus::Warning, warning);
    resolved.warnings.iter().map(warn)
}

pub fn table(checks: &[Check]) -> Table {
    let mut table = Table::new(["Check", "Status", "Detail"]);
    for check in checks {
        let fix = check.fix.iter().map(|fix| format!("fix: {fix}"));
        let detail = check.detail.lines().map(str::to_owned).chain(fix).collect();
        table.tall_row([
            vec![check.name.to_owned()],
            vec![check.status.to_string()],
            detail,
        ]);
    }
    table
}

impl fmt::Display for CheckStatus {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
