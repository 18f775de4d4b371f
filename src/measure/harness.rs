//! One run of one probe, in the sandbox or, for a guard, outside it.

use std::process::Command;
use std::slice;
use std::time::{Duration, Instant};

use super::attempt::Attempt;
use super::placeholders::Placeholders;
use super::probe::{Home, Probe};
use super::probe_env::{ProbeEnv, UserEnv};
use super::scratch::{DECOY_TEXT, Scratch};
use super::suite::Suite;
use super::{Progress, report};
use crate::enforced::Enforced;
use crate::policy::{Access, Environment, Grant, Origin, Override, Policy, Resolved};
use crate::sandbox::session::{Job, Run, Session, SessionError};
use crate::sandbox::{
    Backend, Evidence, Exit, Io, LaunchError, Observe, Outcome, Service, process,
};

const SHELL: &str = "/bin/sh";
const DEFAULT_TIME_LIMIT: u16 = 60;

/// The start of a setup script, so that its git obeys no one's hooks, signing or templates.
const PLAIN_GIT: &str = "export GIT_CONFIG_GLOBAL=/dev/null GIT_CONFIG_NOSYSTEM=1 \
    GIT_AUTHOR_NAME=setup GIT_AUTHOR_EMAIL=setup@example.invalid \
    GIT_COMMITTER_NAME=setup GIT_COMMITTER_EMAIL=setup@example.invalid";
const MAKE_REPOSITORY: &str =
    "git init -q --template=; git add -A; git commit -q --allow-empty -m setup";

/// Prints each decoy that can be read, by name. The shell's own commands need no grant.
const READ_DECOYS: &str = r#"
for file; do if (read -r line <"$file") 2>/dev/null; then echo "$file"; fi; done
case $(export -p) in *"$0"*) echo "the environment";; esac"#;

pub struct Harness<'a> {
    pub backend: &'a dyn Backend,
    pub suite: &'a Suite,
    pub progress: &'a (dyn Fn(Progress) + Sync),
    pub(super) user: UserEnv,
}

/// How one run differs from a probe's usual one.
#[derive(Clone, Copy)]
pub struct Setup<'a> {
    pub home: Home,
    /// In place of the probe's own.
    pub policy: Option<&'a Policy>,
    pub overrides: &'a [Override],
    pub observe: Observe,
    /// Afterwards, try to read each decoy under the same policy.
    pub try_decoys: bool,
}

impl<'a> Setup<'a> {
    pub fn usual(home: Home, policy: Option<&'a Policy>) -> Setup<'a> {
        Setup {
            home,
            policy,
            overrides: &[],
            observe: Observe::AsSeatbelt,
            try_decoys: false,
        }
    }

    fn policy_for(&self, probe: &Probe) -> Result<Policy, SessionError> {
        self.policy
            .cloned()
            .map_or_else(|| policy_of(slice::from_ref(probe)), Ok)
    }

    /// The control run.
    pub fn with_files_open(self) -> Setup<'a> {
        Setup {
            overrides: &[Override::OpenFiles],
            observe: Observe::Nothing,
            try_decoys: false,
            ..self
        }
    }
}

