//! The flags that describe a policy, the same on every verb that takes one.

use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};

use crate::os::Os;
use crate::policy::host::{Forward, HostPattern};
use crate::policy::{Ancestors, Entry, NetworkMode, NetworkSection, Policy, Port, Target};

#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Policy")]
pub struct PolicyFlags {
    /// Grant what a tool needs; `sbgen templates` lists them
    #[arg(long = "template", value_name = "NAME")]
    pub templates: Vec<String>,
    /// Add a policy file. None is ever loaded unasked
    #[arg(long = "policy", value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// The directory to read and write [default: the current one]
    #[arg(long, value_name = "DIR")]
    pub workspace: Option<PathBuf>,
    /// Allow reading a file or directory
    #[arg(long, value_name = "PATH")]
    read: Vec<PathBuf>,
    /// Allow reading and writing a file, directory or repository
    #[arg(long, value_name = "PATH")]
    write: Vec<PathBuf>,
    /// Deny reading and writing a path, whatever grants it
    #[arg(long, value_name = "PATH")]
    deny: Vec<PathBuf>,
    /// Allow a host through the proxy: example.com, *.example.com, example.com:22
    #[arg(long = "domain", value_name = "HOST", conflicts_with = "network")]
    domains: Vec<HostPattern>,
    /// Refuse a host, whatever allows it
    #[arg(long = "deny-domain", value_name = "HOST")]
    deny_domains: Vec<HostPattern>,
    /// Override the hosts that templates and policy files list
    #[arg(long, value_name = "MODE")]
    network: Option<NetworkMode>,
    /// Allow serving on a loopback port, or on `any`
    #[arg(long, value_name = "PORT")]
    listen: Vec<Port>,
    /// Allow connecting to a loopback port, or to `any`
    #[arg(long, value_name = "PORT")]
    connect: Vec<Port>,
    /// Allow a Unix socket, or a directory of them
    #[arg(long = "socket", value_name = "PATH")]
    sockets: Vec<PathBuf>,
    /// Forward a loopback port to a host, for clients that ignore proxies
    #[arg(long, value_name = "LOCAL:HOST:PORT", conflicts_with = "network")]
    forward: Vec<Forward>,
    /// What the directories above a grant give away [default: metadata]
    #[arg(long, value_name = "MODE")]
    ancestors: Option<Ancestors>,
    /// Make a protected group writable: git-hooks, git-config, git-worktrees, shell, autostart,
    /// agents, editors, build-config or policy
    #[arg(long, value_name = "GROUP")]
    unprotect: Vec<String>,
    /// Pass a variable that looks like a credential, or set one
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// The home directory [default: $HOME]
    #[arg(long, value_name = "DIR")]
    pub home: Option<PathBuf>,
}

/// For a `--os` flag.
pub fn os_parser() -> impl TypedValueParser<Value = Os> {
    PossibleValuesParser::new(["macos", "linux"]).map(|name| {
        if name == "macos" {
            Os::Macos
        } else {
            Os::Linux
        }
    })
}

impl PolicyFlags {
    pub fn policy(&self) -> Result<Policy> {
        let mut policy = Policy::from_templates(&self.templates);
        for file in &self.files {
            policy.add_file(file)?;
        }
        let flags = &mut policy.flags;
        flags.read = Entry::of_arguments(&self.read)?;
        flags.write = Entry::of_arguments(&self.write)?;
        flags.deny = Entry::of_arguments(&self.deny)?;
        flags.unprotect.clone_from(&self.unprotect);
        flags.ancestors = self.ancestors;
        flags.network = NetworkSection {
            mode: self.network,
            domains: self.domains.clone(),
            deny_domains: self.deny_domains.clone(),
            listen: self.listen.clone(),
            connect: self.connect.clone(),
            sockets: Entry::of_arguments(&self.sockets)?
                .into_iter()
                .map(|entry| entry.path)
                .collect(),
            forward: self.forward.clone(),
        };
        for setting in &self.env {
            let (name, value) = setting
                .split_once('=')
                .map_or((setting.as_str(), None), |(name, value)| {
                    (name, Some(value))
                });
            flags.env.pass.push(name.to_owned());
            policy
                .exact_env
                .extend(value.map(|value| (name.to_owned(), value.to_owned())));
        }
        Ok(policy)
    }

    pub fn target(&self, os: Os) -> Result<Target> {
        let own_home = env::var_os("HOME")
            .filter(|home| !home.is_empty())
            .map(PathBuf::from);
        let home = self
            .home
            .clone()
            .or(own_home.clone())
            .context("HOME is not set; set it, or pass --home DIR")?;
        let workspace = match &self.workspace {
            Some(given) => given
                .strip_prefix("~")
                .map_or_else(|_| given.clone(), |rest| home.join(rest)),
            None => implicit_workspace([Some(&home), own_home.as_ref()].into_iter().flatten())?,
        };
        Ok(Target::new(os, home, workspace)?)
    }
}

fn implicit_workspace<'a>(mut homes: impl Iterator<Item = &'a PathBuf>) -> Result<PathBuf> {
    let here =
        env::current_dir().context("cannot tell the current directory; pass --workspace DIR")?;
    if here.parent().is_none()
        || homes.any(|home| {
            home.canonicalize()
                .is_ok_and(|home| home.starts_with(&here))
        })
    {
        bail!(
            "refusing {} as the workspace: it would make the whole home directory readable and writable; \
             change to a project's directory, or pass --workspace DIR",
            here.display()
        );
    }
    Ok(here)
}
