//! Staying with a command until it ends.

use std::io;
use std::os::fd::BorrowedFd;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;

use super::Finished;
use super::ready::{self, Interest};
use super::signals::{self, Forwarder};
use super::streams::{Streams, Wiring};
use crate::sandbox::{Exit, Io, LaunchError};

/// A command that has been started.
pub trait Running {
    /// Readable when [`Running::next_event`] would not block.
    fn events(&self) -> BorrowedFd<'_>;

    /// `None` when what arrived concerns only the implementation.
    fn next_event(&mut self) -> Result<Option<Event>, LaunchError>;

    /// Passes a signal on, with [`deliver`](super::deliver).
    fn signal(&mut self, signal: Signal, typed: bool);

    /// Kills the command and all that it started.
    fn kill_all(&mut self);
}

#[derive(Clone, Copy, Debug)]
pub enum Event {
    Stopped(Signal),
    Ended(Exit),
}

/// The launcher's side of a run. Made before the command starts, so that no signal is missed.
pub struct Attendant {
    streams: Streams,
    forwarder: Option<Forwarder>,
    deadline: Option<Instant>,
}

impl Attendant {
    pub fn new(io: &Io, time_limit: Option<Duration>) -> Result<(Attendant, Wiring), LaunchError> {
        if signals::interrupted() {
            return Err(LaunchError::Interrupted);
        }
        let (streams, wiring) = Streams::open(io).map_err(LaunchError::setup("open streams"))?;
        let forwarder = match io {
            Io::Inherit => Forwarder::install().map_err(LaunchError::setup("catch signals"))?,
            _ => None,
        };
        let attendant = Attendant {
            streams,
            forwarder,
            deadline: time_limit.and_then(|limit| Instant::now().checked_add(limit)),
        };
        Ok((attendant, wiring))
    }

    pub fn attend(mut self, command: &mut impl Running) -> Result<Finished, LaunchError> {
        let exit = self.until_exit(command);
        if self.deadline.is_some() || exit.is_err() {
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
            let has_event = self
                .wait(command.events())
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
                        forwarder.stop_like(signal, command);
                    }
                    _ => {}
                }
            }
            if self.time_left().is_some_and(|left| left.is_zero()) {
                return Ok(Exit::TimedOut);
            }
        }
    }

    /// Sleeps until there is something to do, and says whether `events` is readable.
    fn wait(&self, events: BorrowedFd) -> io::Result<bool> {
        let signalled = self.forwarder.as_ref().map(Forwarder::arrivals);
        let readable = [Some(events), signalled, signals::interruptions()];
        let readable = readable.into_iter().flatten().map(Interest::Read);
        let interests: Vec<_> = readable.chain(self.streams.interests()).collect();
        Ok(ready::wait(&interests, self.time_left())?[0])
    }

    fn time_left(&self) -> Option<Duration> {
        Some(self.deadline?.saturating_duration_since(Instant::now()))
    }
}
