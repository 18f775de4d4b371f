//! From a resolved policy to a finished run: the one way that any verb starts a command.

mod environment;
mod host;
mod setting;
mod settings_copies;
mod watch;

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

pub use watch::Change;

use super::proxy::{self, Failure, Proxy, ProxyError, Resolver, Upstream};
use super::{Backend, Environment, Io, Launch, LaunchError, Outcome, Service, seatbelt};
use crate::policy::{
    AbsPath, Access, Deny, Grant, Origin, PolicyError, Port, Region, Resolved, Route, Scope,
};
use crate::render::{self, RenderError};
use host::PrivateDir;
use watch::Watch;

/// How the names of back ends' private directories start.
const PRIVATE_PREFIX: &str = "sbgen-run-";

/// A command, and how to run it. Its environment comes from the policy's target.
pub struct Job {
    pub command: Vec<OsString>,
    /// Where it starts if the policy lets it read there; otherwise it starts in the workspace.
    pub cwd: Option<PathBuf>,
    pub io: Io,
    pub time_limit: Option<Duration>,
    pub observe: bool,
    pub strict: bool,
    /// Their ports are granted.
    pub services: Vec<Service>,
    /// Start the proxy even with no host listed, so that refused hosts have names.
    pub always_proxy: bool,
    pub resolver: Resolver,
}

/// A launch that is ready: its profile is rendered and its directories are made.
pub struct Session {
    /// What the user should hear before the command starts, a sentence each.
    pub warnings: Vec<String>,
    /// The variables that were kept from the command.
    pub dropped_env: Vec<String>,
    launch: Launch,
    proxy: Option<Proxy>,
    watch: Watch,
    temp_dir: PrivateDir,
    _private_dir: PrivateDir,
    _settings_dir: Option<PrivateDir>,
}

