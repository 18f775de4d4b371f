//! What every back end is given, and what it reports.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::fmt;
use std::io;
use std::net::TcpListener;
use std::os::fd::OwnedFd;
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::Sender;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::denial::Denial;
pub use crate::policy::Environment;
use crate::text::{code_span, shell_word};

/// A kernel mechanism that enforces SBPL text. Runs may overlap, from several threads.
pub trait Backend: Send + Sync {
    /// `seatbelt` or `landlock`.
    fn name(&self) -> &'static str;

    /// Passes each weakness of this host to `announce` before a command starts, instead of
    /// returning it in [`Outcome::warnings`].
    fn announce_with(&mut self, _announce: fn(&str)) {}

    /// Says that a run with [`Io::Inherit`] is coming. The back end may start on the parts that
    /// do not depend on the profile.
    fn expect_run(&mut self) {}

    /// Fails with [`LaunchError::Nested`] if an outer sandbox keeps this one from starting. Such a
    /// sandbox can also fail any step before a launch, with an error that does not name it.
    fn check_not_nested(&self) -> Result<(), LaunchError> {
        Ok(())
    }

    /// Runs a command to its end. On an error the command did not run unconfined.
    fn run(&self, launch: Launch) -> Result<Outcome, LaunchError>;

    /// How each rule of `profile` would be enforced on this host.
    fn coverage(&self, profile: &str) -> Result<Vec<Coverage>, LaunchError>;

    /// What this host offers, and what is weaker for what it lacks.
    fn inspect(&self) -> Vec<Capability>;
}

/// One command and the profile to run it under.
pub struct Launch {
    /// SBPL text: all that a back end learns of the policy.
    pub profile: String,
    /// The text of `(with message …)` on each deny in the profile, unique to this run.
    pub tag: String,
    /// An absolute path, already looked up on `PATH`.
    pub program: PathBuf,
    /// The arguments after the program's name.
    pub args: Vec<OsString>,
    /// The command's whole environment.
    pub env: Environment,
    pub cwd: PathBuf,
    /// An empty directory for the back end's own files. The profile denies all access to it.
    pub private_dir: Option<PathBuf>,
    /// Files that a tool refuses unless root or the user owns them. This grants nothing: it is for
    /// a back end under which root's files would seem to be someone else's.
    pub owner_checked: Vec<PathBuf>,
    pub io: Io,
    pub time_limit: Option<Duration>,
    pub observe: Observe,
    /// Refuse to run where this host would enforce the profile more weakly than usual.
    pub strict: bool,
    pub services: Vec<Service>,
    pub control: Option<Control>,
    /// On Linux, a file to which each new denial is appended as a line of JSON.
    pub denial_file: Option<PathBuf>,
}

impl Launch {
    /// Whether processes that outlive the command keep running, confined. If not, they are killed.
    pub fn leaves_daemons(&self) -> bool {
        let can_be_killed = (self.control.as_ref()).is_some_and(|control| control.kill.is_some());
        self.time_limit.is_none() && !can_be_killed
    }

    /// Starts the services on the host's own network.
    pub fn start_services(&mut self) -> Result<(), LaunchError> {
        let mut services = self.services.drain(..);
        let started = services.try_for_each(|Service { listener, start }| start(listener));
        started.map_err(LaunchError::setup("start a service"))
    }

    /// Says that the command has started. This closes the parent's copies of the command's
    /// streams, so that a reader sees the end of a pipe as soon as the command closes it.
    pub fn report_start(&mut self, status: EnforcementStatus) {
        if let Some(control) = self.control.take() {
            let _ = control.started.send(status);
        }
    }
}

/// How a user of the library controls a run.
pub struct Control {
    /// Replacements for stdin, stdout and stderr under [`Io::Capture`].
    pub streams: [Option<OwnedFd>; 3],
    /// Each byte from this socket is a signal for the command. At its end the run is killed.
    pub kill: Option<Arc<UnixStream>>,
    /// Gets one message, when the command has started.
    pub started: Sender<EnforcementStatus>,
}

/// How well this host enforces a run's policy.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct EnforcementStatus {
    /// What enforces it.
    pub mechanism: Mechanism,
    /// What is weaker than usual, and how to fix it, a sentence each.
    pub weaknesses: Vec<String>,
}

impl EnforcementStatus {
    /// Whether nothing is weaker than usual, so that strict mode would accept the run.
    pub fn is_full(&self) -> bool {
        self.weaknesses.is_empty()
    }
}

/// The kernel feature that enforces a policy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Mechanism {
    /// Seatbelt, on macOS.
    Seatbelt,
    /// Landlock with a seccomp observer, on Linux.
    #[non_exhaustive]
    Landlock {
        /// The kernel's Landlock ABI version.
        abi: u32,
        /// Whether the run has namespaces of its own.
        namespaces: bool,
    },
}

/// What is recorded of a run.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Observe {
    Nothing,
    /// Its denials. Recording them does not change what the command can do.
    Denials,
    /// Its denials, with `stat` and its kind refused wherever the profile denies them, and every
    /// refusal an `EPERM`. Seatbelt always does that. Linux imitates it, for `measure` alone.
    AsSeatbelt,
}

