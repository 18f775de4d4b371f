//! The flags that describe a policy, the same on every verb that takes one.

use std::env;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use clap::builder::{PossibleValuesParser, TypedValueParser};

use super::output;
use crate::auto::project::ProjectPolicy;
use crate::auto::{self, Auto};
use crate::os::Os;
use crate::parent::protocol::{self, Grants};
use crate::policy::host::{Forward, HostPattern};
use crate::policy::{
    AbsPath, Ancestors, Entry, NetworkMode, NetworkSection, Policy, Port, Target, is_path,
};

/// Those that a request from inside a sandbox can carry.
pub const ASK_FLAGS: [&str; 9] = [
    "template",
    "read",
    "write",
    "domain",
    "listen",
    "connect",
    "socket",
    "unprotect",
    "env",
];

#[derive(Clone, Debug, Default, PartialEq, clap::Args)]
#[command(next_help_heading = "Policy")]
pub struct PolicyFlags {
    /// Work in the whole repository, with templates for the command and the project, your policy,
    /// the project's sbgen.toml, and private caches
    #[arg(short, long)]
    pub auto: bool,
    /// Grant what a tool needs, as in `-t git,node`; `sbgen templates` lists them
    #[arg(short, long = "template", value_name = "NAME", value_delimiter = ',')]
    pub templates: Vec<String>,
    /// Add a policy file. Without --auto, none is loaded unasked
    #[arg(long = "policy", value_name = "FILE")]
    pub files: Vec<PathBuf>,
    /// The directory to read and write [default: the current one, or with --auto its repository]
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
    /// Allow serving on loopback ports: 3000, 3000-3010,8080 or `any`
    #[arg(long, value_name = "PORT", value_delimiter = ',')]
    listen: Vec<Port>,
    /// Allow connecting to loopback ports, written in the same way
    #[arg(long, value_name = "PORT", value_delimiter = ',')]
    connect: Vec<Port>,
    /// Allow a Unix socket, or a directory of them
    #[arg(long = "socket", value_name = "PATH")]
    sockets: Vec<PathBuf>,
    /// Forward a loopback port to a host, for clients that ignore proxies
    #[arg(long, value_name = "LOCAL:HOST:PORT", conflicts_with = "network")]
    forward: Vec<Forward>,
    /// What can be read of the directories above a grant [default: metadata]
    #[arg(long, value_name = "MODE")]
    ancestors: Option<Ancestors>,
    /// Make one protected path writable, or a group: git-hooks, git-config, git-worktrees, shell, autostart,
    /// agents, editors, build-config or policy
    #[arg(long, value_name = "GROUP|PATH")]
    unprotect: Vec<String>,
    /// Pass a variable that looks like a credential, or set one
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<String>,
    /// Keep a key outside: the command gets a placeholder, and the proxy adds the value. SOURCE is
    /// env:VARIABLE, file:PATH or command:PROGRAM...
    #[arg(long = "secret", value_name = "NAME[=SOURCE]")]
    secrets: Vec<String>,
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
    /// The whole policy for a run of `command`, and its target. Warns of a part that is not in force.
    pub fn load(&self, os: Os, command: &[OsString]) -> Result<(Policy, Target)> {
        let (policy, target, auto) = self.load_quietly(os, command)?;
        let project = auto.and_then(|auto| auto.project);
        project
            .iter()
            .filter_map(ProjectPolicy::warning)
            .for_each(output::warning);
        Ok((policy, target))
    }

    pub fn load_quietly(
        &self,
        os: Os,
        command: &[OsString],
    ) -> Result<(Policy, Target, Option<Auto>)> {
        let (given, target) = (self.given()?, self.target(os)?);
        if !self.auto {
            return Ok((given, target, None));
        }
        let auto = Auto::find(&target, command)?;
        Ok((auto.add_to(given), target, Some(auto)))
    }

    /// The flags as a request from inside a sandbox.
    pub fn grants(&self) -> Result<Grants> {
        let flags = self.given()?.flags;
        let can_be_asked = self.files.is_empty()
            && self.secrets.is_empty()
            && self.deny.is_empty()
            && self.deny_domains.is_empty()
            && self.forward.is_empty()
            && self.workspace.is_none()
            && self.home.is_none()
            && self.network.is_none()
            && self.ancestors.is_none()
            && !self.env.iter().any(|setting| setting.contains('='));
        anyhow::ensure!(
            can_be_asked,
            "`ask` takes only --{} NAME; set a variable with `env NAME=VALUE COMMAND`",
            ASK_FLAGS.join(", --")
        );
        let paths = |entries: Vec<Entry>| entries.into_iter().map(|entry| entry.path).collect();
        Ok(Grants {
            templates: flags.extends,
            read: paths(flags.read),
            write: paths(flags.write),
            unprotect: flags.unprotect,
            variables: flags.env.pass,
            domains: flags.network.domains,
            listen: flags.network.listen,
            connect: flags.network.connect,
            sockets: flags.network.sockets,
        })
    }

    /// The channel to the parent, if this is inside a sandbox and the flags name no other policy.
    pub fn running(&self) -> Option<AbsPath> {
        protocol::channel()
            .filter(|_| [PolicyFlags::default(), PolicyFlags::auto(None)].contains(self))
    }

    /// As if only `--auto` and perhaps `--workspace` were given.
    pub fn auto(workspace: Option<PathBuf>) -> PolicyFlags {
        PolicyFlags {
            auto: true,
            workspace,
            ..PolicyFlags::default()
        }
    }

    /// What the flags themselves say.
    pub fn given(&self) -> Result<Policy> {
        let mut policy = Policy::from_templates(&self.templates);
        for file in &self.files {
            policy.add_file(file)?;
        }
        let flags = &mut policy.flags;
        flags.read = Entry::of_arguments(&self.read)?;
        flags.write = Entry::of_arguments(&self.write)?;
        flags.deny = Entry::of_arguments(&self.deny)?;
        for name in &self.unprotect {
            flags.unprotect.push(match is_path(name) {
                true => Entry::of_arguments(&[name.into()])?.remove(0).path,
                false => name.clone(),
            });
        }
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
        for setting in &self.secrets {
            let (name, source) = name_and_value(setting);
            flags.secret.entry(name.to_owned()).or_default().source = source
                .map(str::parse)
                .transpose()
                .map_err(anyhow::Error::msg)?;
        }
        for setting in &self.env {
            let (name, value) = name_and_value(setting);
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
            None => {
                let here =
                    implicit_workspace([Some(&home), own_home.as_ref()].into_iter().flatten())?;
                let top = || {
                    let home = AbsPath::real(own_home.as_ref().unwrap_or(&home))
                        .unwrap_or(AbsPath::root());
                    Some(
                        auto::repository_top(&AbsPath::real(&here)?, &home)?
                            .as_path()
                            .to_owned(),
                    )
                };
                self.auto.then(top).flatten().unwrap_or(here)
            }
        };
        Ok(Target::new(os, home, workspace)?)
    }
}

/// Splits `NAME[=VALUE]`.
fn name_and_value(setting: &str) -> (&str, Option<&str>) {
    match setting.split_once('=') {
        Some((name, value)) => (name, Some(value)),
        None => (setting, None),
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
