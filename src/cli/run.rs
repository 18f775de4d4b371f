//! `sbgen run`

mod describe;

use std::ffi::OsString;
use std::process::ExitCode;
use std::sync::OnceLock;

use anyhow::Result;

use super::policy_flags::PolicyFlags;
use super::{once, output};
use crate::auto::Auto;
use crate::auto::project::ProjectPolicy;
use crate::denial;
use crate::os::Os;
use crate::parent::Parent;
use crate::sandbox::proxy::Failure;
use crate::sandbox::session::{Job, Run, Session, SessionError};
use crate::sandbox::{self, Evidence, Exit, LaunchError, Observe};
use crate::state::State;
use crate::text::shell_word;

/// sbgen itself failed. As with env(1), the three highest ordinary statuses are the launcher's.
pub const FAILED: u8 = 125;
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

const SHARED_LOOPBACK: &str = "a Mac has one loopback for all its programs, so it stays closed. If the command \
    talks to itself, add --listen PORT. `--listen any --connect any` serves a test that picks its own ports, \
    and opens every other local service to it too";

/// How many refused hosts or changed paths are named before the rest are counted.
const MAX_WARNINGS: usize = 10;

/// For the back end's announcements, which go to a plain function.
static STATE: OnceLock<State> = OnceLock::new();

/// Run a command in the sandbox
#[derive(Debug, clap::Args)]
#[command(
    after_help = "Exit status: the command's; 125 if sbgen failed, 126 if the command cannot run, 127 if it was not found.\n\n\
    Example:\n  sbgen run --auto claude"
)]
pub struct Args {
    /// Print a summary of what was denied, even if the command succeeds
    #[arg(long)]
    log_denials: bool,
    /// Refuse to run where this host would enforce the policy more weakly than usual
    #[arg(long)]
    strict: bool,
    /// Say what is granted and how it is enforced, and repeat earlier warnings. Twice: each rule
    #[arg(short, long, action = clap::ArgAction::Count)]
    verbose: u8,
    /// The command and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
    #[command(flatten)]
    policy: PolicyFlags,
}

impl Args {
    pub fn run(self) -> Result<ExitCode> {
        Ok(ExitCode::from(match self.launch() {
            Ok(Exit::Code(code)) => code,
            Ok(Exit::Signal(signal)) => exit_by_signal(signal),
            Ok(Exit::TimedOut) => FAILED,
            Err(error) => {
                output::error(format_args!("{error:#}"));
                match error.downcast_ref() {
                    Some(SessionError::Launch(LaunchError::NotFound { .. })) => NOT_FOUND,
                    Some(SessionError::Launch(LaunchError::CannotExecute { .. })) => CANNOT_RUN,
                    Some(SessionError::Launch(LaunchError::Nested(_))) => FAILED,
                    _ => {
                        (sandbox::host_backend().check_not_nested()).unwrap_or_else(output::error);
                        FAILED
                    }
                }
            }
        }))
    }

