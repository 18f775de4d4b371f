//! The public API: a thin layer, so that everything behind it stays free to change.

use std::ffi::OsString;
use std::fmt;
use std::path::PathBuf;

use crate::enforced::Enforced;
use crate::os::Os;
use crate::policy::{self, Entry, Target};
use crate::sandbox::session::{self, Job};
use crate::sandbox::{self, Exit};
use crate::sbpl::{self, Loader, Operation, Verdict};

/// What a sandboxed command may touch: the read baseline, a workspace, and whatever is added.
///
/// The methods mirror the command line's policy flags. Relative paths start at the current
/// directory. Nothing is read or checked before [`render`](Policy::render) or [`run`](Policy::run).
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

/// SBPL text that can be asked what it allows, on any host. It displays as that text.
#[derive(Debug)]
pub struct Profile {
    text: String,
    rules: sbpl::Profile,
    warnings: Vec<String>,
}

/// The answer of [`Profile::check`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Decision {
    /// Whether the access is allowed.
    pub verdict: Verdict,
    /// The line of the deciding rule, unless one of Seatbelt's own defaults decides.
    pub line: Option<usize>,
    /// The comment above that rule.
    pub reason: String,
}

/// The result of [`Policy::run`].
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Finished {
    /// How the command ended.
    pub exit: Exit,
    /// What the user should hear of: weaker enforcement, protected paths that changed.
    pub warnings: Vec<String>,
}

/// Any failure. Its message names the cause and the way out.
#[derive(Debug, thiserror::Error)]
#[error(transparent)]
pub struct Error(Box<dyn std::error::Error + Send + Sync>);

impl Error {
    fn new(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
        Error(cause.into())
    }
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
        let (policy, target) = self.for_os(os)?;
        let enforced = Enforced::standalone(&policy, &target, None).map_err(Error::new)?;
        Ok(Profile {
            warnings: enforced.policy().warnings.clone(),
            ..Profile::parse(enforced.text(), os)?
        })
    }

    /// Runs a program with its arguments in the workspace, sandboxed, on this process's standard
    /// streams. On an error the program did not run unconfined.
    pub fn run(
        &self,
        command: impl IntoIterator<Item = impl Into<OsString>>,
    ) -> Result<Finished, Error> {
        let (policy, target) = self.for_os(Os::HOST)?;
        let run = session::run(
            sandbox::host_backend().as_ref(),
            &policy,
            &target,
            Job {
                helper: None,
                ..Job::new(command)
            },
        )
        .map_err(Error::new)?;
        let changes = run.changes.iter().map(ToString::to_string);
        let warnings = (run.enforced.policy().warnings.iter().cloned())
            .chain(run.outcome.warnings)
            .chain(changes)
            .collect();
        Ok(Finished {
            exit: run.outcome.exit,
            warnings,
        })
    }

    fn for_os(&self, os: Os) -> Result<(policy::Policy, Target), Error> {
        let mut policy = policy::Policy::from_templates(&self.templates);
        for file in &self.files {
            policy.add_file(file).map_err(Error::new)?;
        }
        let flags = &mut policy.flags;
        for (entries, paths) in [
            (&mut flags.read, &self.read),
            (&mut flags.write, &self.write),
            (&mut flags.deny, &self.deny),
        ] {
            *entries = Entry::of_arguments(paths).map_err(Error::new)?;
        }
        let domains = self.domains.iter().map(|host| host.parse());
        flags.network.domains = domains
            .collect::<Result<_, policy::host::HostError>>()
            .map_err(Error::new)?;
        let target = Target::new(os, &self.home, &self.workspace).map_err(Error::new)?;
        Ok((policy, target))
    }
}

impl Profile {
    /// Loads any profile that needs no parameters. Paths match as on `os`: macOS ignores case.
    pub fn parse(text: impl Into<String>, os: Os) -> Result<Profile, Error> {
        let text = text.into();
        let rules = Loader::new()
            .path_matching(os)
            .load("profile", &text)
            .map_err(Error::new)?;
        Ok(Profile {
            text,
            rules,
            warnings: Vec::new(),
        })
    }

    /// Decides an SBPL operation, such as `file-read-data`, as the kernel would. The target is a
    /// resolved path, a service's name, or `tcp:HOST:PORT`.
    pub fn check(&self, operation: &str, target: &str) -> Result<Decision, Error> {
        let operation: Operation = operation.parse().map_err(Error::new)?;
        let target = sbpl::Target::parse(operation, target).map_err(Error::new)?;
        let decision = self.rules.decide(operation, &target);
        Ok(Decision {
            verdict: decision.verdict,
            line: decision.rule.map(sbpl::Rule::line),
            reason: decision
                .rule
                .map(|rule| rule.reason().join("\n"))
                .unwrap_or_default(),
        })
    }

    /// What rendering left out, a sentence each.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }
}

impl fmt::Display for Profile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.text)
    }
}
