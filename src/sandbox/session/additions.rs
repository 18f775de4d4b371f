//! What a launch adds to a policy, and what it sets up on the host for that.

use std::ffi::{OsStr, OsString};
use std::io::{self, ErrorKind};
use std::os::fd::AsFd;
use std::path::{Path, PathBuf};

use super::home::{self, Homes};
use super::host::{self, PrivateDir};
use super::secrets::Secrets;
use super::{
    BIN, CHANNEL_VARIABLE, DEFAULT_HELPER, Job, SOCKET, SessionError, environment, git_forwarder,
    note, runtime_dir, settings_copies,
};
use crate::enforced::Enforced;
use crate::policy::{
    AbsPath, Access, Additions, Deny, Grant, Hosts, Origin, Policy, Region, Resolved, ResolvedPath,
    Scope, Target,
};
use crate::sandbox::proxy::{self, Proxy, Upstream};
use crate::sandbox::{Environment, Io, LaunchError, PRIVATE_PREFIX, Service, seatbelt};

const OWN_FILES: &str = "sbgen's own files";

/// The command as it will start, and the directories and servers that live as long as its run.
pub struct LaunchSetup {
    pub program: PathBuf,
    pub cwd: AbsPath,
    pub env: Environment,
    pub dropped_env: Vec<String>,
    pub tag: String,
    helper: Option<AbsPath>,
    pub proxy: Option<(Proxy, Vec<Service>)>,
    pub temp_dir: PrivateDir,
    pub private_dir: Option<PrivateDir>,
    pub settings_dir: Option<PrivateDir>,
    pub homes: Homes,
    pub note: String,
    pub secrets: Secrets,
    /// Of the files that hold a secret.
    secret_denies: Vec<Deny>,
    /// About what was made on the host, a sentence each.
    pub notices: Vec<String>,
}

/// What a run of `command` would have, without its private directories and its proxy's port, which are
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
            let (env, _) = environment::build(resolved, &host::temp_root(), None)?;
            let cwd = working_directory(resolved, std::env::current_dir().ok().as_deref())?;
            Ok::<_, SessionError>(host::find_program(name.as_ref(), &env, cwd.as_path())?)
        });
        let program = program.transpose()?;
        let helper = find_helper(
            DEFAULT_HELPER.get(),
            resolved.network.is_proxied() || policy.auto,
        )?;
        let mut additions = fixed_additions(&resolved.target, program.as_deref(), helper);
        additions.grants.extend(home::preview(resolved));
        Ok(additions)
    })
}

/// The additions that do not depend on what a launch has made.
fn fixed_additions(target: &Target, program: Option<&Path>, helper: Option<AbsPath>) -> Additions {
    let why = "sbgen itself, for ssh's ProxyCommand and for requests";
    let helper = helper.map(|path| Region::new(path, Scope::Literal));
    let helper = helper.map(|path| Grant::new(path, Access::Read, Origin::Launch, why));
    // Covers the private directories of all runs, so that one command cannot rewrite the profile
    // that another is about to load.
    let private = Region::new(host::temp_root().join(PRIVATE_PREFIX), Scope::Prefix);
    Additions {
        program: program.and_then(Path::to_str).map(str::to_owned),
        grants: Vec::from_iter(helper.into_iter().chain(git_forwarder::grant(target))),
        denies: vec![Deny::new(private, Origin::Launch, OWN_FILES)],
        ..Additions::default()
    }
}

fn put_first_on_path(directory: &AbsPath, env: &mut Environment) {
    let mut path = OsString::from(format!("{directory}:"));
    path.push(host::search_path(env));
    env.insert("PATH".into(), path);
}

/// The helper's real path. It is needed only with a proxy or a channel.
fn find_helper(given: Option<&PathBuf>, is_needed: bool) -> Result<Option<AbsPath>, LaunchError> {
    let resolve = |path: &PathBuf| {
        let real = AbsPath::real(path).filter(|real| real.as_path().is_file());
        let action = format!("use {} as the sbgen program", path.display());
        real.ok_or(ErrorKind::NotFound)
            .map_err(LaunchError::setup(&action))
    };
    given.filter(|_| is_needed).map(resolve).transpose()
}

