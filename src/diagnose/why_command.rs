//! `why -- COMMAND`: runs the command under the policy and goes through the checklist.

use std::borrow::Cow;
use std::ffi::OsString;
use std::path::PathBuf;
use std::time::Duration;

use super::canary::Canary;
use super::check::{self, Check, CheckStatus};
use super::denied::groups;
use super::remedy;
use super::report::{Observed, PolicyStamp, WhyReport};
use super::verdict::{Facts, conclude};
use super::verify::Verifier;
use super::{Diagnosis, advice, facts, program};
use crate::enforced::Enforced;
use crate::learn::Advisor;
use crate::policy::{AbsPath, Policy, Target};
use crate::sandbox::session::{self, Job, Run, SessionError};
use crate::sandbox::{Backend, Exit, Io, LaunchError, Observe};
use crate::text::shell_command;

/// A question about one command. Every run that it makes is sandboxed.
pub struct WhyCommand<'a> {
    pub backend: &'a dyn Backend,
    pub policy: Policy,
    pub target: Target,
    pub command: Vec<OsString>,
    pub cwd: Option<PathBuf>,
    pub time_limit: Duration,
    /// Run the command again with the fix.
    pub verify: bool,
}

/// Runs the command in the sandbox, with its denials recorded.
pub type Launcher<'a> = &'a dyn Fn(&Policy, &Target) -> Result<Run, SessionError>;

/// One sandboxed run of the command.
pub(super) struct CommandRun {
    pub run: Run,
    pub facts: Facts,
}

impl CommandRun {
    /// The program's name, without its directory.
    pub fn name(&self) -> Cow<'_, str> {
        self.run
            .program
            .file_name()
            .unwrap_or_default()
            .to_string_lossy()
    }
}

impl WhyCommand<'_> {
    pub fn answer(&self) -> Result<WhyReport, SessionError> {
        self.answer_with(&|policy, target| session::run(self.backend, policy, target, self.job()))
    }

    pub fn job(&self) -> Job {
        Job {
            cwd: self.cwd.clone(),
            io: Io::Capture,
            time_limit: Some(self.time_limit),
            observe: Observe::Denials,
            always_proxy: true,
            ..Job::new(&self.command)
        }
    }

    /// For a command that needs more around it than [`WhyCommand::job`] has.
    pub fn answer_with(&self, launch: Launcher) -> Result<WhyReport, SessionError> {
        let enforced = Enforced::standalone(&self.policy, &self.target, None)?;
        let stamp = PolicyStamp::of(&self.policy, &enforced);
        let mut observed = Observed::new(shell_command(&self.command), self.backend.name(), stamp);
        observed.checks.extend(check::of_policy(enforced.policy()));

        let first = match self.first_attempt(launch, &mut observed) {
            Err(SessionError::Launch(error)) => return not_started(error, observed),
            result => result?,
        };
        observed.record(&first.run, &first.facts);
        let diagnosis =
            if first.facts.exit != Exit::Code(0) && program::is_setuid(&first.run.program) {
                program::setuid(&first.run.program)
            } else {
                self.diagnose(launch, &first, &mut observed)?
            };
        Ok(WhyReport::of_run(diagnosis, observed))
    }

    /// The canary goes first, so that the command never runs where the policy does not hold.
    fn first_attempt(
        &self,
        launch: Launcher,
        observed: &mut Observed,
    ) -> Result<CommandRun, SessionError> {
        let canary = Canary::send(self.backend, &self.policy, &self.target)?;
        if canary == Canary::Escaped {
            let reason = "a canary read a denied file, so the policy is not enforced here";
            return Err(LaunchError::Unenforceable(reason.to_owned()).into());
        }
        observed.sandboxed = canary.sandboxed();
        observed.checks.push(canary.check());
        self.attempt(launch, &self.policy, &self.target)
    }

    fn diagnose(
        &self,
        launch: Launcher,
        first: &CommandRun,
        observed: &mut Observed,
    ) -> Result<Diagnosis, SessionError> {
        let conclusion = conclude(&first.facts);
        let (denials, mut diagnosis) = (groups(conclusion.to_grant), conclusion.diagnosis);
        let advisor = advisor(&self.policy, &self.target, &first.run)?;
        if self.verify && first.facts.exit != Exit::Code(0) {
            let all = first.facts.denials.iter();
            let creations = all.filter(|denied| denied.group.operation.writes_file());
            let made = advisor.make_shared_directories(&advisor.propose(&groups(creations)));
            if !made.is_empty() {
                return self.diagnose_again(launch, &made, diagnosis, observed);
            }
        }
        if self.verify {
            let verifier = Verifier {
                why_command: self,
                launch,
                first,
                advisor,
                observed,
            };
            return verifier.verify(diagnosis);
        }
        let cache_dir = remedy::cache_in_workspace(&advisor);
        observed.remedies = remedy::all(&advisor, &denials, Some(&first.name()), &cache_dir);
        advice::propose(&mut diagnosis, &observed.remedies);
        Ok(diagnosis)
    }

    /// After the directories in `made` were made, for which no grant is offered.
    fn diagnose_again(
        &self,
        launch: Launcher,
        made: &[AbsPath],
        before: Diagnosis,
        observed: &mut Observed,
    ) -> Result<Diagnosis, SessionError> {
        let made = Vec::from_iter(made.iter().map(AbsPath::as_str)).join(", ");
        let again = self.attempt(launch, &self.policy, &self.target)?;
        let detail = format!("after making {made}: {}", again.facts.exit);
        observed
            .checks
            .push(Check::new("verify", CheckStatus::Ok, detail));
        if again.facts.exit != Exit::Code(0) {
            return self.diagnose(launch, &again, observed);
        }
        observed.verified = Some(true);
        let fix = format!("Nothing more: --verify made {made}, and then the command succeeded.");
        Ok(Diagnosis { fix, ..before })
    }

    pub(super) fn attempt(
        &self,
        launch: Launcher,
        policy: &Policy,
        target: &Target,
    ) -> Result<CommandRun, SessionError> {
        let run = launch(policy, target)?;
        let advisor = advisor(policy, target, &run)?;
        let facts = facts::gather(&run, &shell_command(&self.command), &advisor);
        Ok(CommandRun { run, facts })
    }
}

fn advisor(policy: &Policy, target: &Target, run: &Run) -> Result<Advisor, SessionError> {
    let mut advisor = Advisor::new(policy, target)?;
    advisor.note_directories(&run.outcome.evidence.directories);
    Ok(advisor)
}

fn not_started(error: LaunchError, mut observed: Observed) -> Result<WhyReport, SessionError> {
    let Some(diagnosis) = program::not_started(&error) else {
        return Err(error.into());
    };
    observed.checks.push(Check::new(
        "program",
        CheckStatus::Problem,
        error.to_string(),
    ));
    Ok(WhyReport::of_run(diagnosis, observed))
}
