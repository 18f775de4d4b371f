//! The launcher's handle on a sandbox.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};

use nix::errno::Errno;
use nix::sys::signal::Signal;
use nix::unistd::Pid;

use super::channel::{Channel, Failure, Report, Request};
use super::fork;
use crate::sandbox::linux::denial_log::DenialLog;
use crate::sandbox::process::{Event, Running, exec_error};
use crate::sandbox::{EnforcementStatus, Launch, LaunchError, Service};

pub struct Sandbox<'a> {
    launch: &'a mut Launch,
    init: Pid,
    channel: Channel,
    status: EnforcementStatus,
    leaves_daemons: bool,
    /// Whether the last report has come.
    has_ended: bool,
    pub denial_log: DenialLog,
    /// Why the run failed, if namespaces were unavailable.
    pub no_namespaces: Option<String>,
}

impl<'a> Sandbox<'a> {
    pub fn new(
        launch: &'a mut Launch,
        init: Pid,
        channel: Channel,
        status: EnforcementStatus,
    ) -> Sandbox<'a> {
        Sandbox {
            leaves_daemons: launch.leaves_daemons(),
            status,
            launch,
            init,
            channel,
            has_ended: false,
            denial_log: DenialLog::default(),
            no_namespaces: None,
        }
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
        self.channel.as_fd()
    }

    fn next_event(&mut self) -> Result<Option<Event>, LaunchError> {
        let received = self.channel.receive();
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
                let _ = self.channel.send(&Request::ConfirmStop, None);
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
        let _ = self.channel.send(
            &Request::Signal {
                number,
                from_terminal,
            },
            None,
        );
    }

    fn kill_all(&mut self) {
        let _ = self.channel.send(&Request::KillAll, None);
        while !self.has_ended {
            let _ = self.next_event();
        }
    }
}

impl Drop for Sandbox<'_> {
    fn drop(&mut self) {
        match self.leaves_daemons {
            true => fork::reap_later(self.init),
            false => fork::reap(self.init),
        }
    }
}