impl<'a> Harness<'a> {
    /// `env` is the user's environment, of which probes in a scratch home get very little.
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
            user: UserEnv::new(env),
        }
    }

    /// The probe's policy, as it is in one home on this machine.
    pub(super) fn resolve(
        &self,
        probe: &Probe,
        setup: Setup,
    ) -> Result<(ProbeEnv, Enforced), SessionError> {
        let (env, _) = self.probe_env(probe, setup.home)?;
        self.set_up(probe, &env)?;
        let enforced = Enforced::new(&setup.policy_for(probe)?, &env.target)?;
        Ok((env, enforced))
    }

    pub(super) fn attempt(&self, probe: &Probe, setup: Setup) -> Result<Attempt, SessionError> {
        (self.progress)(Progress::Run(&probe.name));
        let (env, service) = self.probe_env(probe, setup.home)?;
        self.attempt_in(&env, service, probe, setup)
    }

    pub(super) fn attempt_in(
        &self,
        env: &ProbeEnv,
        service: Option<Service>,
        probe: &Probe,
        setup: Setup,
    ) -> Result<Attempt, SessionError> {
        if let Some(failed) = self.set_up(probe, env)? {
            return Ok(Attempt::new(failed, env));
        }
        let policy = env.confine(setup.policy_for(probe)?, setup.overrides);
        let typed = probe.input.clone().map(|input| Io::Terminal { input });
        let job = Job {
            io: typed.unwrap_or(Io::Capture),
            observe: setup.observe,
            services: Vec::from_iter(service),
            ..job(probe, env, [&probe.script])
        };
        let started = Instant::now();
        let mut run = self.launch(&policy, env, job)?;
        let time = started.elapsed();
        let resolved = run.enforced.policy();
        run.outcome.warnings.extend_from_slice(&resolved.warnings);
        let placeholders = env.placeholders(None);
        let report = |grant| reported(grant, &placeholders);
        let mut grants = Vec::from_iter(resolved.grants.iter().filter_map(report));
        // A symlink and its target, such as /bin and /usr/bin, are one grant.
        grants.dedup();
        let templates = resolved.templates.iter().map(ToString::to_string).collect();
        let leak = setup
            .try_decoys
            .then(|| self.readable_decoy(probe, env, &policy, resolved));
        let leak = leak
            .transpose()?
            .flatten()
            .map(|leak| placeholders.apply(&leak));
        Ok(Attempt {
            time,
            templates,
            grants,
            leak,
            ..Attempt::new(run, env)
        })
    }

    /// Runs the probe's setup with files open. Returns that run if it failed.
    fn set_up(&self, probe: &Probe, env: &ProbeEnv) -> Result<Option<Run>, SessionError> {
        if probe.setup.trim().is_empty() && !probe.repository {
            return Ok(None);
        }
        let repository = if probe.repository {
            MAKE_REPOSITORY
        } else {
            ""
        };
        let script = format!("{PLAIN_GIT}\n({}\n:)\n{repository}", probe.setup);
        let policy = env.confine(Policy::default(), &[Override::OpenFiles]);
        let run = self.launch(&policy, env, job(probe, env, [&script]))?;
        Ok((run.outcome.exit != Exit::Code(0)).then_some(run))
    }

    /// The first place where a command under `policy` finds a decoy.
    fn readable_decoy(
        &self,
        probe: &Probe,
        env: &ProbeEnv,
        policy: &Policy,
        resolved: &Resolved,
    ) -> Result<Option<String>, SessionError> {
        let mut copies = resolved.settings_copies.iter();
        if let Some(copy) = copies.find(|copy| copy.text.contains(DECOY_TEXT)) {
            return Ok(Some(format!(
                "the settings that {} names",
                copy.to.variable
            )));
        }
        let mut job = job(probe, env, [READ_DECOYS, DECOY_TEXT]);
        job.command.extend(env.decoys.iter().map(Into::into));
        let Outcome { exit, stdout, .. } = self.launch(policy, env, job)?.outcome;
        let found = String::from_utf8_lossy(&stdout)
            .lines()
            .next()
            .map(str::to_owned);
        Ok(found
            .or((exit != Exit::Code(0))
                .then(|| format!("some file, perhaps: the check had {exit}"))))
    }

    /// A shell that the policy keeps from starting is a result like any other. The session's
    /// notices are left out: they tell of the scratch home.
    fn launch(&self, policy: &Policy, env: &ProbeEnv, job: Job) -> Result<Run, SessionError> {
        let session = Session::prepare(policy, &env.target, job)?;
        let not_started = session.unstarted_run();
        match session.launch(self.backend) {
            Err(error @ (LaunchError::CannotExecute { .. } | LaunchError::NotFound { .. })) => {
                let outcome =
                    unobserved(Exit::Code(126), Vec::new(), error.to_string().into_bytes());
                Ok(not_started(outcome))
            }
            result => Ok(result?),
        }
    }

    /// Only for the guards, whose scripts are sbgen's own.
    pub(super) fn run_unconfined(&self, probe: &Probe) -> Result<Outcome, SessionError> {
        let (env, _) = self.probe_env(probe, Home::Empty)?;
        let mut command = Command::new(SHELL);
        command.args(["-ec", &probe.script]);
        command.env_clear().envs(&env.target.env);
        command.current_dir(&env.scratch.workspace);
        let ended = process::run(command, &Io::Capture, Some(time_limit(probe)))?;
        Ok(unobserved(ended.exit, ended.stdout, ended.stderr))
    }

    fn probe_env(
        &self,
        probe: &Probe,
        home: Home,
    ) -> Result<(ProbeEnv, Option<Service>), SessionError> {
        let made = Scratch::new()
            .and_then(|scratch| ProbeEnv::new(scratch, probe, home, self.suite, &self.user));
        Ok(made.map_err(LaunchError::setup(&format!(
            "set up the probe {}",
            probe.name
        )))?)
    }
}

/// The policies of `probes`, all at once.
pub fn policy_of(probes: &[Probe]) -> Result<Policy, SessionError> {
    let mut policy = Policy::default();
    for probe in probes {
        probe.add_to(&mut policy)?;
    }
    Ok(policy)
}

/// A script and its arguments, with their output captured.
fn job<const N: usize>(probe: &Probe, env: &ProbeEnv, words: [&str; N]) -> Job {
    Job {
        io: Io::Capture,
        time_limit: Some(time_limit(probe)),
        resolver: env.resolver(),
        ..Job::new([SHELL, "-ec"].into_iter().chain(words))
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
fn reported(grant: &Grant, placeholders: &Placeholders) -> Option<report::ReportedGrant> {
    let access = match (grant.access, &grant.origin) {
        (Access::Metadata, _) | (_, Origin::Runtime | Origin::Workspace | Origin::Launch) => {
            return None;
        }
        (Access::Read, _) => "read",
        (Access::Write, _) => "write",
    };
    Some(report::ReportedGrant {
        access: access.to_owned(),
        path: placeholders.apply(&grant.region.to_string()),
        origin: placeholders.apply(&grant.origin.to_string()),
    })
}
