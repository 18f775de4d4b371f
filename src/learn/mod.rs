//! The smallest policy under which a command succeeds.
//!
//! An [`Advisor`] turns denials into grants and runs nothing. [`learn`] asks it after each run
//! until the command succeeds, and then takes away whatever the command can do without.

mod advisor;
mod command;
mod explore;
mod learned_policy;
mod limits;
mod merge_grants;
mod minimize;
mod need;
pub mod probe_fix;
mod programs;
mod refusal;
mod reset;
mod runner;
mod templates;
mod temporary;

use std::path::Path;

pub use advisor::{Advisor, Proposal};
pub use command::Experiment;
pub use explore::Stuck;
pub use learned_policy::{LearnedPolicy, Proof, describe_refusals};
pub use merge_grants::{Candidate, Wanted};
pub use need::Need;
pub use refusal::Refusal;

use crate::denial::Group;
use crate::sandbox::session::SessionError;
use command::CommandRunner;
use explore::Explored;
use runner::Runner;

/// The result of [`learn`].
pub struct Findings {
    pub result: Result<LearnedPolicy, Stuck>,
    pub runs: usize,
    /// A sentence each.
    pub warnings: Vec<String>,
}

/// Runs a command as often as it takes to learn what it needs beyond the advisor's policy.
pub fn learn(advisor: &mut Advisor, experiment: &Experiment) -> Result<Findings, SessionError> {
    let mut runner = CommandRunner::new(experiment, advisor.target())?;
    let program = Path::new(&experiment.command[0]).file_name();
    let result = find_grants(
        &mut runner,
        advisor,
        &program.unwrap_or_default().to_string_lossy(),
    )?;
    let (runs, warnings) = runner.close();
    Ok(Findings {
        result,
        runs,
        warnings,
    })
}

/// Adds grants until a run works, and then takes away those that it can do without.
fn find_grants(
    runner: &mut dyn Runner,
    advisor: &mut Advisor,
    program: &str,
) -> Result<Result<LearnedPolicy, Stuck>, SessionError> {
    let Explored {
        grants,
        refused,
        repeatable,
    } = match explore::explore(runner, advisor)? {
        Ok(explored) => explored,
        Err(stuck) => return Ok(Err(stuck)),
    };
    let is_unsound = |runner: &dyn Runner| runner.may_reuse_output() && !grants.is_empty();
    let smallest = match repeatable && !is_unsound(runner) {
        true => minimize::minimize(runner, advisor, grants.clone(), program)?,
        false => None,
    };
    let (grants, proof) = match smallest {
        _ if is_unsound(runner) => (grants, Proof::OutputInPlace),
        Some(smallest) => (smallest, Proof::Minimal),
        None => (grants, Proof::PassedOnce),
    };
    Ok(Ok(LearnedPolicy {
        grants,
        refused,
        proof,
    }))
}

/// Proposes grants for denials that were logged elsewhere, leaving out known noise.
pub fn from_log(advisor: &Advisor, mut denials: Vec<Group>) -> LearnedPolicy {
    denials.retain(|denial| denial.noise.is_none());
    let Proposal {
        wanted,
        mut refused,
    } = advisor.propose(&denials);
    refused.retain(|(_, refusal)| !matches!(refusal, Refusal::AlreadyAllowed));
    LearnedPolicy {
        // The command is not known, so only the denied processes count as tools that ran.
        grants: advisor.prefer_templates(advisor.merge_grants(&wanted), Some("")),
        refused,
        proof: Proof::Unproven,
    }
}
