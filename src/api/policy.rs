//! The policy builder.

use std::ffi::OsString;
use std::path::PathBuf;

use super::error::BoxedError;
use super::{Command, Error, ErrorKind, Finished, Profile};
use crate::enforced::Enforced;
use crate::os::Os;
use crate::policy::{self, Entry, Environment, Target};

/// What a sandboxed command may touch: the read baseline, a workspace, and whatever is added.
///
/// The methods mirror the command line's policy flags. Relative paths start at the current
/// directory. Nothing is read or checked until the policy is rendered or a command starts.
#[derive(Clone, Debug)]
#[must_use]
pub struct Policy {
    home: PathBuf,
    workspace: PathBuf,
    templates: Vec<String>,
    files: Vec<PathBuf>,
    read: Vec<PathBuf>,
    write: Vec<PathBuf>,
    deny: Vec<PathBuf>,
    domains: Vec<String>,
}

impl Policy {
    /// A policy for the user whose home directory is `home`, with `workspace` readable and writable.
    pub fn new(home: impl Into<PathBuf>, workspace: impl Into<PathBuf>) -> Policy {
        Policy {
            home: home.into(),
            workspace: workspace.into(),
            templates: Vec::new(),
            files: Vec::new(),
            read: Vec::new(),
            write: Vec::new(),
            deny: Vec::new(),
            domains: Vec::new(),
        }
    }

    /// Adds a built-in template, such as `git` or `claude-code`.
    pub fn template(mut self, name: impl Into<String>) -> Policy {
        self.templates.push(name.into());
        self
    }

    /// Adds a policy file, which can say all that the methods here cannot.
    pub fn file(mut self, path: impl Into<PathBuf>) -> Policy {
        self.files.push(path.into());
        self
    }

    /// Allows reading a file or directory.
    pub fn read(mut self, path: impl Into<PathBuf>) -> Policy {
        self.read.push(path.into());
        self
    }

    /// Allows reading and writing a file, directory or repository.
    pub fn write(mut self, path: impl Into<PathBuf>) -> Policy {
        self.write.push(path.into());
        self
    }

    /// Denies reading and writing a path, whatever grants it.
    pub fn deny(mut self, path: impl Into<PathBuf>) -> Policy {
        self.deny.push(path.into());
        self
    }

    /// Allows a host: `example.com`, `*.example.com` or `example.com:22`.
    pub fn domain(mut self, host: impl Into<String>) -> Policy {
        self.domains.push(host.into());
        self
    }

    /// The profile for `os`, which need not be the host's.
    pub fn render(&self, os: Os) -> Result<Profile, Error> {
        let (policy, target) = self.load(os, std::env::vars_os().collect())?;
        let enforced = Enforced::standalone(&policy, &target, None);
        let enforced = enforced.map_err(Error::of(ErrorKind::Policy))?;
        let profile = Profile::parse(enforced.text(), os)?;
        Ok(profile.with_warnings(enforced.policy().warnings.clone()))
    }

    /// Runs a program with its arguments in the workspace, as
    /// [`Command::run_in_foreground`] does: on this process's streams, with its signals forwarded.
    pub fn run(
        &self,
        command: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Result<Finished, Error> {
        let mut words = command.into_iter().map(Into::into);
        let program: OsString = words.next().unwrap_or_default();
        Command::new(self, program).args(words).run_in_foreground()
    }

    /// Reads the policy's files. `env` supplies the variables that its paths name.
    pub(super) fn load(&self, os: Os, env: Environment) -> Result<(policy::Policy, Target), Error> {
        let load = || -> Result<_, BoxedError> {
            let mut policy = policy::Policy::from_templates(&self.templates);
            for file in &self.files {
                policy.add_file(file)?;
            }
            let flags = &mut policy.flags;
            flags.read = Entry::of_arguments(&self.read)?;
            flags.write = Entry::of_arguments(&self.write)?;
            flags.deny = Entry::of_arguments(&self.deny)?;
            let domains = self.domains.iter().map(|host| host.parse());
            flags.network.domains = domains.collect::<Result<_, _>>()?;
            let target = Target::with_env(os, &self.home, &self.workspace, env)?;
            Ok((policy, target))
        };
        load().map_err(Error::of(ErrorKind::Policy))
    }
}
