//! The life of the sandbox's first process once the command runs.

use std::mem;
use std::os::fd::AsFd;

use nix::poll::{PollFd, PollFlags, PollTimeout, poll};
use nix::sys::signal::{SigHandler, SigSet, Signal, kill, signal};
use nix::sys::signalfd::{SfdFlags, SignalFd};
use nix::unistd::Pid;

use super::channel::{Channel, Order, Report};
use super::observer::{Listener, Observer};
use super::sys;
use crate::sandbox::process;

pub struct Supervisor<'a> {
    /// Until it has ended.
    pub command: Option<Pid>,
    /// The launcher's process group, in which the command starts.
    pub job: Pid,
    /// Until it has had its last report, or has gone.
    pub launcher: Option<&'a Channel>,
    pub children: SignalFd,
    pub listener: Listener,
    pub observer: Observer<'a>,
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
    pub fn run(mut self) {
        loop {
            let [call, child, order] = self.wait();
            if call {
                self.observer.serve(&self.listener);
            }
            if order {
                self.obey();
            }
            if child && !self.reap() {
                return;
            }
        }
    }

    fn wait(&self) -> [bool; 3] {
        let launcher = self.launcher.map_or(self.children.as_fd(), AsFd::as_fd);
        let fds = [self.listener.as_fd(), self.children.as_fd(), launcher];
        let mut fds = fds.map(|fd| PollFd::new(fd, PollFlags::POLLIN));
        let _ = poll(&mut fds, PollTimeout::NONE);
        let [call, child, order] = fds.map(|fd| fd.revents().unwrap_or(PollFlags::empty()));
        [
            call.contains(PollFlags::POLLIN),
            !child.is_empty(),
            !order.is_empty(),
        ]
    }

    fn obey(&mut self) {
        let (Some(launcher), Some(command)) = (self.launcher, self.command) else {
            return;
        };
        match launcher.receive() {
            Ok((Order::Signal { number, typed }, _)) => {
                if let Ok(signal) = Signal::try_from(number) {
                    process::deliver(command, self.job, signal, typed);
                }
            }
            Ok((Order::KillAll, _)) => {
                self.leaves_daemons = false;
                self.kill_all();
            }
            // The launcher was killed, and it stood in for the command.
            Err(_) => {
                self.launcher = None;
                let _ = kill(command, Signal::SIGKILL);
            }
        }
    }

    /// Whether any process is left.
    fn reap(&mut self) -> bool {
        let _ = self.children.read_signal();
        let mut ended = None;
        let any_left = loop {
            match sys::wait_for_child(libc::WNOHANG | libc::WUNTRACED) {
                Ok(Some((pid, status))) if Some(pid) == self.command => {
                    if libc::WIFSTOPPED(status) {
                        self.report(&Report::Stopped(status));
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
        if let Some(relay) = self.observer.relay.take_if(|_| !any_left) {
            relay.finish();
        }
        if let Some(status) = ended {
            let ledger = mem::take(&mut self.observer.ledger);
            self.report(&Report::Ended { status, ledger });
            self.launcher = None;
        }
        any_left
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
