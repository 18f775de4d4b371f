//! The main loop of the sandbox's first process: it reaps children and serves the launcher.

use std::mem;
use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use nix::poll::{PollFd, PollFlags, poll};
use nix::sys::signal::{SigHandler, SigSet, Signal, kill, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::sys::wait::{Id, WaitPidFlag, WaitStatus, waitid};
use nix::unistd::Pid;

use super::changes::Changes;
use super::channel::{Channel, Failure, Report, Request};
use super::observer::{self, Observer};
use super::remount::{Remounter, hides_directory};
use super::sys;
use crate::sandbox::process;

pub struct Supervisor<'a> {
    /// `None` once it has ended.
    pub command: Option<Pid>,
    /// Its wait status while it is stopped, until the launcher has been told.
    pub stop: Option<i32>,
    /// The launcher's process group, in which the command starts.
    pub job: Pid,
    /// `None` after the last report, or once the launcher has exited.
    pub launcher: Option<&'a Channel>,
    pub children: SignalFd,
    /// Changes to granted files and denied paths that a program outside may replace.
    pub changes: Changes<'a>,
    /// `None` without namespaces.
    pub remounter: Option<Remounter<'a>>,
    pub observer: Arc<Mutex<Observer>>,
    pub leaves_daemons: bool,
    pub has_pid_namespace: bool,
}

impl Supervisor<'_> {
    #[allow(unsafe_code)]
    pub fn watch_children() -> nix::Result<SignalFd> {
        // SAFETY: the default action runs no code. Were it ignored, statuses would be lost.
        unsafe { signal(Signal::SIGCHLD, SigHandler::SigDfl) }?;
        let flags = SfdFlags::SFD_CLOEXEC | SfdFlags::SFD_NONBLOCK;
        SignalFd::with_flags(&SigSet::from(Signal::SIGCHLD), flags)
    }

    /// Returns when no process is left.
    pub fn run(mut self, listener: OwnedFd) -> Result<(), Failure> {
        let observer = self.observer.clone();
        sys::spawn_thread(move || observer::serve(&observer, listener))
            .inspect_err(|_| self.kill_all())
            .map_err(Failure::setup("start the observer"))?;
        loop {
            let [child, request, _] = self.wait();
            if child && !self.reap() {
                return Ok(());
            }
            if request {
                self.handle_request();
            }
            for (path, watched) in self.changes.take() {
                self.handle_change(path, watched);
            }
        }
    }

    fn handle_change(&mut self, path: &Path, watched: nix::Result<()>) {
        let Some(remounter) = &mut self.remounter else {
            return;
        };
        let Some(planned) = remounter.planned_at(path) else {
            return self.observer().saved.note_change(path, watched);
        };
        let warning = match (remounter.renew(planned), watched) {
            (Err(failure), _) => {
                self.leaves_daemons = false;
                self.kill_all();
                format!("the command was killed when a denied path was replaced outside: {failure}")
            }
            (Ok(()), Err(errno)) if hides_directory(&planned[0]) => format!(
                "had {} been replaced outside during the run, the new one would have been \
                 readable (inotify is unavailable: {errno})",
                path.display()
            ),
            (Ok(()), _) => return,
        };
        self.observer().denial_log.warn(warning);
    }

    fn wait(&self) -> [bool; 3] {
        let launcher = self.launcher.map_or(self.children.as_fd(), AsFd::as_fd);
        let changes = self.changes.events().unwrap_or(self.children.as_fd());
        let mut fds =
            [self.children.as_fd(), launcher, changes].map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let _ = poll(&mut fds, self.changes.timeout());
        fds.map(|fd| fd.any().unwrap_or(true))
    }

    fn handle_request(&mut self) {
        let (Some(launcher), Some(command)) = (self.launcher, self.command) else {
            return;
        };
        match launcher.receive() {
            Ok((
                Request::Signal {
                    number,
                    from_terminal,
                },
                _,
            )) => {
                if let Ok(signal) = Signal::try_from(number) {
                    process::deliver(command, self.job, signal, from_terminal);
                }
            }
            Ok((Request::ConfirmStop, _)) => {
                let resumed = WaitPidFlag::WCONTINUED | WaitPidFlag::WNOHANG;
                if let Some(status) = self.stop.take()
                    && waitid(Id::Pid(command), resumed) == Ok(WaitStatus::StillAlive)
                {
                    self.report(&Report::Stopped(status));
                }
            }
            Ok((Request::KillAll, _)) => {
                self.leaves_daemons = false;
                self.kill_all();
            }
            // The launcher was killed with a signal that it could not forward.
            Err(_) => {
                self.launcher = None;
                let _ = kill(command, Signal::SIGKILL);
            }
        }
    }

    /// Reaps the children that have ended. Returns whether any process is left.
    fn reap(&mut self) -> bool {
        let _ = self.children.read_signal();
        let mut ended = None;
        let any_left = loop {
            match sys::wait_for_child(libc::WNOHANG | libc::WUNTRACED) {
                Ok(Some((pid, status))) if Some(pid) == self.command => {
                    if libc::WIFSTOPPED(status) {
                        self.stop = Some(status);
                        self.report(&Report::Stopping);
                    } else {
                        (self.command, ended) = (None, Some(status));
                    }
                }
                Ok(Some(_)) => {}
                Ok(None) if self.command.is_none() && !self.leaves_daemons => {
                    self.kill_all();
                    let _ = sys::wait_for_child(0);
                }
                Ok(None) => break true,
                Err(_) => break false,
            }
        };
        if !any_left && let Some(relay) = self.observer().relay.take() {
            relay.finish();
        }
        if let Some(status) = ended {
            let mut denial_log = mem::take(&mut self.observer().denial_log);
            denial_log
                .warnings
                .extend(self.observer().saved.warnings(status != 0));
            self.report(&Report::Ended { status, denial_log });
            self.launcher = None;
        }
        any_left
    }

    fn observer(&self) -> MutexGuard<'_, Observer> {
        self.observer.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn report(&self, report: &Report) {
        if let Some(launcher) = self.launcher {
            let _ = launcher.send(report, None);
        }
    }

    fn kill_all(&self) {
        if self.has_pid_namespace {
            // Every process of the namespace but this one.
            let _ = kill(Pid::from_raw(-1), Signal::SIGKILL);
        } else {
            process::kill_descendants();
        }
    }
}
