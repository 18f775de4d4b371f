//! One run of one probe, in the sandbox or, for a guard, outside it.

use std::process::Command;
use std::slice;
use std::time::{Duration, Instant};

use super::attempt::Attempt;
use super::placeholders::Placeholders;
use super::probe::{Probe, Suite};
use super::stage::{Inheritance, Stage};
use super::{Error, Progress, report};
use crate::policy::{AbsPath, Access, Environment, Grant, Origin, Resolved};
use crate::sandbox::session::{Job, Session, SessionError};
use crate::sandbox::{Backend, Evidence, Exit, Io, LaunchError, Outcome, Service, process};

const SHELL: &str = "/bin/sh";
const DEFAULT_TIME_LIMIT: u16 = 60;

pub struct Harness<'a> {
    pub(super) backend: &'a dyn Backend,
    pub(super) suite: &'a Suite,
    pub(super) progress: &'a (dyn Fn(Progress) + Sync),
    pub(super) inherited: Inheritance,
}

/// How one run differs from a probe's usual one.
#[derive(Clone, Copy)]
pub struct Setup<'a> {
    /// The probes whose policies apply, all at once, instead of its own.
    pub policies: Option<&'a [Probe]>,
    pub change: &'a dyn Fn(&mut Resolved),
    pub observe: bool,
}

impl Setup<'_> {
    pub const USUAL: Setup<'static> = Setup {
        policies: None,
        change: &|_| (),
        observe: true,
    };
    pub const FILES_OPEN: Setup<'static> = Setup {
        change: &Resolved::open_all_but_network,
        observe: false,
        ..Setup::USUAL
    };
}

impl<'a> Harness<'a> {
    /// `env` is the user's environment, of which probes get very little.
    pub fn new(
        backend: &'a dyn Backend,
        suite: &'a Suite,
        env: Environment,
        progress: &'a (dyn Fn(Progress) + Sync),
    ) -> Harness<'a> {
        Harness {
            backend,
            suite,
            progress,
            inherited: Inheritance::new(env, suite.borrow.clone()),
        }
    }

    /// The baseline's entries, as they are on this machine.
    pub(super) fn baseline(&self) -> Result<Vec<Grant>, Error> {
        let (stage, _) = self.stage(&Probe::default())?;
        let mut grants = stage.resolve(&[])?.grants;
        grants.retain(|grant| grant.origin == Origin::Baseline);
        Ok(grants)
    }

    pub(super) fn attempt(&self, probe: &Probe, setup: Setup) -> Result<Attempt, Error> {
        (self.progress)(Progress::Run(&probe.name));
        let (stage, service) = self.stage(probe)?;
        let mut resolved = stage.resolve(setup.policies.unwrap_or(slice::from_ref(probe)))?;
        resolved.pass_env.extend(probe.env.keys().cloned());
        (setup.change)(&mut resolved);
        let typed = probe.input.clone().map(|input| Io::Terminal { input });
        let job = Job {
            io: typed.unwrap_or(Io::Capture),
            time_limit: Some(time_limit(probe)),
            observe: setup.observe,
            services: vec![service],
            ..Job::new([SHELL, "-ec", &probe.script])
        };
        let started = Instant::now();
        let (mut outcome, temp_dir) = self.launch(resolved.clone(), job)?;
        outcome.warnings.append(&mut resolved.warnings);
        let placeholders = stage.placeholders(temp_dir.as_ref().map(AbsPath::as_path));
        let report = |grant| reported(grant, &placeholders);
        let mut grants = Vec::from_iter(resolved.grants.iter().filter_map(report));
        // A symlink and its target, such as /bin and /usr/bin, are one grant.
        grants.dedup();
        Ok(Attempt {
            time: started.elapsed(),
            grants,
            ..Attempt::new(outcome, &stage.scratch, &placeholders)
        })
    }

    /// The outcome, and the run's `TMPDIR`. A shell that the policy keeps from starting is a
    /// result like any other. The session's notices are left out: they tell of the scratch home.
    fn launch(
        &self,
        resolved: Resolved,
        job: Job,
    ) -> Result<(Outcome, Option<AbsPath>), SessionError> {
        match Session::prepare(resolved, job)?.launch(self.backend) {
            Ok(run) => Ok((run.outcome, Some(run.temp_dir))),
            Err(error @ (LaunchError::CannotExecute { .. } | LaunchError::NotFound { .. })) => {
                let message = error.to_string().into_bytes();
                Ok((unobserved(Exit::Code(126), Vec::new(), message), None))
            }
            Err(error) => Err(error.into()),
        }
    }

    /// Only for the guards, whose scripts are sbgen's own.
    pub(super) fn attempt_unconfined(&self, probe: &Probe) -> Result<Attempt, Error> {
        let (stage, _) = self.stage(probe)?;
        let mut command = Command::new(SHELL);
        command.args(["-ec", &probe.script]);
        command.env_clear().envs(&stage.env);
        command.current_dir(&stage.scratch.workspace);
        let ended = process::run(command, &Io::Capture, Some(time_limit(probe)));
        let ended = ended.map_err(SessionError::from)?;
        let outcome = unobserved(ended.exit, ended.stdout, ended.stderr);
        let placeholders = stage.placeholders(None);
        Ok(Attempt::new(outcome, &stage.scratch, &placeholders))
    }

    fn stage(&self, probe: &Probe) -> Result<(Stage, Service), Error> {
        Stage::new(probe, &self.inherited).map_err(|cause| Error::Setup {
            probe: probe.name.clone(),
            cause,
        })
    }
}

fn time_limit(probe: &Probe) -> Duration {
    let seconds = probe.time_limit.map_or(DEFAULT_TIME_LIMIT, Into::into);
    Duration::from_secs(seconds.into())
}

fn unobserved(exit: Exit, stdout: Vec<u8>, stderr: Vec<u8>) -> Outcome {
    let evidence = Evidence {
        gap: Some("the shell did not start in the sandbox".to_owned()),
        ..Evidence::default()
    };
    Outcome {
        exit,
        stdout,
        stderr,
        evidence,
        warnings: Vec::new(),
    }
}

/// What every launch gets besides the baseline says nothing about a tool, and is left out.
fn reported(grant: &Grant, placeholders: &Placeholders) -> Option<report::Grant> {
    let access = match (grant.access, &grant.origin) {
        (Access::Metadata, _) | (_, Origin::Runtime | Origin::Workspace) => return None,
        (Access::Read, _) => "read",
        (Access::Write, _) => "write",
    };
    Some(report::Grant {
        access: access.to_owned(),
        path: placeholders.apply(&grant.region.to_string()),
        origin: placeholders.apply(&grant.origin.to_string()),
    })
}