impl LaunchSetup {
    pub fn new(resolved: &Resolved, job: &Job) -> Result<LaunchSetup, SessionError> {
        let mut cwd = working_directory(resolved, job.cwd.as_deref())?;
        if let Some(path) = job.cwd.clone().filter(|_| job.requires_cwd) {
            let problem = "there is no such directory";
            let real = AbsPath::real(&path).filter(|_| path.is_dir());
            cwd = real.ok_or(SessionError::WorkingDirectory { path, problem })?;
        }
        let temp_dir = PrivateDir::new("sbgen-")?;
        let runtime_dir = runtime_dir::make(resolved, &temp_dir.path)
            .map_err(LaunchError::setup("make a runtime directory"))?;
        let (mut env, mut dropped_env) =
            environment::build(resolved, &temp_dir.path, runtime_dir.as_ref())?;
        env.extend(job.env.clone());
        dropped_env.retain(|name| !job.env.contains_key(OsStr::new(name)));
        env.entry("PWD".into()).and_modify(|pwd| {
            if AbsPath::real(pwd.as_ref()).as_ref() != Some(&cwd) {
                *pwd = cwd.as_str().into();
            }
        });
        env.remove(OsStr::new(CHANNEL_VARIABLE));
        if let Some(channel) = &job.channel {
            env.insert(CHANNEL_VARIABLE.into(), channel.as_str().into());
            put_first_on_path(&channel.join(BIN), &mut env);
        }
        let note = note::text(resolved, job.channel.is_some());
        let name = job.command.first().cloned().unwrap_or_default();
        let network = &resolved.network;
        let has_proxy =
            !network.open && (network.is_proxied() || job.always_proxy || job.live_hosts.is_some());
        let helper = find_helper(job.helper.as_ref(), has_proxy || job.channel.is_some())?;
        let program = host::find_program(name.as_ref(), &env, cwd.as_path())?;
        // After `find_program`, or the command `git` would be the forwarder, and sbgen's state its install.
        let wrapper = (job.channel.as_ref()).map(|channel| channel.join(BIN).join("git"));
        if wrapper.is_some_and(|wrapper| wrapper.as_path().exists())
            && let Some(directory) = git_forwarder::install(&resolved.target).map_err(
                LaunchError::setup("put a script for git in the state directory"),
            )?
        {
            put_first_on_path(&directory, &mut env);
        }
        let mut secrets = Secrets::fetch(resolved)?;
        // A private home has links to what this makes.
        let mut notices = host::create_granted_paths(resolved);
        host::link_temp_caches(resolved, &temp_dir.path)
            .map_err(LaunchError::setup("link the caches into TMPDIR"))?;
        let settings_dir =
            settings_copies::write_all(resolved, &secrets.searched(), &note, &mut env)?;
        let proxy = (has_proxy || !resolved.secrets.is_empty())
            .then(|| start_proxy(resolved, job, &secrets))
            .transpose()?;
        let is_chosen = |name: &str| {
            resolved.pass_env.contains(name)
                || resolved.set_env.contains_key(name)
                || job.env.contains_key(OsStr::new(name))
        };
        if let Some((proxy, _)) = &proxy {
            if !network.open {
                proxy.set_variables(&mut env, &is_chosen, helper.as_ref().map(AbsPath::as_path));
            }
            (secrets.point_clients(resolved, proxy, &mut env))
                .map_err(LaunchError::setup("set up a route"))?;
        }
        let secret_denies = secrets.denies_of_copies(resolved);
        notices.extend(secret_denies.iter().map(|deny| format!("{} holds a secret that stays outside, so it is closed; move the secret to a file of its own", deny.region)));
        let launch = home::ForLaunch {
            note: &note,
            is_proxied: has_proxy,
            secrets: &secrets,
        };
        let homes = Homes::open(resolved, &launch, &mut env)?;
        environment::add_policy_options(resolved, &mut env, &is_chosen);
        if resolved.opens_urls && job.channel.is_none() {
            notices.push("no URL can be opened, since that needs `sbgen run --auto`".to_owned());
        }
        let private_dir = (job.needs_private_dir).then(|| PrivateDir::new(PRIVATE_PREFIX));
        Ok(LaunchSetup {
            homes,
            program,
            notices,
            note,
            settings_dir,
            proxy,
            secrets,
            secret_denies,
            helper,
            private_dir: private_dir.transpose()?,
            tag: format!("sbgen-{:016x}", fastrand::u64(..)),
            cwd,
            env,
            dropped_env,
            temp_dir,
        })
    }

