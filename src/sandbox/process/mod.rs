//! What both back ends share in running a process: streams, terminal, signals and time limit.

mod child;
mod descriptors;
mod poll;
mod signals;
mod streams;
#[cfg(test)]
mod tests;
mod tree;
mod wait;

use std::io;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

pub(super) use child::Child;
pub use descriptors::spawn;
pub(super) use signals::deliver;
pub use signals::{catch_interrupts, interrupted};
pub(super) use streams::ChildStreams;
pub use streams::is_truncated;
pub(super) use tree::kill_descendants;
#[cfg(target_os = "linux")]
pub(super) use tree::system::{parent, processes};
pub(super) use wait::{Event, Running, Waiter};

use super::{Exit, Io, LaunchError};

/// A command that has ended.
#[derive(Clone, Debug)]
pub struct Finished {
    pub exit: Exit,
    /// Of more than a few megabytes, only the start and the end are kept.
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
    let (waiter, streams) = Waiter::new(io, time_limit, None)?;
    waiter.wait(&mut Child::spawn(command, streams)?)
}

/// What a failed `exec` of `program` means to the user.
pub(super) fn exec_error(program: &Path, cause: &io::Error) -> LaunchError {
    let program = program.to_owned();
    let reason = match cause.kind() {
        io::ErrorKind::NotFound if !program.exists() => return LaunchError::NotFound { program },
        io::ErrorKind::NotFound => "its interpreter or loader does not exist".to_owned(),
        _ => cause.to_string(),
    };
    LaunchError::CannotExecute {
        program,
        reason,
        refused: cause.kind() == io::ErrorKind::PermissionDenied,
    }
}
