//! What was learned, as a policy file that says where each grant came from.

use super::need::from_home;
use super::{Advisor, Candidate, Need, Refusal};
use crate::denial::Group;
use crate::policy::AbsPath;

pub struct LearnedPolicy {
    pub grants: Vec<Candidate>,
    /// What was wanted and not granted.
    pub refused: Vec<(Group, Refusal)>,
    pub proof: Proof,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Proof {
    /// The command succeeds under the grants, and failed without each.
    Minimal,
    /// It succeeded under the grants, but not every time.
    PassedOnce,
    /// It succeeded under the grants. None was taken away, as its output could not be set aside.
    OutputInPlace,
    /// Nothing was run.
    Unproven,
}

impl Proof {
    pub fn sentence(self) -> &'static str {
        match self {
            Proof::Minimal => {
                "The command succeeds under this policy, and failed without each learned grant."
            }
            Proof::PassedOnce => {
                "Not minimised: the command succeeded under this policy, but not every time."
            }
            Proof::OutputInPlace => {
                "Not minimised: the command succeeded under this policy, but new files stayed in place between runs."
            }
            Proof::Unproven => {
                "Unproven: nothing was run. A log shows what was tried, not what was needed."
            }
        }
    }
}

impl LearnedPolicy {
    /// The advisor's policy and the grants, as one file. `source` says what they were learned from.
    pub fn to_toml(&self, advisor: &Advisor, source: &str) -> String {
        let home = advisor.home();
        let mut document = advisor.policy.merged();
        let mut header = vec![
            format!("Learned by sbgen from {source}"),
            self.proof.sentence().to_owned(),
        ];
        let mut section = |title: &str, lines: Vec<String>| {
            if !lines.is_empty() {
                header.extend([String::new(), title.to_owned()]);
                header.extend(lines.iter().map(|line| format!("  {line}")));
            }
        };
        // Only paths and rules have a `why` of their own.
        let mut listed = Vec::new();
        for grant in &self.grants {
            let mark = if self.proof == Proof::Unproven {
                "unproven: "
            } else {
                ""
            };
            let why = format!("{mark}{}", reason(grant, home));
            grant.need.add_to(&mut document, home, &why);
            if !matches!(grant.need, Need::Path(_) | Need::Named { .. }) {
                listed.push(format!("{}: {why}", grant.need));
            }
            if let Need::Template(_) = grant.need {
                let replaced = advisor.merge_grants(&grant.parts).into_iter();
                let lines = replaced.map(|one| format!("  in place of {}", one.need));
                listed.extend(lines.map(|line| line.replacen(&format!(" {home}/"), " ~/", 1)));
            }
        }
        section("Granted:", listed);
        section(
            "Wanted, and not granted:",
            describe_refusals(&self.refused, home),
        );
        // Their values may be secrets.
        let variables = advisor.policy.exact_env.keys();
        let variables = variables.map(|name| format!("--env {name}=VALUE"));
        section("Not saved here; pass again:", variables.collect());
        document.put_hosts_after_mode();
        document.to_toml(&header)
    }
}

/// What was not granted and why, a line each.
pub fn describe_refusals(refused: &[(Group, Refusal)], home: &AbsPath) -> Vec<String> {
    let line = |(denial, why): &(Group, Refusal)| format!("{}: {why}", describe(denial, home));
    refused.iter().map(line).collect()
}

fn reason(grant: &Candidate, home: &AbsPath) -> String {
    let main = describe(grant.main_cause(), home);
    match grant.parts.len() - 1 {
        0 => main,
        more => format!("{main}, and {more} more"),
    }
}

fn describe(denial: &Group, home: &AbsPath) -> String {
    let process = denial.processes.first().map_or("a process", String::as_str);
    match denial.path() {
        Some(path) => format!(
            "{process} was denied {} {}",
            denial.operation,
            from_home(&path, home)
        ),
        None => format!("{process} was denied {denial}"),
    }
}
