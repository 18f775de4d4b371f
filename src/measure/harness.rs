//! One run of one probe: its scratch home, environment, server and policy.

use std::ffi::{OsStr, OsString};
use std::io;
use std::path::PathBuf;
use std::process::Command;
use std::time::{Duration, Instant};

use nix::unistd::{Uid, User};

use super::attempt::Attempt;
use super::placeholders::Placeholders;
use super::probe::{Probe, Suite};
use super::scratch::Scratch;
use super::server::Server;
use super::{Error, Progress, report};
use crate::Os;
use crate::policy::{
    Access, Environment, Filter, Grant, Origin, Policy, Resolved, SystemRule, Target,
};
use crate::sandbox::session::{Job, Session, SessionError};
use crate::sandbox::{Backend, Evidence, Exit, Io, LaunchError, Outcome, Service, process};

const SHELL: &str = "/bin/sh";
const DEFAULT_TIME_LIMIT: u16 = 60;

/// All that a probe gets of the user's environment: where tools are, and which version to use.
const INHERITED: [&str; 9] = [
    "PATH",
    "ASDF_DATA_DIR",
    "DEVELOPER_DIR",
    "MISE_DATA_DIR",
    "PYENV_ROOT",
    "PYENV_VERSION",
    "RUSTUP_HOME",
    "RUSTUP_TOOLCHAIN",
    "VOLTA_HOME",
];

pub struct Harness<'a> {
    pub(super) backend: &'a dyn Backend,
    pub(super) suite: &'a Suite,
    pub(super) progress: &'a (dyn Fn(Progress) + Sync),
    real_home: Option<PathBuf>,
    /// What every probe starts with.
    env: Environment,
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

/// Everything that one run needs, and that is gone after it.
struct Stage {
    scratch: Scratch,
    env: Environment,
    _server: Server,
}

