//! `sandbox-exec`: its command line, and what its own failures look like.

use std::ffi::OsString;
use std::fs::File;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use crate::sandbox::process::{self, Finished};
use crate::sandbox::{Exit, Io, Launch, LaunchError};

/// The profile could not be read or compiled.
pub const BAD_PROFILE: Exit = Exit::Code(65);
/// The profile could not be applied, or the command not executed.
pub const NOT_STARTED: Exit = Exit::Code(71);

/// For sbgen's own short commands. A large profile takes seconds to compile.
const INTERNAL_TIME_LIMIT: Duration = Duration::from_secs(60);

/// `sandbox-exec` and a profile file. On the command line a long profile ends in E2BIG.
pub struct SandboxExec<'a> {
    program: &'a Path,
    file: PathBuf,
}

impl SandboxExec<'_> {
    pub fn new<'a>(program: &'a Path, file: PathBuf, profile: &str) -> io::Result<SandboxExec<'a>> {
        let mut options = File::options();
        let mut saved = options
            .write(true)
            .create_new(true)
            .mode(0o400)
            .open(&file)?;
        saved.write_all(profile.as_bytes())?;
        // The command starts in another directory.
        let file = std::path::absolute(file)?;
        Ok(SandboxExec { program, file })
    }

    /// The launcher with an empty environment, still without the command to run.
    pub fn command(&self) -> Command {
        let mut command = Command::new(self.program);
        command.env_clear().arg("-f").arg(&self.file);
        command
    }

    pub fn command_for(&self, launch: &Launch) -> Result<Command, LaunchError> {
        let mut command = self.command();
        command.envs(&launch.env).current_dir(&launch.cwd);
        command.args(restore_loader_variables(launch)?);
        command.arg(&launch.program).args(&launch.args);
        Ok(command)
    }
}

/// macOS strips `DYLD_*` on the way into a system program, so `env` sets them again inside.
fn restore_loader_variables(launch: &Launch) -> Result<Vec<OsString>, LaunchError> {
    let stripped = launch.env.iter();
    let stripped = stripped.filter(|(name, _)| name.as_bytes().starts_with(b"DYLD_"));
    let assign = |(name, value): (&OsString, &OsString)| [&**name, value].join("=".as_ref());
    let assignments: Vec<OsString> = stripped.map(assign).collect();
    if assignments.is_empty() {
        return Ok(assignments);
    }
    if launch.program.as_os_str().as_bytes().contains(&b'=') {
        let reason = "DYLD_ variables cannot be passed to a program with `=` in its path";
        return Err(LaunchError::Unenforceable(reason.to_owned()));
    }
    Ok([vec!["/usr/bin/env".into()], assignments].concat())
}

/// Runs one of sbgen's own commands, which never exit with a status that `sandbox-exec` uses.
pub fn run_internal(command: Command) -> Result<Finished, LaunchError> {
    let finished = process::run(command, &Io::Capture, Some(INTERNAL_TIME_LIMIT))
        .map_err(as_launcher_error)?;
    let message = error_text(&finished.stderr);
    match finished.exit {
        BAD_PROFILE => Err(LaunchError::Profile(message)),
        NOT_STARTED if message.starts_with("sandbox_apply") => Err(LaunchError::Nested(message)),
        _ => Ok(finished),
    }
}

/// What the launcher printed, without its name.
pub fn error_text(output: &[u8]) -> String {
    let output = String::from_utf8_lossy(output);
    let message = output.strip_prefix("sandbox-exec: ").unwrap_or(&output);
    message.trim_end().to_owned()
}

/// A failure to execute `sandbox-exec` must not be reported as the command's, with 126 or 127.
pub fn as_launcher_error(error: LaunchError) -> LaunchError {
    match error {
        LaunchError::NotFound { .. } | LaunchError::CannotExecute { .. } => {
            LaunchError::Unenforceable(error.to_string())
        }
        other => other,
    }
}
