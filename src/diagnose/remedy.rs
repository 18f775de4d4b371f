//! Changes to a policy that would let a command through.

use serde::Serialize;

use super::denied::Denied;
use crate::denial::Group;
use crate::learn::{Advisor, Need};
use crate::policy::catalogue::CATALOGUE;
use crate::policy::{AbsPath, Document, Entry, Policy, Target};
use crate::sbpl::Operation;
use crate::text::shell_word;

/// One change to a policy, as flags and as a policy file.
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
    /// What `applied` is resolved for.
    #[serde(skip)]
    pub target: Target,
}

/// Variables that avoid all of `denials`, if they are known.
pub fn by_variable(advisor: &Advisor, target: &Target, denials: &[Denied]) -> Option<Remedy> {
    let cache_dir = target.workspace.join(".cache");
    let mut document = Document::default();
    for denied in denials {
        let writes = denied.group.operation.writes_file();
        let (name, value) = CATALOGUE
            .redirect(&denied.short, cache_dir.as_str())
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
        target: target.clone(),
    })
}

/// The templates and grants that end `denials`, of a command that started as `program`.
pub fn by_grants(
    advisor: &Advisor,
    target: &Target,
    denials: &[Denied],
    program: &str,
) -> Option<Remedy> {
    let top = enclosing_checkout(advisor, target, denials);
    let is_left = |denied: &&Denied| !top.as_ref().is_some_and(|top| denied.lies_in(top));
    let groups: Vec<_> = denials
        .iter()
        .filter(is_left)
        .map(|denied| intent(&denied.group))
        .collect();
    let grants = advisor.merge_grants(&advisor.propose(&groups).wanted);
    let grants = advisor.prefer_templates(grants, program);
    let needs: Vec<_> = grants.into_iter().map(|grant| grant.need).collect();
    (!needs.is_empty() || top.is_some()).then(|| granting(advisor, target, top, &needs, program))
}

/// The top of a checkout above the workspace whose `.git` git was denied. Git needs all of it.
fn enclosing_checkout(advisor: &Advisor, target: &Target, denials: &[Denied]) -> Option<AbsPath> {
    let is_wanted = |top: &AbsPath| {
        let mut gits = denials
            .iter()
            .filter(|denied| denied.group.processes.contains("git"));
        let git_dir = top.join(".git");
        git_dir.as_path().exists() && gits.any(|denied| denied.lies_in(&git_dir))
    };
    let workspace = target.real_workspace();
    workspace
        .ancestors()
        .take_while(|top| !top.contains(advisor.home()))
        .find(is_wanted)
}

/// Treats a denied `stat` of a file as a denied read, which would be the next denial.
fn intent(group: &Group) -> Group {
    let mut group = group.clone();
    let is_file = group.path().is_some_and(|path| path.as_path().is_file());
    if group.operation == Operation::FILE_READ_METADATA && is_file {
        group.operation = Operation::FILE_READ_DATA.into();
    }
    group
}

/// With a `workspace`, that takes the place of the target's.
fn granting(
    advisor: &Advisor,
    target: &Target,
    workspace: Option<AbsPath>,
    needs: &[Need],
    program: &str,
) -> Remedy {
    let mut document = Document::default();
    // A policy file cannot name the workspace, but it can grant the same.
    let checkout =
        |top: &AbsPath| Entry::new(top.as_str()).because("git needs the whole repository");
    document.write.extend(workspace.iter().map(checkout));
    for need in needs {
        need.add_to(
            &mut document,
            advisor.home(),
            &format!("needed by {program}"),
        );
    }
    let moved = workspace
        .iter()
        .map(|top| Some(format!("--workspace {}", shell_word(top.as_str()))));
    let flags: Option<Vec<_>> = moved.chain(needs.iter().map(Need::flag)).collect();
    let missing = needs
        .iter()
        .filter_map(Need::as_path)
        .filter(|need| need.create);
    Remedy {
        flags: flags.map(|flags| flags.join(" ")),
        policy: document.to_toml(&[]),
        missing: missing.map(|need| need.path.clone()).collect(),
        applied: advisor.policy_with(needs),
        target: Target {
            workspace: workspace.unwrap_or_else(|| target.workspace.clone()),
            ..target.clone()
        },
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
