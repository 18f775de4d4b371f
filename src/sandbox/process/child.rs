//! A command that is this process's own child.

#![allow(unsafe_code)]

use std::io::{self, PipeReader, PipeWriter, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::path::Path;
use std::process::{Command, ExitStatus};
use std::thread;

use nix::errno::Errno;
use nix::sys::signal::{Signal, kill};
use nix::unistd::{Pid, getpgrp};

use super::{ChildStreams, Event, Running, deliver, exec_error, spawn, tree};
use crate::sandbox::{Exit, LaunchError};

pub struct Child {
    pid: Pid,
    /// Wait statuses, from the thread that waits.
    statuses: PipeReader,
    ended: bool,
}

impl Child {
    pub fn spawn(mut command: Command, streams: ChildStreams) -> Result<Child, LaunchError> {
        let (statuses, report) = io::pipe().map_err(LaunchError::setup("open a pipe"))?;
        let prepare = move || {
            streams.redirect()?;
            Ok(streams.enter_session()?)
        };
        // SAFETY: `prepare` only makes system calls: it neither allocates nor locks.
        let spawned = spawn(unsafe { command.pre_exec(prepare) });
        let id = spawned
            .map_err(|cause| exec_error(Path::new(command.get_program()), &cause))?
            .id();
        let pid = Pid::from_raw(id.cast_signed());
        let mut child = Child {
            pid,
            statuses,
            ended: false,
        };
        thread::Builder::new()
            .spawn(move || report_statuses(pid, report))
            .inspect_err(|_| child.kill_all())
            .map_err(LaunchError::setup("start a thread"))?;
        Ok(child)
    }

    pub fn id(&self) -> u32 {
        self.pid.as_raw().cast_unsigned()
    }
}

impl Running for Child {
    fn events(&self) -> BorrowedFd<'_> {
        self.statuses.as_fd()
    }

    fn next_event(&mut self) -> Result<Option<Event>, LaunchError> {
        let mut status = [0; 4];
        let read = self.statuses.read_exact(&mut status);
        read.map_err(LaunchError::setup("read the command's status"))?;
        let event = Event::of(i32::from_ne_bytes(status));
        self.ended = matches!(event, Some(Event::Ended(_)));
        Ok(event)
    }

    fn signal(&mut self, signal: Signal, from_terminal: bool) {
        deliver(self.pid, getpgrp(), signal, from_terminal);
    }

    fn kill_all(&mut self) {
        tree::kill_session(self.pid, !self.ended);
        // Waits for the command to be reaped, unless it is one that this user cannot signal.
        while !self.ended && kill(self.pid, None) != Err(Errno::EPERM) && self.next_event().is_ok()
        {
        }
    }
}

impl Event {
    /// What a status from `waitpid` says.
    pub fn of(status: i32) -> Option<Event> {
        let status = ExitStatus::from_raw(status);
        if let Some(signal) = status.stopped_signal() {
            return Signal::try_from(signal).ok().map(Event::Stopped);
        }
        let code = status.code().map(|code| Exit::Code(code as u8));
        code.or(status.signal().map(Exit::Signal)).map(Event::Ended)
    }
}

fn report_statuses(pid: Pid, mut report: PipeWriter) {
    loop {
        let mut status = 0;
        // SAFETY: `status` is valid for writing. nix's wrapper fails on real-time signals.
        match Errno::result(unsafe { libc::waitpid(pid.as_raw(), &mut status, libc::WUNTRACED) }) {
            Ok(_) => drop(report.write_all(&status.to_ne_bytes())),
            Err(Errno::EINTR) => continue,
            Err(_) => return,
        }
        if !libc::WIFSTOPPED(status) {
            return;
        }
    }
}
