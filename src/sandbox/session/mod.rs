//! From a policy to a finished run: the one way that any verb starts a command.

mod additions;
mod environment;
mod exported;
mod git_forwarder;
mod home;
mod host;
mod note;
mod runtime_dir;
mod secrets;
mod setting;
mod settings_copies;
mod watch;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

pub use additions::preview;
pub use environment::add_options;
pub use host::{PrivateDir, unwritable_search_path};
pub use watch::{Change, FileState};

use super::proxy::{self, Failure, LiveHosts, Proxy, ProxyError, Resolver};
use super::{Backend, Control, Environment, Io, Launch, LaunchError, Observe, Outcome, Service};
use crate::enforced::Enforced;
use crate::os::Os;
use crate::policy::{AbsPath, Access, Policy, PolicyError, Resolved, Target, git};
use crate::sbpl::{self, Operation, Verdict, VnodeType};
use additions::LaunchSetup;
use home::Homes;
use watch::Watch;

/// The default for [`Job::helper`]. The command line sets it to its own path; in any other program
/// it stays empty.
pub static DEFAULT_HELPER: OnceLock<PathBuf> = OnceLock::new();

/// A command, and how to run it. Its environment comes from the policy's target.
pub struct Job {
    pub command: Vec<OsString>,
    /// The working directory, if the policy allows reading it. Otherwise the workspace is used.
    pub cwd: Option<PathBuf>,
    /// Fail instead of falling back to the workspace.
    pub requires_cwd: bool,
    /// Variables to set over the policy's, even if they look like secrets.
    pub env: Environment,
    pub io: Io,
    pub time_limit: Option<Duration>,
    pub observe: Observe,
    pub strict: bool,
    /// Their ports are granted.
    pub services: Vec<Service>,
    /// Start the proxy even with no host listed, so that refused hosts have names.
    pub always_proxy: bool,
    pub resolver: Resolver,
    /// The `sbgen` program, which ssh starts inside the sandbox to reach the proxy.
    pub helper: Option<PathBuf>,
    /// Set by the library. Such a run leaves this process's open-file limit alone.
    pub control: Option<Control>,
    /// A directory for the command to read, with the parent's [`SOCKET`] and programs in [`BIN`].
    pub channel: Option<AbsPath>,
    /// See [`Launch::denial_file`].
    pub denial_file: Option<PathBuf>,
    /// Whether to make [`Launch::private_dir`]. Only Seatbelt reads its profile from a file.
    pub needs_private_dir: bool,
    /// Starts the proxy too.
    pub live_hosts: Option<Arc<dyn LiveHosts>>,
}

/// Names the directory of [`Job::channel`] inside the sandbox.
pub const CHANNEL_VARIABLE: &str = "SBGEN_RUN";
pub const SOCKET: &str = "socket";
pub const BIN: &str = "bin";

/// For a thread that launches a session: as much as a main thread has. On Linux the sandbox's first
/// process is a fork that runs on this stack.
pub const STACK_BYTES: usize = 8 << 20;

/// A launch that is ready: its profile is rendered and its directories are made.
pub struct Session {
    /// Warnings to show before the command starts, a sentence each.
    pub warnings: Vec<String>,
    /// The variables that were kept from the command.
    pub dropped_env: Vec<String>,
    enforced: Arc<Enforced>,
    launch: Launch,
    proxy: Option<Proxy>,
    watch: Watch,
    homes: Homes,
    temp_dir: PrivateDir,
    _private_dir: Option<PrivateDir>,
    _settings_dir: Option<PrivateDir>,
    _socket_dir: Option<PrivateDir>,
}

/// A finished run.
#[derive(Debug)]
pub struct Run {
    /// Its denials include the proxy's.
    pub outcome: Outcome,
    pub enforced: Arc<Enforced>,
    pub program: PathBuf,
    pub cwd: PathBuf,
    /// `TMPDIR`, now removed.
    pub temp_dir: AbsPath,
    pub dropped_env: Vec<String>,
    /// The hosts that the proxy refused or could not reach.
    pub failures: Vec<Failure>,
    pub changes: Vec<Change>,
}