    fn launch(&self) -> Result<Exit> {
        let mut backend = sandbox::host_backend();
        backend.announce_with(announce_weakness);
        backend.expect_run();
        let mut job = Job {
            cwd: std::env::current_dir().ok(),
            observe: if self.log_denials {
                Observe::Denials
            } else {
                Observe::Nothing
            },
            strict: self.strict,
            ..Job::new(&self.command)
        };
        let (policy, target, auto) = self.policy.load_quietly(Os::HOST, &self.command)?;
        let state = STATE.get_or_init(|| State::of(&target));
        let is_new = |directory, key: &str| self.verbose > 0 || once::is_new(directory, key);
        let parent = match auto.is_some() {
            true => Some(Parent::new(&policy, &target, &mut job)?),
            // Here it serves only `denials --follow` and the history, which a run can do without.
            false => self
                .log_denials
                .then(|| Parent::new(&policy, &target, &mut job).ok())
                .flatten(),
        };
        let session = Session::prepare(&policy, &target, job)?;
        let resolved = session.enforced().policy();
        let refused = auto.iter().flat_map(Auto::warnings);
        for warning in resolved
            .warnings
            .iter()
            .chain(&session.warnings)
            .cloned()
            .chain(refused)
        {
            if auto.is_none() || is_new(&state.workspace, &warning) {
                output::warning(warning);
            }
        }
        let project = auto.as_ref().and_then(|auto| auto.project.as_ref());
        // Shown before the run if it is new, and otherwise after a failure.
        let mut untrusted = project.and_then(ProjectPolicy::warning);
        if let (Some(warning), Some(project)) = (&untrusted, project)
            && is_new(&state.workspace, &project.digest())
        {
            output::warning(warning);
            untrusted = None;
        }
        let notes = describe::installs_in_home(resolved).into_iter();
        notes
            .filter(|note| is_new(&state.root, note))
            .for_each(output::note);
        let routed = resolved.secrets.iter().map(|secret| secret.describe());
        routed
            .chain(session.closed_search_paths())
            .filter(|note| is_new(&state.workspace, note))
            .for_each(output::note);
        if self.verbose > 0 {
            describe::launch(&session, backend.as_ref(), self.verbose > 1)?;
        }
        let enforced = session.enforced().clone();
        let launch = || session.launch(backend.as_ref()).map_err(SessionError::from);
        let mut run = match &parent {
            Some(parent) => parent.during(&enforced, super::why::printed, launch)??,
            None => launch()?,
        };
        let notes = parent.map(|parent| parent.finish(&mut run));
        notes.into_iter().flatten().for_each(output::note);
        self.report(&run);
        if matches!(run.outcome.exit, Exit::Code(1..)) {
            let shares_loopback = auto.is_some()
                && Os::HOST == Os::Macos
                && run.enforced.policy().network.connect.is_empty();
            if shares_loopback && is_new(&state.workspace, SHARED_LOOPBACK) {
                output::note(SHARED_LOOPBACK);
            }
            untrusted.into_iter().for_each(output::warning);
            if auto.is_none()
                && let Some(hint) = describe::missing_template(&policy, &run, &self.command)
                && is_new(&state.workspace, &hint)
            {
                output::note(hint);
            }
        }
        Ok(run.outcome.exit)
    }

    fn report(&self, run: &Run) {
        run.outcome.warnings.iter().for_each(output::warning);
        warn_limited(&run.changes);
        // curl and git hide the body of a refusal, which is where the way out is named.
        if self.log_denials || run.outcome.exit != Exit::Code(0) {
            warn_limited(&run.failures);
            if let Some(host) = run
                .failures
                .iter()
                .find_map(Failure::allowable)
                .filter(|_| self.policy.auto)
            {
                output::note(format_args!(
                    "to keep a host for this project: sbgen allow --save {}",
                    shell_word(&host.to_string())
                ));
            }
        }
        if self.log_denials {
            summarise(&run.outcome.evidence);
        }
    }
}

fn announce_weakness(weakness: &str) {
    if STATE
        .get()
        .is_none_or(|state| once::is_new(&state.root, weakness))
    {
        output::warning(format_args!(
            "{weakness}. This is said once; `sbgen doctor` repeats it"
        ));
    }
}

fn summarise(evidence: &Evidence) {
    if !evidence.denials.is_empty() {
        let table = denial::table(&denial::group(&evidence.denials));
        output::note(format_args!("denials:\n{}", table.to_text(None).trim_end()));
    }
    match &evidence.gap {
        Some(gap) => output::warning(format_args!("denials are missing: {gap}")),
        None if evidence.denials.is_empty() => output::note("no denials were recorded"),
        None => {}
    }
}

fn warn_limited(items: &[impl std::fmt::Display]) {
    items.iter().take(MAX_WARNINGS).for_each(output::warning);
    if items.len() > MAX_WARNINGS {
        output::warning(format_args!(
            "and {} more like these",
            items.len() - MAX_WARNINGS
        ));
    }
}

/// Ends as the command did, so that a calling shell sees the signal and stops its loop.
pub fn exit_by_signal(signal: i32) -> u8 {
    use nix::sys::resource::{Resource, setrlimit};

    // The command has left its core dump already, if it was to leave one.
    let _ = setrlimit(Resource::RLIMIT_CORE, 0, 0);
    let _ = signal_hook::low_level::emulate_default_handler(signal);
    128u8.wrapping_add(signal as u8)
}