/// A finished run.
#[derive(Debug)]
pub struct Run {
    /// Its denials include the proxy's.
    pub outcome: Outcome,
    /// The text that was enforced.
    pub profile: String,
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
    Render(#[from] RenderError),
    #[error(transparent)]
    Proxy(#[from] ProxyError),
    #[error(transparent)]
    Launch(#[from] LaunchError),
}

impl Job {
    /// With the caller's streams, no time limit and no record of denials.
    pub fn new(command: impl IntoIterator<Item = impl Into<OsString>>) -> Job {
        Job {
            command: command.into_iter().map(Into::into).collect(),
            cwd: None,
            io: Io::Inherit,
            time_limit: None,
            observe: false,
            strict: false,
            services: Vec::new(),
            always_proxy: false,
            resolver: Arc::new(proxy::system_resolver),
        }
    }
}

/// Prepares and launches in one step. The session's warnings join the outcome's.
pub fn run(backend: &dyn Backend, resolved: &Resolved, job: Job) -> Result<Run, SessionError> {
    let mut session = Session::prepare(resolved.clone(), job)?;
    let warnings = std::mem::take(&mut session.warnings);
    let mut run = session.launch(backend)?;
    run.outcome.warnings.extend(warnings);
    Ok(run)
}

impl Session {
    pub fn prepare(mut resolved: Resolved, mut job: Job) -> Result<Session, SessionError> {
        let cwd = working_directory(&resolved, &job)?;
        let (temp_dir, private_dir) =
            (PrivateDir::new("sbgen-")?, PrivateDir::new(PRIVATE_PREFIX)?);
        let (mut env, dropped_env) =
            environment::build(&resolved, &resolved.target.env, &temp_dir.path)?;
        env.entry("PWD".into()).and_modify(|pwd| {
            if AbsPath::real(pwd.as_ref()).as_ref() != Some(&cwd) {
                *pwd = cwd.as_str().into();
            }
        });
        let (name, args) = job.command.split_first().ok_or(LaunchError::NotFound {
            program: PathBuf::new(),
        })?;
        let (program, args) = (
            host::find_program(name.as_ref(), &env, cwd.as_path())?,
            args.to_vec(),
        );

        resolved.grant_installs(program.to_str());
        add_launch_rules(&mut resolved, &job, &temp_dir.path, &private_dir.path)?;
        let settings_dir = settings_copies::hand_over(&mut resolved, &mut env)?;
        let proxy = start_proxy(&mut resolved, &mut job, &mut env)?;
        drop_idle_credential_denies(&mut resolved);
        let tag = format!("sbgen-{:016x}", fastrand::u64(..));
        let profile = render::render(
            &resolved,
            render::Options {
                tag: Some(&tag),
                proxy_port: proxy.as_ref().map(Proxy::port),
            },
        )?;

        let mut warnings = host::provide(&resolved);
        warnings.append(&mut resolved.launch_warnings);
        let watch = Watch::start(&resolved);
        warnings.extend(missing_grants(&resolved).chain(watch.warnings(&resolved)));
        let launch = Launch {
            profile,
            tag,
            program,
            args,
            env,
            cwd: cwd.as_path().to_owned(),
            private_dir: private_dir.path.as_path().to_owned(),
            owner_checked: (resolved.owner_checked.iter())
                .map(|file| file.as_path().to_owned())
                .collect(),
            io: job.io,
            time_limit: job.time_limit,
            observe: job.observe,
            strict: job.strict,
            services: job.services,
        };
        Ok(Session {
            warnings,
            dropped_env,
            launch,
            proxy,
            watch,
            temp_dir,
            _private_dir: private_dir,
            _settings_dir: settings_dir,
        })
    }

    pub fn profile(&self) -> &str {
        &self.launch.profile
    }

    /// Makes the record of this session's run from an outcome, for a command that never started.
    pub fn unstarted_run(&self) -> impl FnOnce(Outcome) -> Run + use<> {
        let Launch {
            profile,
            program,
            cwd,
            ..
        } = &self.launch;
        let (profile, program, cwd) = (profile.clone(), program.clone(), cwd.clone());
        let (temp_dir, dropped_env) = (self.temp_dir.path.clone(), self.dropped_env.clone());
        |outcome| Run {
            outcome,
            profile,
            program,
            cwd,
            temp_dir,
            dropped_env,
            failures: Vec::new(),
            changes: Vec::new(),
        }
    }

    pub fn launch(self, backend: &dyn Backend) -> Result<Run, LaunchError> {
        let mut run = self.unstarted_run()(backend.run(self.launch)?);
        if let Some(report) = self.proxy.map(Proxy::finish) {
            let evidence = &mut run.outcome.evidence;
            evidence.denials.extend(report.denials);
            evidence.gap = evidence.gap.take().or(report.gap);
            run.failures = report.failures;
        }
        run.changes = self.watch.changes();
        Ok(run)
    }
}

fn working_directory(resolved: &Resolved, job: &Job) -> Result<AbsPath, LaunchError> {
    let given = &resolved.target.workspace;
    let workspace = AbsPath::real(given.as_path()).filter(|workspace| workspace.as_path().is_dir());
    let workspace = workspace
        .ok_or(ErrorKind::NotADirectory)
        .map_err(LaunchError::setup(&format!("use {given} as the workspace")))?;
    let wanted = job.cwd.as_deref().and_then(AbsPath::real);
    Ok(wanted
        .filter(|cwd| {
            workspace.contains(cwd) || resolved.reach(Access::Read).holds(cwd) && !cwd.is_root()
        })
        .unwrap_or(workspace))
}

fn add_launch_rules(
    resolved: &mut Resolved,
    job: &Job,
    temp_dir: &AbsPath,
    private_dir: &AbsPath,
) -> Result<(), LaunchError> {
    let why = "TMPDIR, private to this run";
    resolved.grants.push(Grant::new(
        Region::subpath(temp_dir.clone()),
        Access::Write,
        Origin::Launch,
        why,
    ));
    resolved.network.sockets.push(Route {
        path: temp_dir.clone(),
        links: Vec::new(),
    });
    if job.io == Io::Inherit {
        resolved.grants.extend(
            seatbelt::stream_paths()
                .iter()
                .map(|path| stream_grant(path)),
        );
    }
    // Every run's: one command must not rewrite the profile that another is about to load.
    let private = Region::new(private_dir.join("..").join(PRIVATE_PREFIX), Scope::Prefix);
    resolved
        .denies
        .push(Deny::new(private, Origin::Launch, "sbgen's own files"));
    let own = Deny::new(
        Region::subpath(private_dir.clone()),
        Origin::Launch,
        "sbgen's own files",
    );
    resolved.denies.push(Deny { hides: true, ..own });
    for service in &job.services {
        let address = service
            .listener
            .local_addr()
            .map_err(LaunchError::setup("read a server's port"))?;
        resolved
            .network
            .connect
            .insert(Port::Number(address.port()));
    }
    Ok(())
}

/// Seatbelt checks `fstat` of a stream against its path, and libuv and zsh reopen their terminal by name.
fn stream_grant(path: &Path) -> Grant {
    let path = AbsPath::from_text(&path.to_string_lossy());
    let access = if path.as_str().starts_with("/dev/ttys") {
        Access::Write
    } else {
        Access::Metadata
    };
    Grant::new(
        Region::new(path, Scope::Literal),
        access,
        Origin::Launch,
        "a standard stream",
    )
}

fn start_proxy(
    resolved: &mut Resolved,
    job: &mut Job,
    env: &mut Environment,
) -> Result<Option<Proxy>, SessionError> {
    let network = &resolved.network;
    if network.open || !(network.is_proxied() || job.always_proxy) {
        return Ok(None);
    }
    // With no host listed nothing goes upstream, so the user's own proxy is of no concern.
    let upstream = if network.is_proxied() {
        Upstream::from_variables(&resolved.target.env)?
    } else {
        Upstream::default()
    };
    let (proxy, services) = Proxy::bind(proxy::Config {
        allow: network.domains.iter().cloned().collect(),
        deny: network.deny_domains.iter().cloned().collect(),
        forwards: network.forward.iter().cloned().collect(),
        upstream,
        resolver: job.resolver.clone(),
    })?;
    job.services.extend(services);
    let sbgen = std::env::current_exe().map_err(LaunchError::setup("find sbgen's own program"))?;
    proxy.set_variables(env, &sbgen);
    if let Some(path) = AbsPath::real(&sbgen) {
        resolved.grants.push(Grant::new(
            Region::new(path, Scope::Literal),
            Access::Read,
            Origin::Launch,
            "ssh's ProxyCommand",
        ));
    }
    Ok(Some(proxy))
}

/// Where no grant comes near a store, the default denies it already, and a launch need not pay
/// for loading the rule.
fn drop_idle_credential_denies(resolved: &mut Resolved) {
    let granted = resolved.reach(Access::Metadata);
    resolved.denies.retain(|deny| {
        let mut places = deny.links.iter().chain([&deny.region.path]);
        deny.origin != Origin::Credential
            || deny.seems_absent
            || places.any(|path| granted.touches(path))
    });
}

/// A typing mistake would otherwise show only as a denial, and Landlock can grant only what exists.
fn missing_grants(resolved: &Resolved) -> impl Iterator<Item = String> {
    let writable = resolved.reach(Access::Write);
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
