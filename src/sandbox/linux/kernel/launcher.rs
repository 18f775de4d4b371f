//! The launcher's handles on a sandbox, before and after it is given its command.

use std::fs::File;
use std::io;
use std::io::ErrorKind::{BrokenPipe, ConnectionReset};
use std::os::fd::{AsFd, BorrowedFd};

use nix::errno::Errno;
use nix::sched::CloneFlags;
use nix::sys::signal::Signal;
use nix::unistd::{Pid, getegid, geteuid};
use serde::Serialize;

use super::channel::{Channel, Failure, Report, Request};
use super::init::{self, Init, Setup};
use super::{fork, placement};
use crate::sandbox::linux::denial_log::DenialLog;
use crate::sandbox::process::{ChildStreams, Event, Running, exec_error};
use crate::sandbox::{EnforcementStatus, Launch, LaunchError, Service};

/// The sandbox's first process. If this is dropped before [`Sandbox::start`], the process ends.
pub struct InitProcess {
    pid: Pid,
    channel: Channel,
    /// Whether dropping this waits for the process to be gone.
    is_awaited: bool,
}

impl InitProcess {
    pub fn fork(streams: ChildStreams, has_namespaces: bool) -> io::Result<InitProcess> {
        let (channel, child_end) = Channel::pair()?;
        let init = Init {
            streams: &streams,
            channel: &child_end,
            has_namespaces,
            ids: (geteuid(), getegid()),
        };
        let namespaces = match has_namespaces {
            true => init::NAMESPACES,
            false => CloneFlags::empty(),
        };
        Ok(InitProcess {
            pid: fork::fork_into(namespaces, |mask| init.run(mask))?,
            channel,
            is_awaited: false,
        })
    }

    /// One that makes its namespaces while the launcher resolves the policy.
    pub fn fork_early() -> io::Result<InitProcess> {
        let init = InitProcess::fork(ChildStreams::Inherit, true)?;
        placement::move_off_this_cpu(init.pid)?;
        Ok(init)
    }

    pub fn with_profile(self, profile: &str) -> Result<InitProcess, LaunchError> {
        self.send(&profile, None).map(|()| self)
    }

    /// That the process has ended is no error here, since its last report says why.
    fn send(&self, message: &impl Serialize, fd: Option<BorrowedFd>) -> Result<(), LaunchError> {
        match self.channel.send(message, fd) {
            Err(error) if matches!(error.kind(), BrokenPipe | ConnectionReset) => Ok(()),
            sent => sent.map_err(LaunchError::setup("write to the sandbox's supervisor")),
        }
    }
}

impl Drop for InitProcess {
    fn drop(&mut self) {
        match self.is_awaited {
            true => fork::reap(self.pid),
            false => fork::reap_later(self.pid),
        }
    }
}

pub struct Sandbox<'a> {
    launch: &'a mut Launch,
    init: InitProcess,
    status: EnforcementStatus,
    /// Whether the last report has come.
    has_ended: bool,
    pub denial_log: DenialLog,
    /// Why the run failed, if namespaces were unavailable.
    pub no_namespaces: Option<String>,
}

impl<'a> Sandbox<'a> {
    pub fn start(
        launch: &'a mut Launch,
        mut init: InitProcess,
        setup: Setup,
        status: EnforcementStatus,
    ) -> Result<Sandbox<'a>, LaunchError> {
        // The run's own record does not depend on this file.
        let denial_file = (launch.denial_file.as_ref())
            .and_then(|path| File::options().append(true).open(path).ok());
        init.send(&setup, denial_file.as_ref().map(File::as_fd))?;
        init.is_awaited = !setup.leaves_daemons;
        Ok(Sandbox {
            status,
            launch,
            init,
            has_ended: false,
            denial_log: DenialLog::default(),
            no_namespaces: None,
        })
    }

    pub fn start_services(&mut self) -> Result<(), LaunchError> {
        (self.launch.start_services()).inspect_err(|_| self.kill_all())
    }

    fn launch_error(&mut self, failure: Failure) -> LaunchError {
        let program = self.launch.program.clone();
        match failure {
            Failure::NoNamespaces(reason) => {
                self.no_namespaces = Some(reason.clone());
                LaunchError::Unenforceable(reason)
            }
            Failure::Setup { action, cause } => {
                LaunchError::setup(&action)(io::Error::other(cause))
            }
            Failure::Nested => LaunchError::Nested(failure.to_string()),
            Failure::Exec {
                denied: Some(path), ..
            } => LaunchError::CannotExecute {
                program,
                reason: format!("the profile does not allow reading {path}"),
                refused: true,
            },
            Failure::Exec { errno, .. } => exec_error(&program, &Errno::from_raw(errno).into()),
        }
    }
}

impl Running for Sandbox<'_> {
    fn events(&self) -> BorrowedFd<'_> {
        self.init.channel.as_fd()
    }

    fn next_event(&mut self) -> Result<Option<Event>, LaunchError> {
        let received = self.init.channel.receive();
        self.has_ended = matches!(
            received,
            Err(_) | Ok((Report::Failed(_) | Report::Ended { .. }, _))
        );
        match received.map_err(LaunchError::setup("read from the sandbox's supervisor"))? {
            (Report::Listener, listener) => {
                let Service { start, .. } = self.launch.services.remove(0);
                let listener = listener.ok_or(io::Error::from(Errno::EMFILE));
                let started = listener.and_then(|listener| start(listener.into()));
                started
                    .map(|()| None)
                    .map_err(LaunchError::setup("start a service"))
            }
            (Report::Failed(failure), _) => Err(self.launch_error(failure)),
            (Report::Started, _) => {
                self.launch.report_start(self.status.clone());
                Ok(None)
            }
            (Report::Stopping, _) => {
                let _ = self.init.channel.send(&Request::ConfirmStop, None);
                Ok(None)
            }
            (Report::Stopped(status), _) => Ok(Event::of(status)),
            (Report::Ended { status, denial_log }, _) => {
                self.denial_log = denial_log;
                Ok(Event::of(status))
            }
        }
    }

    fn signal(&mut self, signal: Signal, from_terminal: bool) {
        let number = signal as i32;
        let _ = self.init.channel.send(
            &Request::Signal {
                number,
                from_terminal,
            },
            None,
        );
    }

    fn kill_all(&mut self) {
        let _ = self.init.channel.send(&Request::KillAll, None);
        while !self.has_ended {
            let _ = self.next_event();
        }
    }
}