impl<'a> Harness<'a> {
    pub fn new(
        backend: &'a dyn Backend,
        suite: &'a Suite,
        mut env: Environment,
        progress: &'a (dyn Fn(Progress) + Sync),
    ) -> Harness<'a> {
        let real_home = env
            .get(OsStr::new("HOME"))
            .and_then(|home| std::fs::canonicalize(home).ok());
        env.retain(|name, _| INHERITED.iter().any(|inherited| name == inherited));
        let user = User::from_uid(Uid::current())
            .ok()
            .flatten()
            .map(|user| user.name);
        let locale = if Os::HOST == Os::Macos {
            "en_US.UTF-8"
        } else {
            "C.UTF-8"
        };
        let fixed = [
            ("LANG", locale),
            ("SHELL", "/bin/bash"),
            ("TERM", "xterm-256color"),
        ];
        let user = user.as_deref().map(|name| ("USER", name));
        env.extend(
            fixed
                .into_iter()
                .chain(user)
                .map(|(name, value)| (name.into(), value.into())),
        );
        Harness {
            backend,
            suite,
            progress,
            real_home,
            env,
        }
    }

    pub(super) fn has(&self, program: &str) -> bool {
        which::which_in(program, self.env.get(OsStr::new("PATH")), "/").is_ok()
    }

    /// The baseline's entries, as they are on this machine.
    pub(super) fn baseline(&self) -> Result<Vec<Grant>, Error> {
        let (stage, _) = self.stage(&Probe::default())?;
        let mut grants = stage.resolve(&[])?.grants;
        grants.retain(|grant| grant.origin == Origin::Baseline);
        Ok(grants)
    }

    /// Runs a probe in the sandbox, with no network but loopback.
    pub(super) fn attempt(&self, probe: &Probe, setup: Setup) -> Result<Attempt, Error> {
        (self.progress)(Progress::Run(&probe.name));
        let (stage, service) = self.stage(probe)?;
        let mut resolved = stage.resolve(setup.policies.unwrap_or(std::slice::from_ref(probe)))?;
        resolved.pass_env.extend(probe.env.keys().cloned());
        (setup.change)(&mut resolved);
        keep_to_loopback(&mut resolved);
        let job = Job {
            io: probe
                .input
                .clone()
                .map_or(Io::Capture, |input| Io::Terminal { input }),
            time_limit: Some(time_limit(probe)),
            observe: setup.observe,
            services: vec![service],
            ..Job::new([SHELL, "-ec", &probe.script])
        };
        let started = Instant::now();
        // The session's own notices are left out: they tell of the scratch home, not of the user's.
        let run = Session::prepare(resolved.clone(), job)
            .and_then(|session| Ok(session.launch(self.backend)?));
        let (mut outcome, temp_dir) = match run {
            Ok(run) => (run.outcome, Some(run.temp_dir.as_path().to_owned())),
            Err(SessionError::Launch(
                error @ (LaunchError::CannotExecute { .. } | LaunchError::NotFound { .. }),
            )) => (
                unobserved(Exit::Code(126), Vec::new(), error.to_string().into_bytes()),
                None,
            ),
            Err(error) => return Err(error.into()),
        };
        outcome.warnings.append(&mut resolved.warnings);
        let placeholders = self.placeholders(&stage.scratch, temp_dir);
        let grants = resolved
            .grants
            .iter()
            .filter_map(|grant| reported(grant, &placeholders))
            .collect();
        Ok(Attempt {
            time: started.elapsed(),
            grants,
            ..Attempt::new(outcome, &stage.scratch, &placeholders)
        })
    }

    /// Only for the guards, whose scripts are sbgen's own.
    pub(super) fn attempt_unconfined(&self, probe: &Probe) -> Result<Attempt, Error> {
        let (stage, _) = self.stage(probe)?;
        let mut command = Command::new(SHELL);
        command
            .args(["-ec", &probe.script])
            .env_clear()
            .envs(&stage.env)
            .current_dir(&stage.scratch.workspace);
        let ended = process::run(command, &Io::Capture, Some(time_limit(probe)))
            .map_err(SessionError::from)?;
        let outcome = unobserved(ended.exit, ended.stdout, ended.stderr);
        Ok(Attempt::new(
            outcome,
            &stage.scratch,
            &self.placeholders(&stage.scratch, None),
        ))
    }

    fn stage(&self, probe: &Probe) -> Result<(Stage, Service), Error> {
        self.try_stage(probe).map_err(|cause| Error::Setup {
            probe: probe.name.clone(),
            cause,
        })
    }

    fn try_stage(&self, probe: &Probe) -> io::Result<(Stage, Service)> {
        let scratch = Scratch::new()?;
        let (server, service) = Server::bind(probe.model_command.clone())?;
        let url = format!("http://127.0.0.1:{}", server.port);
        let fill = |text: &str| text.replace("${SERVER_URL}", &url);
        for (path, text) in &probe.files {
            scratch.write(path, &fill(text))?;
        }
        if let Some(real_home) = &self.real_home {
            scratch.borrow(&self.suite.borrow, real_home)?;
        }
        let mut env = self.env.clone();
        let own: [(&str, OsString); 3] = [
            ("HOME", scratch.home.clone().into()),
            ("SERVER_URL", url.clone().into()),
            ("SERVER_PORT", server.port.to_string().into()),
        ];
        env.extend(own.map(|(name, value)| (name.into(), value)));
        env.extend(
            probe
                .env
                .iter()
                .map(|(name, value)| (name.into(), fill(value).into())),
        );
        Ok((
            Stage {
                scratch,
                env,
                _server: server,
            },
            service,
        ))
    }

    fn placeholders(&self, scratch: &Scratch, temp_dir: Option<PathBuf>) -> Placeholders {
        let own = [
            (&scratch.workspace, "<workspace>"),
            (&scratch.home, "~"),
            (&scratch.root, "<scratch>"),
        ];
        let optional = [(&temp_dir, "<tmp>"), (&self.real_home, "<real-home>")];
        let optional = optional
            .into_iter()
            .filter_map(|(path, name)| Some((path.as_ref()?, name)));
        Placeholders::new(
            own.into_iter()
                .chain(optional)
                .map(|(path, name)| (path.as_path(), name)),
        )
    }
}

impl Stage {
    fn resolve(&self, owners: &[Probe]) -> Result<Resolved, Error> {
        let mut policy = Policy::default();
        for owner in owners {
            owner.add_to(&mut policy)?;
        }
        let Scratch {
            home, workspace, ..
        } = &self.scratch;
        Ok(policy.resolve(&Target::with_env(
            Os::HOST,
            home,
            workspace,
            self.env.clone(),
        )?)?)
    }
}

/// Takes away every route to another host, whatever a template or policy file opened.
fn keep_to_loopback(resolved: &mut Resolved) {
    let network = &mut resolved.network;
    network.open = false;
    network.domains.clear();
    network.forward.clear();
    let reaches_out = |rule: &SystemRule| {
        let by_address = [Filter::RemoteTcp, Filter::RemoteUdp]
            .iter()
            .any(|filter| rule.only.contains_key(filter));
        rule.allow
            .iter()
            .any(|operation| operation.starts_with("network"))
            && (by_address || rule.only.is_empty())
    };
    resolved.rules.retain(|(_, rule)| !reaches_out(rule));
}

fn time_limit(probe: &Probe) -> Duration {
    Duration::from_secs(
        probe
            .time_limit
            .map_or(DEFAULT_TIME_LIMIT, Into::into)
            .into(),
    )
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
