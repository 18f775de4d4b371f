//! The command builder.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::sync::{LazyLock, mpsc};
use std::time::Duration;

use super::{Child, Error, ErrorKind, Finished, Policy, Stdio};
use crate::os::Os;
use crate::sandbox::session::{Job, Session};
use crate::sandbox::{self, Backend, Control, Environment, Io, Observe};

/// Shared, so that parallel runs on macOS fill xcrun's cache only once.
pub(super) static BACKEND: LazyLock<Box<dyn Backend>> = LazyLock::new(sandbox::host_backend);

/// A program to run under a [`Policy`], in the manner of [`std::process::Command`].
///
/// By default it starts in the workspace with no input, its output is captured, and it has this
/// process's environment without the variables that look like secrets. Any number of commands can
/// run at once, from any thread.
///
/// ```no_run
/// use sbgen::{Command, Policy};
///
/// let policy = Policy::new("/home/me", "/home/me/app").template("git");
/// let finished = Command::new(&policy, "git").arg("status").run()?;
/// assert!(finished.success());
/// # Ok::<(), sbgen::Error>(())
/// ```
#[derive(Clone)]
#[must_use]
pub struct Command {
    policy: Policy,
    /// The program, then its arguments.
    words: Vec<OsString>,
    current_dir: Option<PathBuf>,
    inherits_env: bool,
    /// `None` removes a variable.
    env: BTreeMap<OsString, Option<OsString>>,
    /// stdin, stdout and stderr, where they were set.
    streams: [Option<Stdio>; 3],
    time_limit: Option<Duration>,
    strict: bool,
    observe: Observe,
    helper: Option<PathBuf>,
}

impl Command {
    /// A bare name is looked up on the `PATH` that the command gets, and a relative path starts at
    /// its working directory.
    pub fn new(policy: &Policy, program: impl AsRef<OsStr>) -> Command {
        Command {
            policy: policy.clone(),
            words: vec![program.as_ref().to_owned()],
            current_dir: None,
            inherits_env: true,
            env: BTreeMap::new(),
            streams: [None, None, None],
            time_limit: None,
            strict: false,
            observe: Observe::Nothing,
            helper: None,
        }
    }

    /// Adds an argument.
    pub fn arg(&mut self, arg: impl AsRef<OsStr>) -> &mut Command {
        self.args([arg])
    }

    /// Adds arguments.
    pub fn args(&mut self, args: impl IntoIterator<Item = impl AsRef<OsStr>>) -> &mut Command {
        (self.words).extend(args.into_iter().map(|arg| arg.as_ref().to_owned()));
        self
    }

    /// Sets the working directory. This grants nothing: the policy must allow reading it.
    pub fn current_dir(&mut self, path: impl Into<PathBuf>) -> &mut Command {
        self.current_dir = Some(path.into());
        self
    }

    /// Sets a variable, even one that looks like a secret. Templates that follow it see this value.
    ///
    /// The sandbox's own variables win: those that name its proxy or its copies of tools' settings.
    pub fn env(&mut self, name: impl AsRef<OsStr>, value: impl AsRef<OsStr>) -> &mut Command {
        let value = Some(value.as_ref().to_owned());
        self.env.insert(name.as_ref().to_owned(), value);
        self
    }

    /// Sets variables, as [`env`](Command::env) does.
    pub fn envs(
        &mut self,
        variables: impl IntoIterator<Item = (impl AsRef<OsStr>, impl AsRef<OsStr>)>,
    ) -> &mut Command {
        for (name, value) in variables {
            self.env(name, value);
        }
        self
    }

    /// Leaves out a variable of this process, or one that was set before.
    pub fn env_remove(&mut self, name: impl AsRef<OsStr>) -> &mut Command {
        self.env.insert(name.as_ref().to_owned(), None);
        self
    }

    /// Leaves out all variables of this process, and those that were set before. The sandbox still
    /// sets `HOME`, `TMPDIR` and what the policy asks for.
    pub fn env_clear(&mut self) -> &mut Command {
        self.inherits_env = false;
        self.env.clear();
        self
    }

    /// Sets the standard input.
    pub fn stdin(&mut self, stream: Stdio) -> &mut Command {
        self.streams[0] = Some(stream);
        self
    }

    /// Sets the standard output.
    pub fn stdout(&mut self, stream: Stdio) -> &mut Command {
        self.streams[1] = Some(stream);
        self
    }

    /// Sets the standard error output.
    pub fn stderr(&mut self, stream: Stdio) -> &mut Command {
        self.streams[2] = Some(stream);
        self
    }

    /// Kills the command and all that it started after `limit`, whether or not anyone waits for it.
    /// It then ends with [`Exit::TimedOut`](crate::Exit::TimedOut).
    pub fn time_limit(&mut self, limit: Duration) -> &mut Command {
        self.time_limit = Some(limit);
        self
    }