/// Where the command's standard streams go.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Io {
    /// The caller's own streams, terminal and signals.
    Inherit,
    /// No input; the output is kept.
    Capture,
    /// A new pseudo-terminal on which `input` is typed; all output is kept as `stdout`.
    Terminal { input: String },
}

/// A server of sbgen's own that the command reaches on a loopback port granted by the profile.
pub struct Service {
    /// Bound to the port on the host's 127.0.0.1.
    pub listener: TcpListener,
    /// Starts serving and returns at once. A back end with a private network passes a listener
    /// that it bound to the same port there; any other passes `listener`.
    pub start: Box<dyn FnOnce(TcpListener) -> io::Result<()> + Send>,
}

/// The result of a run.
#[derive(Clone, Debug)]
pub struct Outcome {
    pub exit: Exit,
    /// Empty under [`Io::Inherit`].
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
    pub evidence: Evidence,
    /// What was weaker than usual on this host, a sentence each.
    pub warnings: Vec<String>,
}

/// How the command ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Exit {
    /// It exited with this status.
    Code(u8),
    /// This signal ended it.
    Signal(i32),
    /// It was ended at its time limit.
    TimedOut,
}

impl fmt::Display for Exit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Exit::Code(code) => write!(f, "exit status {code}"),
            Exit::Signal(signal) => write!(f, "ended by signal {signal}"),
            Exit::TimedOut => f.write_str("ended at its time limit"),
        }
    }
}

/// The denials of a run, and how far they can be trusted.
#[derive(Clone, Debug, Default)]
pub struct Evidence {
    pub denials: Vec<Denial>,
    /// Why denials are missing, in part or whole. With a gap, an empty list proves nothing.
    pub gap: Option<String>,
    /// The targets of `file-write-create` denials that were to be directories, where that is known.
    pub directories: BTreeSet<String>,
    /// The first few creations that failed without being denials.
    pub ungranted: BTreeSet<Ungranted>,
    /// Every path that the command made, if the back end saw them all. Seatbelt reports none.
    pub created: Option<BTreeSet<String>>,
}

/// A path that the profile allows to be made and Landlock does not, as it grants only what exists.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Ungranted {
    pub path: String,
    pub is_directory: bool,
}

impl Ungranted {
    /// What went wrong, as a clause.
    pub fn cause(&self) -> String {
        format!(
            "the policy allows making {}, but Landlock can only grant what exists at launch",
            self.path
        )
    }

    /// The way out, as a sentence.
    pub fn fix(&self) -> String {
        let make = if self.is_directory {
            "mkdir -p"
        } else {
            "touch"
        };
        format!(
            "Make it first with {}; if the command must make it itself, grant its directory.",
            code_span(&format!("{make} {}", shell_word(&self.path)))
        )
    }
}

/// Why a command did not start.
#[derive(Debug, thiserror::Error)]
pub enum LaunchError {
    /// Status 127.
    #[error("{}: command not found", program.display())]
    NotFound { program: PathBuf },
    /// Status 126.
    #[error("cannot run {}: {reason}", program.display())]
    CannotExecute {
        program: PathBuf,
        reason: String,
        /// Whether the profile, or the kernel with EPERM or EACCES, refused.
        refused: bool,
    },
    #[error("the profile does not compile: {0}")]
    Profile(String),
    #[error("already inside a sandbox, and sandboxes do not nest: {0}")]
    Nested(String),
    /// The host cannot enforce what the profile says; the text names the way out.
    #[error("refusing to run: {0}")]
    Unenforceable(String),
    #[error("interrupted")]
    Interrupted,
    #[error("cannot {action}: {cause}")]
    Setup { action: String, cause: io::Error },
}

impl LaunchError {
    /// For `map_err`: names the step that failed, as in "cannot `action`".
    pub fn setup<E: Into<io::Error>>(action: &str) -> impl FnOnce(E) -> LaunchError {
        move |cause| LaunchError::Setup {
            action: action.to_owned(),
            cause: cause.into(),
        }
    }
}

/// How one rule of a profile is enforced.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Coverage {
    /// The rule's line in the profile.
    pub line: usize,
    /// The rule, on one line.
    pub rule: String,
    pub enforcement: Enforcement,
    /// Why it is less than [`Enforcement::Kernel`].
    pub note: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Enforcement {
    Kernel,
    /// By the observer, which ordinary programs obey and a hostile one can race.
    Supervised,
    NotEnforced,
}

impl fmt::Display for Enforcement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Enforcement::Kernel => "kernel",
            Enforcement::Supervised => "supervised",
            Enforcement::NotEnforced => "not enforced",
        })
    }
}

/// A feature of the host that a back end needs.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Capability {
    pub name: &'static str,
    pub support: Support,
    /// What was found; where something is lacking, what follows and the command that fixes it.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Support {
    Full,
    /// Commands run, with less protection or less evidence.
    Weaker,
    /// Commands do not run.
    Missing,
}
