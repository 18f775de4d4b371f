//! A running `log stream`.

use std::fs::File;
use std::io::{self, PipeReader, Read, Seek};
use std::os::fd::AsFd;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};

use nix::errno::Errno;
use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{Signal, killpg};
use nix::unistd::Pid;

use crate::sandbox::process;

const PREDICATE: &str = r#"processID == 0 AND sender == "Sandbox""#;

/// Executes its arguments, and leaves a background process that kills them when stdin closes. So
/// `log` cannot outlive sbgen, even after `kill -9`.
const KILL_WITH_PARENT: &str =
    r#"exec 3<&0; { read -r _ <&3; kill -9 0; } >/dev/null 2>&1 & exec "$@" </dev/null 3<&-"#;

/// How often an idle reader checks whether it was stopped, in milliseconds.
const POLL_INTERVAL: u8 = 100;

/// The kernel's sandbox events, as ndjson.
///
/// Reading ends at [`LogStream::stop`] or an interrupt. If `log` ends first, that is an error.
pub struct LogStream {
    child: Child,
    events: PipeReader,
    stderr: File,
    stopped: AtomicBool,
}

impl LogStream {
    pub(super) fn start(log: &Path) -> io::Result<LogStream> {
        let (events, output) = io::pipe()?;
        let stderr = tempfile::tempfile()?;
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", KILL_WITH_PARENT, "sh"])
            .arg(log)
            .args(["stream", "--style", "ndjson", "--predicate", PREDICATE])
            .env_clear()
            // The user's ~/.logrc could change what is printed.
            .env("LOGRC", "/dev/null")
            // Ctrl-C and Ctrl-Z on the terminal are meant for the command.
            .process_group(0)
            .stdin(Stdio::piped())
            .stdout(output)
            .stderr(stderr.try_clone()?);
        Ok(LogStream {
            child: process::spawn(&mut command)?,
            events,
            stderr,
            stopped: AtomicBool::new(false),
        })
    }

    pub(super) fn stop(&self) {
        self.stopped.store(true, SeqCst);
        // The group's leader has not been waited for, so the number is still its own.
        let group = Pid::from_raw(self.child.id().cast_signed());
        let _ = killpg(group, Signal::SIGKILL);
    }

    fn is_stopped(&self) -> bool {
        self.stopped.load(SeqCst) || process::interrupted()
    }

    fn exit_reason(&self) -> io::Result<String> {
        let mut stderr = &self.stderr;
        stderr.rewind()?;
        let message = io::read_to_string(stderr.take(1024))?;
        Ok(match message.trim() {
            "" => "`log stream` ended early".to_owned(),
            message if message.contains("admin") => {
                format!("{message}; only an admin account can read the log, and needs no sudo")
            }
            message => message.to_owned(),
        })
    }
}

impl Read for &LogStream {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while !self.is_stopped() {
            let events = PollFd::new(self.events.as_fd(), PollFlags::POLLIN);
            if matches!(
                poll(&mut [events], POLL_INTERVAL),
                Ok(0) | Err(Errno::EINTR)
            ) {
                continue;
            }
            return match (&self.events).read(buffer)? {
                0 if !self.is_stopped() => Err(io::Error::other(self.exit_reason()?)),
                length => Ok(length),
            };
        }
        Ok(0)
    }
}

impl Drop for LogStream {
    fn drop(&mut self) {
        self.stop();
        let _ = self.child.wait();
    }
}