    pub fn additions(&self, target: &Target, job: &Job) -> Result<Additions, LaunchError> {
        let mut additions = fixed_additions(target, Some(&self.program), self.helper.clone());
        additions.grants.extend_from_slice(&self.homes.grants);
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
        let mut sockets = Vec::new();
        if let Some(channel) = &job.channel {
            grant(
                Region::subpath(channel.clone()),
                Access::Read,
                "the channel for requests to sbgen",
            );
            sockets.push(channel.join(SOCKET));
        }
        if let Some(socket) = self.secrets.socket() {
            grant(
                Region::subpath(socket.join("..")),
                Access::Read,
                "the socket of a secret's route",
            );
            sockets.push(socket);
        }
        additions.denies.extend_from_slice(&self.secret_denies);
        // Seatbelt checks `fstat` of a stream against its path, and Node aborts if that fails. libuv
        // and zsh reopen their terminal by name.
        for path in stream_paths(job) {
            let path = AbsPath::from_text(&path.to_string_lossy());
            let access = match path.as_str().starts_with("/dev/ttys") {
                true => Access::Write,
                false => Access::Metadata,
            };
            grant(
                Region::new(path, Scope::Literal),
                access,
                "a standard stream",
            );
        }
        additions
            .denies
            .extend(self.private_dir.iter().map(|directory| Deny {
                hides: true,
                ..Deny::new(tree(directory), Origin::Launch, OWN_FILES)
            }));
        sockets.push(self.temp_dir.path.clone());
        additions
            .sockets
            .extend(sockets.into_iter().map(|path| ResolvedPath {
                path,
                links: Vec::new(),
            }));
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

/// On macOS, the files behind the streams that the command gets from this process.
fn stream_paths(job: &Job) -> Vec<PathBuf> {
    let own = (io::stdin(), io::stdout(), io::stderr());
    let streams = match (&job.control, &job.io) {
        (_, Io::Inherit) => vec![own.0.as_fd(), own.1.as_fd(), own.2.as_fd()],
        (Some(control), _) => control.streams.iter().flatten().map(AsFd::as_fd).collect(),
        (None, _) => Vec::new(),
    };
    streams
        .into_iter()
        .filter_map(seatbelt::descriptor_path)
        .collect()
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
    secrets: &Secrets,
) -> Result<(Proxy, Vec<Service>), SessionError> {
    let network = &resolved.network;
    // With no host listed nothing goes upstream, so the user's proxy variables are not read.
    let upstream =
        if network.is_proxied() || job.live_hosts.is_some() || !resolved.secrets.is_empty() {
            Upstream::from_variables(&resolved.target.env)?
        } else {
            Upstream::default()
        };
    let (proxy, mut services) = Proxy::bind(proxy::ProxyConfig {
        allow: network.domains.iter().cloned().collect(),
        deny: network.deny_domains.iter().cloned().collect(),
        forwards: network.forward.iter().cloned().collect(),
        upstream,
        resolver: job.resolver.clone(),
        live: job.live_hosts.clone(),
        routes: secrets.routes(resolved)?,
        certificates: (resolved.target.env.get(OsStr::new("SSL_CERT_FILE")))
            .filter(|file| !file.is_empty())
            .map(PathBuf::from),
    })?;
    if job.control.is_none() {
        // Services start after the Linux back end has forked, so the command keeps the user's limit.
        let with_raised_limit = |Service { listener, start }| Service {
            listener,
            start: Box::new(|listener| {
                proxy::raise_open_file_limit().and_then(|()| start(listener))
            }),
        };
        services = services.into_iter().map(with_raised_limit).collect();
    }
    Ok((proxy, services))
}
