//! What a launch adds to a policy, and what it sets up on the host for that.

use std::ffi::OsString;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

use super::host::{self, PRIVATE_PREFIX, PrivateDir};
use super::{Job, SessionError, environment, settings_copies};
use crate::enforced::Enforced;
use crate::policy::{
    AbsPath, Access, Additions, Deny, Grant, Hosts, Origin, Policy, Region, Resolved, ResolvedPath,
    Scope, Target,
};
use crate::sandbox::proxy::{self, Proxy, Upstream};
use crate::sandbox::{Environment, Io, LaunchError, Service, seatbelt};

const OWN_FILES: &str = "sbgen's own files";

/// The command as it will start, and the directories and servers that live as long as its run.
pub struct Setup {
    pub program: PathBuf,
    pub cwd: AbsPath,
    pub env: Environment,
    pub dropped_env: Vec<String>,
    pub tag: String,
    pub proxy: Option<(Proxy, Vec<Service>)>,
    pub temp_dir: PrivateDir,
    pub private_dir: PrivateDir,
    pub settings_dir: Option<PrivateDir>,
}

/// What a run of `command` would have, less its private directories and its proxy's port, which are
/// new each time. It starts nothing.
pub fn preview(
    policy: &Policy,
    target: &Target,
    command: Option<&OsString>,
) -> Result<Enforced, SessionError> {
    Enforced::with(policy, target, |resolved| {
        if !target.is_host() {
            return Ok(Additions::default());
        }
        let program = command.map(|name| {
            let (env, _) = environment::build(resolved, &host::temp_root())?;
            let cwd = working_directory(resolved, std::env::current_dir().ok().as_deref())?;
            Ok::<_, SessionError>(host::find_program(name.as_ref(), &env, cwd.as_path())?)
        });
        let program = program.transpose()?;
        Ok(for_any_run(
            program.as_deref(),
            resolved.network.is_proxied(),
        )?)
    })
}

/// The additions that do not depend on what a launch has made.
fn for_any_run(program: Option<&Path>, has_proxy: bool) -> Result<Additions, LaunchError> {
    let helper = has_proxy.then(helper).transpose()?;
    let helper = helper.map(|path| Region::new(path, Scope::Literal));
    let why = "ssh's ProxyCommand";
    // Every run's: one command must not rewrite the profile that another is about to load.
    let private = Region::new(host::temp_root().join(PRIVATE_PREFIX), Scope::Prefix);
    Ok(Additions {
        program: program.and_then(Path::to_str).map(str::to_owned),
        grants: Vec::from_iter(
            helper.map(|path| Grant::new(path, Access::Read, Origin::Launch, why)),
        ),
        denies: vec![Deny::new(private, Origin::Launch, OWN_FILES)],
        ..Additions::default()
    })
}

fn helper() -> Result<AbsPath, LaunchError> {
    let path = std::env::current_exe()
        .and_then(|path| AbsPath::real(&path).ok_or(ErrorKind::InvalidFilename.into()));
    path.map_err(LaunchError::setup("find sbgen's own program"))
}

impl Setup {
    pub fn new(resolved: &Resolved, job: &Job) -> Result<Setup, SessionError> {
        let cwd = working_directory(resolved, job.cwd.as_deref())?;
        let temp_dir = PrivateDir::new("sbgen-")?;
        let (mut env, dropped_env) = environment::build(resolved, &temp_dir.path)?;
        env.entry("PWD".into()).and_modify(|pwd| {
            if AbsPath::real(pwd.as_ref()).as_ref() != Some(&cwd) {
                *pwd = cwd.as_str().into();
            }
        });
        let name = job.command.first().cloned().unwrap_or_default();
        Ok(Setup {
            program: host::find_program(name.as_ref(), &env, cwd.as_path())?,
            settings_dir: settings_copies::hand_over(resolved, &mut env)?,
            proxy: start_proxy(resolved, job, &mut env)?,
            private_dir: PrivateDir::new(PRIVATE_PREFIX)?,
            tag: format!("sbgen-{:016x}", fastrand::u64(..)),
            cwd,
            env,
            dropped_env,
            temp_dir,
        })
    }

    pub fn additions(&self, job: &Job) -> Result<Additions, LaunchError> {
        let mut additions = for_any_run(Some(&self.program), self.proxy.is_some())?;
        let tree = |directory: &PrivateDir| Region::subpath(directory.path.clone());
        let mut grant = |region, access, why| {
            (additions.grants).push(Grant::new(region, access, Origin::Launch, why));
        };
        grant(
            tree(&self.temp_dir),
            Access::Write,
            "TMPDIR, private to this run",
        );
        if let Some(settings) = &self.settings_dir {
            grant(
                tree(settings),
                Access::Read,
                "your settings, without their secrets",
            );
        }
        if job.io == Io::Inherit {
            // Seatbelt checks `fstat` of a stream against its path, and libuv and zsh reopen their
            // terminal by name.
            for path in seatbelt::stream_paths() {
                let path = AbsPath::from_text(&path.to_string_lossy());
                let is_terminal = path.as_str().starts_with("/dev/ttys");
                let access = if is_terminal {
                    Access::Write
                } else {
                    Access::Metadata
                };
                grant(
                    Region::new(path, Scope::Literal),
                    access,
                    "a standard stream",
                );
            }
        }
        additions.denies.push(Deny {
            hides: true,
            ..Deny::new(tree(&self.private_dir), Origin::Launch, OWN_FILES)
        });
        additions.sockets.push(ResolvedPath {
            path: self.temp_dir.path.clone(),
            links: Vec::new(),
        });
        for service in &job.services {
            let address = service.listener.local_addr();
            let address = address.map_err(LaunchError::setup("read a server's port"))?;
            additions.ports.push(address.port());
        }
        additions.hosts = Hosts::ByProxy(self.proxy.as_ref().map(|(proxy, _)| proxy.port()));
        additions.tag = Some(self.tag.clone());
        Ok(additions)
    }
}

/// `wanted` if the policy lets a command read there, and otherwise the workspace.
fn working_directory(resolved: &Resolved, wanted: Option<&Path>) -> Result<AbsPath, LaunchError> {
    let given = &resolved.target.workspace;
    let workspace = AbsPath::real(given.as_path()).filter(|workspace| workspace.as_path().is_dir());
    let workspace = workspace
        .ok_or(ErrorKind::NotADirectory)
        .map_err(LaunchError::setup(&format!("use {given} as the workspace")))?;
    let is_readable = |cwd: &AbsPath| {
        workspace.contains(cwd) || resolved.granted(Access::Read).holds(cwd) && !cwd.is_root()
    };
    Ok(wanted
        .and_then(AbsPath::real)
        .filter(is_readable)
        .unwrap_or(workspace))
}

fn start_proxy(
    resolved: &Resolved,
    job: &Job,
    env: &mut Environment,
) -> Result<Option<(Proxy, Vec<Service>)>, SessionError> {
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
    let (proxy, services) = Proxy::bind(proxy::ProxyConfig {
        allow: network.domains.iter().cloned().collect(),
        deny: network.deny_domains.iter().cloned().collect(),
        forwards: network.forward.iter().cloned().collect(),
        upstream,
        resolver: job.resolver.clone(),
    })?;
    proxy.set_variables(env, helper()?.as_path());
    Ok(Some((proxy, services)))
}
