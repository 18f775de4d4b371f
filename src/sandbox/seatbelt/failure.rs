//! Telling a command that never started from one that failed.
//!
//! `sandbox-exec` executes the command in its own process, so they share one exit status. Only the
//! statuses that `sandbox-exec` uses are examined, and the command is never run a second time.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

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
        _ if found.is_dir() => Err(cannot_execute(program, "it is a directory")),
        0 => Ok(()),
        _ => Err(cannot_execute(
            program,
            "macOS runs no setuid or setgid program in a sandbox",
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
    let reason = match finished.exit {
        ABORTED if control.exit == ABORTED => Some(
            "the loader aborts every program under this profile; \
             it must be able to read `/`, /usr/lib and its cache"
                .to_owned(),
        ),
        NOT_STARTED => refused_by_profile(launch).or_else(|| exec_error_text(launch, finished)),
        _ => None,
    };
    reason.map_or(Ok(()), |reason| {
        Err(cannot_execute(&launch.program, &reason))
    })
}

/// Why the program cannot have been executed. With inherited streams there is no message to read.
fn refused_by_profile(launch: &Launch) -> Option<String> {
    let profile = Profile::parse(&launch.profile).ok()?;
    let refusal = |operation: &str, path: &Path| match path.canonicalize() {
        Err(cause) => Some(format!("{}: {cause}", path.display())),
        Ok(path) => {
            let path = path.to_str()?;
            let decision = profile.decide(operation.parse().ok()?, &Target::path(path));
            let denied = decision.verdict == Verdict::Deny;
            denied.then(|| format!("the profile denies {operation} {path}"))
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

fn cannot_execute(program: &Path, reason: &str) -> LaunchError {
    LaunchError::CannotExecute {
        program: program.to_owned(),
        reason: reason.to_owned(),
    }
}
