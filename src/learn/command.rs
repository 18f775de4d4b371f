//! Running one command again and again, under changing grants.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use super::reset::Reset;
use super::runner::{Mode, Runner, passed};
use super::{Advisor, Candidate};
use crate::policy::Target;
use crate::sandbox::session::{self, Job, Run, SessionError};
use crate::sandbox::{Backend, Io, LaunchError, Observe};

/// Without a grant a command may wait for ever. One that is this much slower than a run that
/// succeeded has failed.
const SLOWDOWN: u32 = 10;
const MIN_TIME_LIMIT: Duration = Duration::from_secs(30);

/// The command to learn a policy for, and the limits on its runs.
pub struct Experiment<'a> {
    pub backend: &'a dyn Backend,
    /// Never empty.
    pub command: &'a [OsString],
    pub cwd: Option<PathBuf>,
    /// Paths that only the command writes. Relative ones start at the current directory.
    pub makes: &'a [PathBuf],
    /// For each run.
    pub time_limit: Duration,
    /// How many times grants may be added.
    pub rounds: usize,
    /// Called with a line for each step.
    pub progress: &'a dyn Fn(&str),
}

pub struct CommandRunner<'a> {
    experiment: &'a Experiment<'a>,
    reset: Reset,
    runs: usize,
    slowest_pass: Option<Duration>,
    /// Only the last run's: earlier ones were about policies that are not kept.
    last_warnings: Vec<String>,
    changes: BTreeSet<String>,
}

impl<'a> CommandRunner<'a> {
    pub fn new(
        experiment: &'a Experiment,
        target: &Target,
    ) -> Result<CommandRunner<'a>, LaunchError> {
        let workspace = target.real_workspace();
        let real = |path: &PathBuf| {
            let followed = target.follow_to_link(&std::path::absolute(path)?.to_string_lossy());
            Ok(followed.path.as_path().to_owned())
        };
        let makes: io::Result<Vec<_>> = experiment.makes.iter().map(real).collect();
        let makes = makes.map_err(LaunchError::setup("find what --makes names"))?;
        let reset = Reset::new(workspace.as_path(), experiment.cwd.as_deref(), &makes);
        Ok(CommandRunner {
            experiment,
            reset: reset.map_err(LaunchError::setup(&format!("list {workspace}")))?,
            runs: 0,
            slowest_pass: None,
            last_warnings: Vec::new(),
            changes: BTreeSet::new(),
        })
    }

    /// The number of runs, and the warnings.
    pub fn close(mut self) -> (usize, Vec<String>) {
        let mut warnings = self.last_warnings;
        warnings.extend(self.changes);
        warnings.extend(self.reset.finish());
        (self.runs, warnings)
    }

    fn time_limit(&self) -> Duration {
        let limit = self.experiment.time_limit;
        self.slowest_pass
            .map_or(limit, |pass| limit.min(MIN_TIME_LIMIT.max(pass * SLOWDOWN)))
    }
}

impl Runner for CommandRunner<'_> {
    fn run(
        &mut self,
        advisor: &Advisor,
        grants: &[Candidate],
        mode: Mode,
    ) -> Result<Run, SessionError> {
        self.reset.set_aside();
        let paths = grants.iter().filter_map(|grant| grant.need.as_path());
        for need in paths.filter(|need| need.create) {
            self.reset.expect_directory(need.path.as_path());
        }
        let policy = advisor.policy_with(grants.iter().map(|grant| &grant.need));
        let job = Job {
            cwd: self.experiment.cwd.clone(),
            io: Io::Capture,
            time_limit: Some(self.time_limit()),
            // If the back end records which files a run made, the reset needs that for each run.
            observe: if mode == Mode::Plain && self.reset.created.is_none() {
                Observe::Nothing
            } else {
                Observe::Denials
            },
            always_proxy: mode == Mode::Exploring,
            ..Job::new(self.experiment.command)
        };
        let (started, is_observed) = (Instant::now(), job.observe != Observe::Nothing);
        self.reset.passed = false;
        let run = session::run(self.experiment.backend, &policy, advisor.target(), job)?;
        self.runs += 1;
        let created = run
            .outcome
            .evidence
            .created
            .as_ref()
            .filter(|_| is_observed);
        self.reset.created = created.map(|paths| paths.iter().map(PathBuf::from).collect());
        if passed(&run) {
            self.reset.passed = true;
            self.slowest_pass = self.slowest_pass.max(Some(started.elapsed()));
        }
        self.last_warnings.clone_from(&run.outcome.warnings);
        self.changes
            .extend(run.changes.iter().map(ToString::to_string));
        Ok(run)
    }

    fn rounds(&self) -> usize {
        self.experiment.rounds
    }

    fn may_change_home(&self) -> bool {
        true
    }

    fn may_reuse_output(&self) -> bool {
        self.reset.is_in_doubt()
    }

    fn report_step(&self, line: &str) {
        (self.experiment.progress)(&format!("run {}: {line}", self.runs + 1));
    }
}