    /// Fails with [`ErrorKind::Unenforceable`] where this host would enforce the policy more
    /// weakly than usual.
    pub fn strict(&mut self, strict: bool) -> &mut Command {
        self.strict = strict;
        self
    }

    /// Fills [`Finished::denials`]. On macOS this reads the unified log, which delays the start and
    /// the end of the run.
    pub fn record_denials(&mut self, record: bool) -> &mut Command {
        self.observe = match record {
            true => Observe::Denials,
            false => Observe::Nothing,
        };
        self
    }

    /// Names the `sbgen` program, which git's ssh starts inside the sandbox to reach a listed host
    /// through the proxy. Without it, ssh reaches no host. Other clients do not need it.
    pub fn helper(&mut self, sbgen: impl Into<PathBuf>) -> &mut Command {
        self.helper = Some(sbgen.into());
        self
    }

    /// Starts the command in a session of its own, and returns once it is running.
    ///
    /// This process's signal handlers, limits, directory and environment stay as they are.
    pub fn spawn(&self) -> Result<Child, Error> {
        let [stdin, stdout, stderr] = self.streams.clone();
        let streams = [
            stdin.unwrap_or_else(Stdio::null),
            stdout.unwrap_or_else(Stdio::capture),
            stderr.unwrap_or_else(Stdio::capture),
        ];
        Child::start(&streams, self.observe, |control| {
            self.prepare(Io::Capture, control)
        })
    }

    /// Starts the command and waits for it.
    pub fn run(&self) -> Result<Finished, Error> {
        self.spawn()?.wait()
    }

    /// Runs the command as `sbgen run` does: on this process's streams and terminal, with job
    /// control. Without a time limit, processes that outlive it keep running, confined.
    ///
    /// Until it ends, this **replaces the process's signal handlers** with ones that forward to the
    /// command, and then restores them. If several run at once, only the first gets signals.
    pub fn run_in_foreground(&self) -> Result<Finished, Error> {
        if !self.streams.iter().flatten().all(Stdio::is_inherit) {
            return Err(invalid(
                "a command in the foreground uses this process's streams; \
                 leave them unset, or use `run` or `spawn`",
            ));
        }
        let (started, status) = mpsc::channel();
        let control = Control {
            streams: [None, None, None],
            kill: None,
            started,
        };
        let run = self.prepare(Io::Inherit, control)?.run(BACKEND.as_ref());
        let run = run.map_err(Error::of_session)?;
        let status = status.try_recv().map_err(|_| Error::not_started())?;
        Ok(Finished::new(run, self.observe, status))
    }

    fn prepare(&self, io: Io, control: Control) -> Result<Session, Error> {
        self.validate()?;
        let set: Environment = (self.env.iter())
            .filter_map(|(name, value)| Some((name.clone(), value.clone()?)))
            .collect();
        let inherited = std::env::vars_os()
            .filter(|(name, _)| self.inherits_env && !self.env.contains_key(name));
        let (policy, target) =
            (self.policy).load(Os::HOST, inherited.chain(set.clone()).collect())?;
        let job = Job {
            cwd: self.current_dir.clone(),
            requires_cwd: self.current_dir.is_some(),
            env: set,
            io,
            time_limit: self.time_limit,
            observe: self.observe,
            strict: self.strict,
            helper: self.helper.clone(),
            control: Some(control),
            ..Job::new(&self.words)
        };
        Session::prepare(&policy, &target, job).map_err(|error| {
            let nested = BACKEND.check_not_nested().err();
            Error::of_session(nested.map_or(error, Into::into))
        })
    }

    /// Refuses what `exec` cannot pass on. Values are not shown, since they may be secrets.
    fn validate(&self) -> Result<(), Error> {
        let has = |text: &OsStr, byte| text.as_bytes().contains(&byte);
        if self.words[0].is_empty() {
            return Err(invalid("the program's name is empty"));
        }
        if let Some(index) = self.words.iter().position(|word| has(word, 0)) {
            return Err(invalid(format!("argument {index} contains a NUL byte")));
        }
        for (name, value) in &self.env {
            if name.is_empty() || has(name, b'=') || has(name, 0) {
                return Err(invalid(
                    "a variable's name is empty, or contains `=` or a NUL byte; \
                     give the name and the value separately",
                ));
            }
            if value.as_ref().is_some_and(|value| has(value, 0)) {
                return Err(invalid(format!(
                    "the value of {name:?} contains a NUL byte"
                )));
            }
        }
        Ok(())
    }
}

/// Shows the names of variables and not their values, which may be secrets.
impl std::fmt::Debug for Command {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Command")
            .field("words", &self.words)
            .field("policy", &self.policy)
            .field("current_dir", &self.current_dir)
            .field("env", &self.env.keys())
            .finish_non_exhaustive()
    }
}

fn invalid(problem: impl Into<String>) -> Error {
    Error::new(ErrorKind::InvalidInput, problem.into())
}
