//! Telling a command that never started from one that failed.
//!
//! `sandbox-exec` executes the command in its own process, so they share one exit status. Only the
//! statuses that `sandbox-exec` uses are examined, and the command is never run a second time.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use nix::errno::Errno;
use nix::unistd::{AccessFlags, access};

use super::sandbox_exec::{self, BAD_PROFILE, NOT_STARTED, SandboxExec};
use crate::executable::Shebang;
use crate::sandbox::process::{Finished, exec_error};
use crate::sandbox::{Exit, Io, Launch, LaunchError};
use crate::sbpl::{Profile, Target, Verdict};

const ABORTED: Exit = Exit::Signal(libc::SIGABRT);

/// Refuses a program that no profile would let run.
pub fn check_program(program: &Path) -> Result<(), LaunchError> {
    let executable = || {
        access(program, AccessFlags::X_OK)?;
        program.metadata()
    };
    let found = executable().map_err(|cause: io::Error| exec_error(program, &cause))?;
    match found.mode() & 0o6000 {
        _ if found.is_dir() => Err(cannot_execute(program, "it is a directory", false)),
        0 => Ok(()),
        _ => Err(cannot_execute(
            program,
            "macOS runs no setuid or setgid program in a sandbox",
            false,
        )),
    }
}

/// Fails if the exit status came from `sandbox-exec` or the loader, and not from the command.
pub fn check_started(
    launcher: &SandboxExec,
    launch: &Launch,
    finished: &Finished,
) -> Result<(), LaunchError> {
    if ![BAD_PROFILE, NOT_STARTED, ABORTED].contains(&finished.exit) {
        return Ok(());
    }
    let mut control = launcher.command();
    control.current_dir("/").arg("/usr/bin/true");
    let control = sandbox_exec::run_internal(control)?;
    let error = match finished.exit {
        ABORTED if control.exit == ABORTED => {
            let reason = "the loader aborts every program under this profile; \
                it must be able to read `/`, /usr/lib and its cache";
            Some(cannot_execute(&launch.program, reason, false))
        }
        NOT_STARTED => refused_by_profile(launch).or_else(|| {
            // The launcher gives the errno only as the C library's text.
            let reason = exec_error_text(launch, finished)?;
            let refused = [Errno::EPERM.desc(), Errno::EACCES.desc()].contains(&reason.as_str());
            Some(cannot_execute(&launch.program, &reason, refused))
        }),
        _ => None,
    };
    error.map_or(Ok(()), Err)
}

/// Why the program cannot have been executed. With inherited streams there is no message to read.
fn refused_by_profile(launch: &Launch) -> Option<LaunchError> {
    let error = |reason: String, refused| cannot_execute(&launch.program, &reason, refused);
    let profile = Profile::parse(&launch.profile).ok()?;
    let refusal = |operation: &str, path: &Path| match path.canonicalize() {
        Err(cause) => Some(error(format!("{}: {cause}", path.display()), false)),
        Ok(path) => {
            let path = path.to_str()?;
            let decision = profile.decide(operation.parse().ok()?, &Target::path(path));
            let denied = decision.verdict == Verdict::Deny;
            denied.then(|| error(format!("the profile denies {operation} {path}"), true))
        }
    };
    refusal("process-exec", &launch.program).or_else(|| {
        let line = Shebang::of(&launch.program).filter(|line| line.interpreter.is_absolute())?;
        refusal("process-exec-interpreter", &line.interpreter)
    })
}

/// The reason in the launcher's message about this very program, if that is all the output.
fn exec_error_text(launch: &Launch, finished: &Finished) -> Option<String> {
    let output = match launch.io {
        Io::Terminal { .. } => &finished.stdout,
        _ => &finished.stderr,
    };
    let opening = format!("execvp() of '{}' failed: ", launch.program.display());
    let message = sandbox_exec::error_text(output);
    Some(message.strip_prefix(&opening)?.to_owned())
}

fn cannot_execute(program: &Path, reason: &str, refused: bool) -> LaunchError {
    LaunchError::CannotExecute {
        program: program.to_owned(),
        reason: reason.to_owned(),
        refused,
    }
}
