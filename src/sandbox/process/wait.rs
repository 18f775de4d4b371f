//! Waiting for a command to end, while reading its output and forwarding signals.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::Finished;
use super::poll::{self, Interest};
use super::signals::{self, Forwarder};
use super::streams::{ChildStreams, ParentStreams};
use crate::sandbox::{Control, Exit, Io, LaunchError};

/// A command that has been started.
pub trait Running {
    /// Readable when [`Running::next_event`] would not block.
    fn events(&self) -> BorrowedFd<'_>;

    /// `None` if the message was handled internally.
    fn next_event(&mut self) -> Result<Option<Event>, LaunchError>;

    /// Passes a signal on, with [`deliver`](super::deliver).
    fn signal(&mut self, signal: Signal, from_terminal: bool);

    /// Kills the command and all that it started.
    fn kill_all(&mut self);
}

#[derive(Clone, Copy, Debug)]
pub enum Event {
    Stopped(Signal),
    Ended(Exit),
}

/// The parent's side of a run. Made before the command starts, so that no signal is missed.
pub struct Waiter {
    streams: ParentStreams,
    forwarder: Option<Forwarder>,
    deadline: Option<Instant>,
    kill: Option<Arc<UnixStream>>,
}

impl Waiter {
    pub fn new(
        io: &Io,
        time_limit: Option<Duration>,
        control: Option<&Control>,
    ) -> Result<(Waiter, ChildStreams), LaunchError> {
        if signals::interrupted() {
            return Err(LaunchError::Interrupted);
        }
        let replacements = control.map_or(&[None, None, None], |control| &control.streams);
        let (streams, child_streams) =
            ParentStreams::open(io, replacements).map_err(LaunchError::setup("open streams"))?;
        let forwarder = match io {
            Io::Inherit => Forwarder::install().map_err(LaunchError::setup("catch signals"))?,
            _ => None,
        };
        let waiter = Waiter {
            streams,
            forwarder,
            deadline: time_limit.and_then(|limit| Instant::now().checked_add(limit)),
            kill: control.and_then(|control| control.kill.clone()),
        };
        Ok((waiter, child_streams))
    }

    pub fn wait(mut self, command: &mut impl Running) -> Result<Finished, LaunchError> {
        let exit = self.until_exit(command);
        if self.deadline.is_some() || self.kill.is_some() || exit.is_err() {
            command.kill_all();
        }
        let (stdout, stderr) = self.streams.finish();
        Ok(Finished {
            exit: exit?,
            stdout,
            stderr,
        })
    }

    fn until_exit(&mut self, command: &mut impl Running) -> Result<Exit, LaunchError> {
        loop {
            let (has_event, has_request) = self
                .poll(command.events())
                .map_err(LaunchError::setup("wait for the command"))?;
            if signals::interrupted() {
                return Err(LaunchError::Interrupted);
            }
            self.streams.pump();
            if let Some(forwarder) = &mut self.forwarder {
                forwarder.forward(command);
            }
            if has_event {
                match (command.next_event()?, &mut self.forwarder) {
                    (Some(Event::Ended(exit)), _) => return Ok(exit),
                    (Some(Event::Stopped(signal)), Some(forwarder)) => {
                        forwarder.suspend(signal, command);
                    }
                    _ => {}
                }
            }
            match has_request.then(|| self.requested_signal()) {
                Some(Some(signal)) => command.signal(signal, false),
                Some(None) => return Ok(Exit::Signal(Signal::SIGKILL as i32)),
                None => {}
            }
            if self.time_left().is_some_and(|left| left.is_zero()) {
                return Ok(Exit::TimedOut);
            }
        }
    }

    /// Sleeps until there is something to do. Returns whether `events` and `kill` are readable.
    fn poll(&self, events: BorrowedFd) -> io::Result<(bool, bool)> {
        let kill = self.kill.as_ref().map(AsFd::as_fd);
        let signalled = self.forwarder.as_ref().map(Forwarder::pending);
        let readable = [Some(events), kill, signalled, signals::interruptions()];
        let readable = readable.into_iter().flatten().map(Interest::Read);
        let interests: Vec<_> = readable.chain(self.streams.interests()).collect();
        let ready = poll::wait(&interests, self.time_left())?;
        Ok((ready[0], kill.is_some() && ready[1]))
    }

    /// `None` once the socket has ended.
    fn requested_signal(&self) -> Option<Signal> {
        let mut number = [0];
        io::Read::read_exact(&mut self.kill.as_deref()?, &mut number).ok()?;
        Signal::try_from(i32::from(number[0])).ok()
    }

    fn time_left(&self) -> Option<Duration> {
        Some(self.deadline?.saturating_duration_since(Instant::now()))
    }
}
