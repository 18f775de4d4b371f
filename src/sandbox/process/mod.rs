//! The half of a launch that needs no sandbox: streams, terminal, signals and time limit.

mod attend;
mod child;
mod descriptors;
mod ready;
mod signals;
mod streams;
#[cfg(test)]
mod tests;
mod tree;

use std::io;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

pub(super) use attend::{Attendant, Event, Running};
pub(super) use descriptors::spawn;
pub(super) use signals::deliver;
pub use signals::{catch_interrupts, interrupted};
pub(super) use streams::Wiring;
pub(super) use tree::kill_descendants;

use super::{Exit, Io, LaunchError};

/// A command that has ended.
#[derive(Clone, Debug)]
pub struct Finished {
    pub exit: Exit,
    /// Its start and its end, if there was more than a few megabytes.
    pub stdout: Vec<u8>,
    pub stderr: Vec<u8>,
}

/// Runs `command` to its end, with no descriptor but the three streams that `io` describes.
///
/// With a time limit, the command's session and descendants end with it.
pub fn run(
    command: Command,
    io: &Io,
    time_limit: Option<Duration>,
) -> Result<Finished, LaunchError> {
    run_noting_pid(command, io, time_limit).map(|(_, finished)| finished)
}

/// Like [`run`], and says which process the command was.
pub fn run_noting_pid(
    command: Command,
    io: &Io,
    time_limit: Option<Duration>,
) -> Result<(u32, Finished), LaunchError> {
    let (attendant, wiring) = Attendant::new(io, time_limit)?;
    let mut child = child::Child::spawn(command, wiring)?;
    let finished = attendant.attend(&mut child)?;
    Ok((child.id(), finished))
}

/// What a failed `exec` of `program` means to the user.
pub(super) fn exec_error(program: &Path, cause: &io::Error) -> LaunchError {
    let program = program.to_owned();
    let reason = match cause.kind() {
        io::ErrorKind::NotFound if !program.exists() => return LaunchError::NotFound { program },
        io::ErrorKind::NotFound => "its interpreter or loader does not exist".to_owned(),
        _ => cause.to_string(),
    };
    LaunchError::CannotExecute { program, reason }
}