#[derive(Debug, thiserror::Error)]
pub enum SessionError {
    #[error(transparent)]
    Policy(#[from] PolicyError),
    #[error(transparent)]
    Proxy(#[from] ProxyError),
    #[error(transparent)]
    Launch(#[from] LaunchError),
    #[error("cannot start in {}: {problem}", path.display())]
    WorkingDirectory {
        path: PathBuf,
        problem: &'static str,
    },
}

impl Job {
    /// With the caller's streams, no time limit and no record of denials.
    pub fn new(command: impl IntoIterator<Item = impl Into<OsString>>) -> Job {
        Job {
            command: command.into_iter().map(Into::into).collect(),
            cwd: None,
            requires_cwd: false,
            env: Environment::new(),
            io: Io::Inherit,
            time_limit: None,
            observe: Observe::Nothing,
            strict: false,
            services: Vec::new(),
            always_proxy: false,
            resolver: Arc::new(proxy::system_resolver),
            helper: DEFAULT_HELPER.get().cloned(),
            control: None,
            channel: None,
            denial_file: None,
            needs_private_dir: Os::HOST == Os::Macos,
            live_hosts: None,
        }
    }
}

/// Prepares and launches in one step. The session's warnings join the outcome's.
pub fn run(
    backend: &dyn Backend,
    policy: &Policy,
    target: &Target,
    job: Job,
) -> Result<Run, SessionError> {
    Ok(Session::prepare(policy, target, job)?.run(backend)?)
}

impl Session {
    pub fn prepare(policy: &Policy, target: &Target, job: Job) -> Result<Session, SessionError> {
        let mut setup = None;
        let enforced = Enforced::with(policy, target, |resolved| {
            let setup = setup.insert(LaunchSetup::new(resolved, &job)?);
            Ok::<_, SessionError>(setup.additions(&resolved.target, &job)?)
        })?;
        let (setup, resolved) = (setup.expect("it was just made"), enforced.policy());
        if job.requires_cwd {
            check_readable(&enforced, &setup.cwd)?;
        }

        let mut warnings = [&setup.notices[..], &setup.homes.notices].concat();
        warnings.extend_from_slice(&resolved.launch_warnings);
        warnings.extend(git::readable_logins(resolved));
        warnings.extend(exported::warnings(resolved));
        warnings.extend(closed_descriptors(&job.command));
        let watch = Watch::start(resolved);
        warnings.extend(
            missing_grants(resolved).chain(watch.warnings(resolved, job.channel.is_some())),
        );
        let (proxy, services) = setup.proxy.unzip();
        let name = setup
            .program
            .file_name()
            .unwrap_or_default()
            .to_string_lossy();
        let arguments = resolved.arguments.get(name.as_ref()).into_iter().flatten();
        let launch = Launch {
            profile: enforced.text().to_owned(),
            tag: setup.tag,
            program: setup.program,
            args: arguments
                .map(|argument| argument.replace(note::PLACEHOLDER, &setup.note).into())
                .chain(job.command.into_iter().skip(1))
                .collect(),
            env: setup.env,
            cwd: setup.cwd.as_path().to_owned(),
            private_dir: (setup.private_dir.as_ref()).map(|made| made.path.as_path().to_owned()),
            owner_checked: (resolved.owner_checked.iter())
                .map(|file| file.as_path().to_owned())
                .collect(),
            io: job.io,
            time_limit: job.time_limit,
            observe: job.observe,
            strict: job.strict,
            services: (job.services.into_iter().chain(services.unwrap_or_default())).collect(),
            control: job.control,
            denial_file: job.denial_file,
        };
        Ok(Session {
            warnings,
            dropped_env: setup.dropped_env,
            enforced: Arc::new(enforced),
            launch,
            proxy,
            watch,
            homes: setup.homes,
            temp_dir: setup.temp_dir,
            _private_dir: setup.private_dir,
            _settings_dir: setup.settings_dir,
            _socket_dir: setup.secrets.directory,
        })
    }

    /// Its policy has warnings of its own, which [`Session::warnings`] does not repeat.
    pub fn enforced(&self) -> &Arc<Enforced> {
        &self.enforced
    }

    /// The command's variables that lead to code which it cannot read, a sentence each.
    pub fn closed_search_paths(&self) -> Vec<String> {
        environment::closed_search_paths(self.enforced.policy(), &self.launch.env)
    }

    /// Makes the record of this session's run from an outcome, for a command that never started.
    pub fn unstarted_run(&self) -> impl FnOnce(Outcome) -> Run + use<> {
        let enforced = self.enforced.clone();
        let (program, cwd) = (self.launch.program.clone(), self.launch.cwd.clone());
        let (temp_dir, dropped_env) = (self.temp_dir.path.clone(), self.dropped_env.clone());
        |outcome| Run {
            outcome,
            enforced,
            program,
            cwd,
            temp_dir,
            dropped_env,
            failures: Vec::new(),
            changes: Vec::new(),
        }
    }

    /// Like [`Session::launch`], for a caller that has not shown the session's warnings. They are
    /// added to the outcome's.
    pub fn run(mut self, backend: &dyn Backend) -> Result<Run, LaunchError> {
        let warnings = std::mem::take(&mut self.warnings);
        let mut run = self.launch(backend)?;
        run.outcome.warnings.extend(warnings);
        Ok(run)
    }

    pub fn launch(self, backend: &dyn Backend) -> Result<Run, LaunchError> {
        let record = self.unstarted_run();
        let (outcome, warnings) = self.homes.during(|| backend.run(self.launch));
        let mut run = record(outcome?);
        run.outcome.warnings.extend(warnings);
        if let Some(proxy) = self.proxy {
            run.outcome.warnings.extend(proxy.drain(run.outcome.exit));
            let report = proxy.finish();
            let evidence = &mut run.outcome.evidence;
            evidence.denials.extend(report.denials);
            evidence.gap = evidence.gap.take().or(report.gap);
            run.failures = report.failures;
        }
        run.changes = self.watch.changes(self.enforced.policy());
        Ok(run)
    }
}

fn check_readable(enforced: &Enforced, cwd: &AbsPath) -> Result<(), SessionError> {
    let directory = sbpl::Target::path(cwd.as_str()).with_vnode_type(VnodeType::Directory);
    let decision = (enforced.profile()).decide(Operation::FILE_READ_DATA, &directory);
    match decision.verdict {
        Verdict::Allow => Ok(()),
        _ => Err(SessionError::WorkingDirectory {
            path: cwd.as_path().to_owned(),
            problem: "the policy does not allow reading it; grant it, or choose another directory",
        }),
    }
}

/// The calling shell's `<(…)` is such an argument, and the command would only say that it is missing.
fn closed_descriptors(command: &[OsString]) -> impl Iterator<Item = String> {
    command.iter().filter_map(|argument| {
        let path = argument.to_str()?.rsplit('=').next()?;
        let number = (path.strip_prefix("/dev/fd/")).or(path.strip_prefix("/proc/self/fd/"))?;
        (number.parse::<u32>().ok()? > 2).then(|| {
            format!("{path} is closed in the sandbox, which inherits only the standard streams; pass a file, or use /dev/stdin")
        })
    })
}

/// A typing mistake would otherwise show only as a denial, and Landlock can grant only what exists.
fn missing_grants(resolved: &Resolved) -> impl Iterator<Item = String> {
    let writable = resolved.granted(Access::Write);
    let given = resolved
        .grants
        .iter()
        .filter(|grant| grant.origin.is_user() && grant.region.is_tree());
    let missing = given
        .map(|grant| &grant.region.path)
        .filter(move |path| !path.as_path().exists() && !writable.holds(&path.join("..")));
    missing.map(|path| {
        format!("{path} is granted but does not exist; if the command is to make it, make it first")
    })
}
