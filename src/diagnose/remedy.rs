//! Changes to a policy that would let a command through.

use std::path::Path;

use serde::Serialize;

use super::denied::Denied;
use super::places::PLACES;
use crate::denial::Group;
use crate::learn::{Advisor, Need};
use crate::policy::{AbsPath, Document, Policy, Target};
use crate::text::shell_word;

/// One change to a policy, in both of its spellings.
#[derive(Clone, Debug, Serialize)]
pub struct Remedy {
    /// Quoted for a shell. Absent if only a policy file can say it.
    pub flags: Option<String>,
    /// A policy file with just this change.
    pub policy: String,
    /// Directories that must exist before a flag can grant them.
    #[serde(skip)]
    missing: Vec<AbsPath>,
    #[serde(skip)]
    pub applied: Policy,
}

/// Variables that avoid all of `denials`, if they are known.
pub fn by_variable(advisor: &Advisor, target: &Target, denials: &[Denied]) -> Option<Remedy> {
    let cache_dir = target.workspace.join(".cache");
    let mut document = Document::default();
    for denied in denials {
        let writes = denied.group.operation.starts_with("file-write");
        let (name, value) = PLACES
            .variable_for(&denied.short, cache_dir.as_str())
            .filter(|_| writes)?;
        document.env.set.insert(name, value);
    }
    let set = &document.env.set;
    let flags: Vec<_> = set
        .iter()
        .map(|(name, value)| format!("--env {name}={}", shell_word(value)))
        .collect();
    let mut applied = advisor.policy_with([]);
    applied.exact_env.extend(set.clone());
    (!flags.is_empty()).then(|| Remedy {
        flags: Some(flags.join(" ")),
        policy: document.to_toml(&[]),
        missing: Vec::new(),
        applied,
    })
}

/// The templates and grants that end `denials`, of a command that started as `program`.
pub fn by_grants(advisor: &Advisor, denials: &[Denied], program: &str) -> Option<Remedy> {
    let groups: Vec<_> = denials.iter().map(|denied| intent(&denied.group)).collect();
    let grants = advisor.fold(&advisor.propose(&groups).wanted);
    let grants = advisor.prefer_templates(grants, program);
    let needs: Vec<_> = grants.into_iter().map(|grant| grant.need).collect();
    (!needs.is_empty()).then(|| granting(advisor, &needs, program))
}

/// A program that may not look at a file never gets to ask for its content.
fn intent(group: &Group) -> Group {
    let mut group = group.clone();
    let is_file = group
        .target
        .as_ref()
        .is_some_and(|path| Path::new(path).is_file());
    if group.operation == "file-read-metadata" && is_file {
        group.operation = "file-read-data".to_owned();
    }
    group
}

fn granting(advisor: &Advisor, needs: &[Need], program: &str) -> Remedy {
    let mut document = Document::default();
    for need in needs {
        need.add_to(
            &mut document,
            advisor.home(),
            &format!("needed by {program}"),
        );
    }
    let flags: Option<Vec<_>> = needs.iter().map(Need::flag).collect();
    let missing = needs
        .iter()
        .filter_map(Need::as_path)
        .filter(|need| need.create);
    Remedy {
        flags: flags.map(|flags| flags.join(" ")),
        policy: document.to_toml(&[]),
        missing: missing.map(|need| need.path.clone()).collect(),
        applied: advisor.policy_with(needs),
    }
}

impl Remedy {
    /// A run with the remedy makes them.
    pub(super) fn forget_made_directories(&mut self) {
        self.missing.retain(|path| !path.as_path().exists());
    }

    /// To follow "add".
    pub fn in_words(&self) -> String {
        let missing: Vec<_> = self
            .missing
            .iter()
            .map(|path| shell_word(path.as_str()))
            .collect();
        match &self.flags {
            None => "the policy lines of this report".to_owned(),
            Some(flags) if missing.is_empty() => format!("`{flags}`"),
            Some(flags) => format!("`{flags}`, after `mkdir -p {}`", missing.join(" ")),
        }
    }
}
